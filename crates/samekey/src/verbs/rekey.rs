use samekey_core::Result;
use samekey_core::report::Report;

use super::{Verb, load};
use crate::{Load, Rekey};

/// Applies notices that a key has been replaced, or that two keys are of one thing, and remembers them.
pub fn rekey(options: &Rekey) -> Result<Report> {
    let Rekey { notices: data, table: into, source, at, null, encoding, notation, allow, dry_run, memory } =
        options.clone();
    load::run(
        &Load { data, into, source, at, null, encoding, notation, allow, dry_run, memory, ..Load::default() },
        Verb::Rekey,
        &[],
        &(),
    )
}
