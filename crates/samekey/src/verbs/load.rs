use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use samekey_core::report::{Report, Status};
use samekey_core::rows::Spool;
use samekey_core::store::Store;
use samekey_core::{Error, Result};
use samekey_io::Location;
use samekey_io::read::{Input, Options};

use super::Verb;
use crate::batch::tokens::conceal;
use crate::batch::{Manner, corrected, locations, read_all, table_input};
use crate::options::scratch;
use crate::stages::{Job, Rejects, attempt, notice_columns, state_after};
use crate::stores::{self, Access, resolved};
use crate::{Load, Progress};

const ATTEMPTS: usize = 50;
/// After losing this many races, a load makes other samekey writers wait.
const ATTEMPTS_BESIDE_OTHERS: usize = 2;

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
    let mut locations = locations(&options.data, options.each_file)?;
    Rejects::check_path(options, &locations)?;
    let loader = Loader { options, verb, unchecked, progress, spool: &scratch(options.memory)?, is_own_data: false };
    if verb == Verb::Load
        && let Some(report) = crate::master::load(options, &locations, loader.spool)?
    {
        return Ok(report);
    }
    // What writes to the pipe may need the same database, and some let in one process at a time.
    if stores::address(&options.into).is_some_and(|address| address.file().is_some()) {
        locations.iter_mut().try_for_each(Location::drain)?;
    }
    let table = loader.open(0)?;
    if verb == Verb::Load && is_refresh(options, &locations, &*table)? {
        let options = &Load { snapshot: false, scope: Vec::new(), ..options.clone() };
        let input = Input { chunks: Vec::new(), ..table_input(&options.into, table.clone()) };
        return Loader { options, is_own_data: true, ..loader }.load(&mut [input], table);
    }
    if !options.each_file {
        return loader.load(&mut loader.read(&locations, &*table)?, table);
    }

    locations.sort_by(|a, b| a.path().cmp(b.path()));
    let (mut total, mut table, mut skipped) = (Report::default(), table, 0);
    for location in locations.chunks(1) {
        let mut inputs = loader.read(location, &*table)?;
        let receipt = loader.job(&inputs, None).receipt(&inputs[0]);
        if table.taken(&receipt.digest)?.iter().any(|taken| taken.name == receipt.name) {
            skipped += 1;
            continue;
        }
        let Report { status, counts, findings, notes, .. } = loader.load(&mut inputs, table)?;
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
    let loader = Loader { options, verb: Verb::Placeholders, unchecked: &[], progress: &(), spool, is_own_data: false };
    loader.load(&mut [keys], loader.open(0)?)
}

struct Loader<'a> {
    options: &'a Load,
    verb: Verb,
    unchecked: &'a [PathBuf],
    progress: &'a dyn Progress,
    spool: &'a dyn Spool,
    is_own_data: bool,
}

impl Loader<'_> {
    fn open(&self, races_lost: usize) -> Result<Arc<dyn Store>> {
        let table = open_to_load(self.options, races_lost)?;
        match (self.verb, table.fields()) {
            (Verb::Load, _) | (_, Some(_)) => Ok(table),
            _ => Err(Error::NoTable { path: self.options.into.display().to_string() }),
        }
    }

    fn read(&self, locations: &[Location], table: &dyn Store) -> Result<Vec<Input>> {
        let (state, reading) = state_after(self.options, table)?;
        let mut labels = state.rules.labels();
        if self.verb == Verb::Rekey {
            labels = notice_columns(&labels, &state.rules);
        }
        let renamed = reading
            .rename
            .iter()
            .filter(|rename| labels.iter().any(|label| samekey_core::names::same(label, &rename.value)));
        labels.extend(renamed.map(|rename| rename.column.clone()).collect::<Vec<_>>());
        let size = |location: &Location| {
            location.path().metadata().ok().filter(|found| found.is_file()).map(|found| found.len())
        };
        self.progress.stage("reading", locations.iter().map(size).sum());
        let progress = &|bytes| self.progress.advance(bytes);
        let mut inputs =
            read_all(locations, Options { progress, ..Manner::of(self.options).options(&labels, self.spool) })?;
        inputs.iter_mut().try_for_each(corrected::restore)?;
        self.conceal(&mut inputs, table).map(|()| inputs)
    }

    fn conceal(&self, inputs: &mut [Input], table: &dyn Store) -> Result<()> {
        let (state, reading) = state_after(self.options, table)?;
        let rules = &state.rules;
        let in_notices = if self.verb == Verb::Rekey { notice_columns(&rules.tokenize, rules) } else { Vec::new() };
        let is_hidden = |theirs: &str| {
            rules.tokenizes(theirs)
                || reading.name_of(theirs).is_some_and(|ours| rules.tokenizes(ours))
                || in_notices.iter().any(|name| samekey_core::names::same(name, theirs))
        };
        conceal(inputs, &state, is_hidden, self.spool)
    }

    fn job<'a>(&'a self, inputs: &'a [Input], rejects: Option<&'a Rejects<'a>>) -> Job<'a> {
        let Self { options, verb, unchecked, progress, spool, is_own_data } = *self;
        Job { rejects, unchecked, progress, is_own_data, ..Job::alone(options, verb, inputs, spool) }
    }

    fn load(&self, inputs: &mut [Input], table: Arc<dyn Store>) -> Result<Report> {
        let (rejects, mut first) = (Rejects::new(self.options, self.spool), Some(table));
        until_committed(&self.options.into, |races_lost| {
            let table = first.take().map_or_else(|| self.open(races_lost), Ok)?;
            if races_lost > 0 {
                // The other writer may have made it a table that tokenizes.
                self.conceal(inputs, &*table)?;
            }
            attempt(&self.job(inputs, rejects.as_ref()), &*table)
        })
    }
}

pub(crate) fn open_to_load(options: &Load, races_lost: usize) -> Result<Arc<dyn Store>> {
    let access = match races_lost {
        _ if options.dry_run => Access::Rehearse,
        ..ATTEMPTS_BESIDE_OTHERS => Access::Write,
        _ => Access::WriteAlone,
    };
    stores::open(&options.into, access)
}

/// Calls `attempt`, with the count of races lost, again each time that another writer gets in first.
pub(crate) fn until_committed(
    table: &Path,
    mut attempt: impl FnMut(usize) -> Result<Option<Report>>,
) -> Result<Report> {
    for races_lost in 0..ATTEMPTS {
        match attempt(races_lost) {
            Ok(Some(report)) => return Ok(report),
            Ok(None) | Err(Error::Contended { .. }) => {}
            Err(error) => return Err(error),
        }
        std::thread::sleep(Duration::from_millis(fastrand::u64(..5 * (races_lost as u64 + 1))));
    }
    Err(Error::Contended { table: table.display().to_string(), attempts: ATTEMPTS })
}
