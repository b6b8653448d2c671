use samekey_core::Result;
use samekey_core::report::Report;

use super::{Verb, load};
use crate::{Delete, Load, Progress};

/// Deletes the keys that some data lists. Its other columns are ignored, apart from the table's version columns.
pub fn delete(options: &Delete) -> Result<Report> {
    delete_with_progress(options, &())
}

/// [`delete`], telling `progress` how far it has come.
pub fn delete_with_progress(options: &Delete, progress: &dyn Progress) -> Result<Report> {
    let Delete {
        data,
        from: into,
        key,
        at,
        source,
        rename,
        null,
        encoding,
        notation,
        rejects,
        expect,
        allow,
        dry_run,
        memory,
    } = options.clone();
    let options = Load {
        data,
        into,
        key,
        at,
        source,
        rename,
        null,
        encoding,
        notation,
        rejects,
        expect,
        allow,
        dry_run,
        memory,
        ..Load::default()
    };
    load::run(&options, Verb::Delete, &[], progress)
}
