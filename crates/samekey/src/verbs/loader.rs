//! What every kind of load shares: reading for a table, and trying again when another writer gets in first.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use samekey_core::report::Report;
use samekey_core::rows::Spool;
use samekey_core::state::Truncate;
use samekey_core::store::Store;
use samekey_core::{Error, Result};
use samekey_io::Location;
use samekey_io::read::events::Events;
use samekey_io::read::{Input, Options};

use super::Verb;
use crate::batch::tokens::conceal;
use crate::batch::{Manner, corrected, read_all};
use crate::stages::{Feed, Job, Rejects, attempt, has_repeats, known_rows, notice_columns, state_after, with_settled};
use crate::stores::{self, Access};
use crate::{Load, Progress};

const ATTEMPTS: usize = 50;
/// After losing this many races, a load makes other samekey writers wait.
const ATTEMPTS_BESIDE_OTHERS: usize = 2;

#[derive(Clone, Copy)]
pub(crate) struct Loader<'a> {
    pub options: &'a Load,
    pub verb: Verb,
    pub unchecked: &'a [PathBuf],
    pub progress: &'a dyn Progress,
    pub spool: &'a dyn Spool,
    pub is_own_data: bool,
    pub feed: Option<&'a Feed>,
    /// If the inputs are change events, the truncates among them.
    pub truncates: Option<&'a BTreeSet<Truncate>>,
}

impl<'a> Loader<'a> {
    pub fn new(options: &'a Load, verb: Verb, spool: &'a dyn Spool) -> Self {
        Self { options, verb, unchecked: &[], progress: &(), spool, is_own_data: false, feed: None, truncates: None }
    }

    pub fn open(&self, races_lost: usize) -> Result<Arc<dyn Store>> {
        let table = open_to_load(self.options, races_lost)?;
        match (self.verb, table.fields()) {
            (Verb::Load, _) | (_, Some(_)) => Ok(table),
            _ => Err(Error::NoTable { path: self.options.into.display().to_string() }),
        }
    }

    /// The columns that are read as labels, under our names and the data's.
    pub fn labels(&self, table: &dyn Store) -> Result<Vec<String>> {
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
        Ok(labels)
    }

    pub fn reading(&self, labels: &'a [String]) -> Options<'a> {
        Options { format: self.options.format, ..Manner::of(self.options).options(labels, self.spool) }
    }

    pub fn read(&self, locations: &[Location], table: &dyn Store) -> Result<(Vec<Input>, Option<Events>)> {
        let size = |location: &Location| {
            location.path().metadata().ok().filter(|found| found.is_file()).map(|found| found.len())
        };
        self.progress.stage("reading", locations.iter().map(size).sum());
        let (labels, events, progress) =
            (self.labels(table)?, crate::events::reader(self.options, table)?, &|bytes| self.progress.advance(bytes));
        let mut inputs = read_all(locations, Options { progress, events: events.as_ref(), ..self.reading(&labels) })?;
        inputs.iter_mut().try_for_each(corrected::restore)?;
        self.conceal(&mut inputs, table).map(|()| (inputs, events))
    }

    pub fn conceal(&self, inputs: &mut [Input], table: &dyn Store) -> Result<()> {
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

    pub fn job(&self, inputs: &'a [Input], rejects: Option<&'a Rejects<'a>>) -> Job<'a> {
        let Self { options, verb, unchecked, progress, spool, is_own_data, feed, truncates } = *self;
        Job { rejects, unchecked, progress, is_own_data, feed, truncates, ..Job::alone(options, verb, inputs, spool) }
    }

    /// Whether a key is in the inputs twice.
    pub fn has_repeats(&self, inputs: &[Input], table: &dyn Store) -> Result<bool> {
        with_settled(&self.job(inputs, Rejects::new(self.options, self.spool).as_ref()), table, has_repeats)
    }

    /// Leaves out the later rows whose key one of the `first` inputs has, and says how many remain.
    pub fn keep_new_keys(&self, inputs: &mut [Input], first: usize, table: &dyn Store) -> Result<u64> {
        if inputs.len() == first {
            return Ok(0);
        }
        let known = with_settled(&self.job(inputs, Rejects::new(self.options, self.spool).as_ref()), table, |run| {
            known_rows(run, first)
        })?;
        let chunks = inputs[first..].iter_mut().flat_map(|input| &mut input.chunks).zip(known);
        chunks
            .map(|(chunk, known)| {
                chunk.excluded |= known;
                Ok(chunk.live()?.len())
            })
            .sum()
    }

    pub fn load(&self, inputs: &mut Vec<Input>, table: Arc<dyn Store>) -> Result<Report> {
        let (rejects, mut first, given) = (Rejects::new(self.options, self.spool), Some(table), inputs.len());
        until_committed(&self.options.into, |races_lost| {
            let table = first.take().map_or_else(|| self.open(races_lost), Ok)?;
            if races_lost > 0 {
                // The other writer may have made it a table that tokenizes.
                self.conceal(inputs, &*table)?;
            }
            self.truncates.map_or(Ok(()), |truncates| self.complete_events(inputs, &*table, truncates))?;
            let report = attempt(&self.job(inputs, rejects.as_ref()), &*table);
            inputs.truncate(given);
            report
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
