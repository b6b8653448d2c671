use std::path::PathBuf;
use std::time::Duration;

use samekey_core::report::{Report, Status};
use samekey_core::rows::Spool;
use samekey_core::store::Store;
use samekey_core::{Error, Result};
use samekey_delta::{Access, DeltaTable};
use samekey_io::Location;
use samekey_io::read::{Input, Options};

use super::Verb;
use crate::batch::{corrected, locations, read_all};
use crate::options::scratch;
use crate::stages::{Job, Rejects, attempt, state_after};
use crate::{Load, Progress};

const ATTEMPTS: usize = 50;
/// After losing this many races, a load makes other samekey writers wait.
const ATTEMPTS_BESIDE_OTHERS: usize = 2;

/// Loads data into a Delta table by its key, all or nothing.
pub fn load(options: &Load) -> Result<Report> {
    load_with_progress(options, &())
}

/// [`load`], telling `progress` how far it has come.
pub fn load_with_progress(options: &Load, progress: &dyn Progress) -> Result<Report> {
    run(options, Verb::Load, &[], progress)
}

/// References to the `unchecked` tables are remembered, and left for the caller to check.
pub(super) fn run(options: &Load, verb: Verb, unchecked: &[PathBuf], progress: &dyn Progress) -> Result<Report> {
    let mut locations = locations(&options.data, options.each_file)?;
    Rejects::check_path(options, &locations)?;
    let loader = Loader { options, verb, unchecked, progress, spool: &scratch(options.memory)? };
    let table = loader.open(0)?;
    if !options.each_file {
        return loader.load(&loader.read(&locations, &table)?, table);
    }

    locations.sort_by(|a, b| a.path().cmp(b.path()));
    let (mut total, mut table, mut skipped) = (Report::default(), table, 0);
    for location in locations.chunks(1) {
        let inputs = loader.read(location, &table)?;
        let receipt = loader.job(&inputs, None).receipt(&inputs[0]);
        if table.taken(&receipt.digest)?.iter().any(|taken| taken.name == receipt.name) {
            skipped += 1;
            continue;
        }
        let Report { status, counts, findings, notes, .. } = loader.load(&inputs, table)?;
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

struct Loader<'a> {
    options: &'a Load,
    verb: Verb,
    unchecked: &'a [PathBuf],
    progress: &'a dyn Progress,
    spool: &'a dyn Spool,
}

impl Loader<'_> {
    fn open(&self, races_lost: usize) -> Result<DeltaTable> {
        let access = match races_lost {
            _ if self.options.dry_run => Access::Rehearse,
            ..ATTEMPTS_BESIDE_OTHERS => Access::Write,
            _ => Access::WriteAlone,
        };
        let table = DeltaTable::open(&self.options.into, access)?;
        match (self.verb, table.fields()) {
            (Verb::Delete, None) => Err(Error::NoTable { path: self.options.into.display().to_string() }),
            _ => Ok(table),
        }
    }

    fn read(&self, locations: &[Location], table: &DeltaTable) -> Result<Vec<Input>> {
        let (state, reading) = state_after(self.options, table)?;
        let mut labels = state.rules.labels();
        let renamed = reading
            .rename
            .iter()
            .filter(|rename| labels.iter().any(|label| samekey_core::names::same(label, &rename.value)));
        labels.extend(renamed.map(|rename| rename.column.clone()).collect::<Vec<_>>());
        let size = |location: &Location| {
            location.path().metadata().ok().filter(|found| found.is_file()).map(|found| found.len())
        };
        self.progress.stage("reading", locations.iter().map(size).sum());
        let Load { null, encoding, .. } = self.options;
        let progress = &|bytes| self.progress.advance(bytes);
        let mut inputs = read_all(
            locations,
            Options {
                null,
                encoding: encoding.as_deref(),
                labels: &labels,
                labels_only: false,
                spool: self.spool,
                progress,
            },
        )?;
        inputs.iter_mut().try_for_each(corrected::restore)?;
        Ok(inputs)
    }

    fn job<'a>(&'a self, inputs: &'a [Input], rejects: Option<&'a Rejects<'a>>) -> Job<'a> {
        Job {
            options: self.options,
            verb: self.verb,
            inputs,
            rejects,
            unchecked: self.unchecked,
            spool: self.spool,
            progress: self.progress,
        }
    }

    /// Plans and commits, and does both again each time that another writer gets in first.
    fn load(&self, inputs: &[Input], mut table: DeltaTable) -> Result<Report> {
        let rejects = Rejects::new(self.options, self.spool);
        for races_lost in 1..=ATTEMPTS {
            if let Some(report) = attempt(&self.job(inputs, rejects.as_ref()), &table)? {
                return Ok(report);
            }
            drop(table);
            std::thread::sleep(Duration::from_millis(fastrand::u64(..5 * races_lost as u64)));
            table = self.open(races_lost)?;
        }
        Err(Error::Contended { table: self.options.into.display().to_string(), attempts: ATTEMPTS })
    }
}
