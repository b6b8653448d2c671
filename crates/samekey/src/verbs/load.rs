use std::path::{Path, PathBuf};

use samekey_core::Result;
use samekey_core::report::{Report, Status};
use samekey_core::rows::Spool;
use samekey_core::store::Store;
use samekey_io::Location;
use samekey_io::read::Input;

use super::{Loader, Verb};
use crate::batch::{locations, table_input};
use crate::options::scratch;
use crate::stages::{Rejects, state_after};
use crate::stores::{self, resolved};
use crate::{Load, Progress, events, source};

/// Loads data into a table by its key, all or nothing.
pub fn load(options: &Load) -> Result<Report> {
    load_with_progress(options, &())
}

/// [`load`], telling `progress` how far it has come.
pub fn load_with_progress(options: &Load, progress: &dyn Progress) -> Result<Report> {
    run(options, Verb::Load, &[], progress)
}

/// References to the `unchecked` tables are remembered, and left for the caller to check.
pub(super) fn run(options: &Load, verb: Verb, unchecked: &[PathBuf], progress: &dyn Progress) -> Result<Report> {
    let options = &options.without_secrets();
    let is_fetched = verb == Verb::Load && source::is_fetched(options);
    let mut locations = if is_fetched { Vec::new() } else { locations(&options.data, options.each_file)? };
    Rejects::check_path(options, &locations)?;
    // What writes to the pipe may need the same database, and some let in one process at a time.
    if stores::address(&options.into).is_some_and(|address| address.file().is_some()) {
        locations.iter_mut().try_for_each(Location::drain)?;
    }
    let (options, spool) =
        (&events::with_rules(options)?, &scratch(options.memory.or(is_fetched.then_some(source::USUAL_MEMORY)))?);
    let loader = Loader { unchecked, progress, ..Loader::new(options, verb, spool) };
    if is_fetched {
        return source::load(&loader);
    }
    if verb == Verb::Load
        && let Some(report) = crate::master::load(options, &locations, spool)?
    {
        return Ok(report);
    }
    let table = loader.open(0)?;
    if verb == Verb::Load && is_refresh(options, &locations, &*table)? {
        let options = &Load { snapshot: false, scope: Vec::new(), ..options.clone() };
        let input = Input { chunks: Vec::new(), ..table_input(&options.into, table.clone()) };
        return Loader { options, is_own_data: true, ..loader }.load(&mut vec![input], table);
    }
    if !options.each_file {
        let (mut inputs, events) = loader.read(&locations, &*table)?;
        return loader.load_events(&mut inputs, table, events.as_ref());
    }

    locations.sort_by(|a, b| a.path().cmp(b.path()));
    let (mut total, mut table, mut skipped) = (Report::default(), table, 0);
    for location in locations.chunks(1) {
        let (mut inputs, events) = loader.read(location, &*table)?;
        let receipt = loader.job(&inputs, None).receipt(&inputs[0]);
        if table.taken(&receipt.digest)?.iter().any(|taken| taken.name == receipt.name) {
            skipped += 1;
            continue;
        }
        let Report { status, counts, findings, notes, .. } = loader.load_events(&mut inputs, table, events.as_ref())?;
        table = loader.open(0)?;
        (total.status, total.findings, total.notes) =
            (status, [total.findings, findings].concat(), [total.notes, notes].concat());
        total.counts += counts;
        if status == Status::Refused {
            total.notes.push(format!("stopped at {}; any files before it are loaded", inputs[0].name));
            break;
        }
    }
    if options.dry_run && locations.len() > skipped + 1 {
        total.notes.push("each file was tried against the table as it is now, without the files before it".to_owned());
    }
    (total.rows, total.skipped_files) = (table.row_count(), Some(skipped as u64));
    Ok(total)
}

/// Whether a table is loaded into itself, and has rows that are more than the records which they hold: closed
/// periods, moved rows, looked-up keys, or rows under other rules. Those must not be read as new records.
fn is_refresh(options: &Load, locations: &[Location], table: &dyn Store) -> Result<bool> {
    if !matches!(locations, [Location::Table(path)] if resolved(path) == resolved(&options.into)) {
        return Ok(false);
    }
    Ok(options.change_rules || table.notices().parts() > 0 || !state_after(options, table)?.0.rules.added().is_empty())
}

/// Gives a table a row for each of these keys that it lacks.
pub(crate) fn add_placeholders(table: &Path, keys: Input, spool: &dyn Spool) -> Result<Report> {
    let options = &Load { into: table.into(), ..Load::default() };
    let loader = Loader::new(options, Verb::Placeholders, spool);
    loader.load(&mut vec![keys], loader.open(0)?)
}
