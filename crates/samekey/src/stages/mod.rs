//! One attempt at a load, as a fixed series of stages: settle, screen, plan, constrain, judge, commit.

pub(crate) mod audit;
mod constraints;
mod damage;
mod judge;
mod plan;
mod rejects;
mod screen;
mod settle;
mod snapshot;
pub(crate) mod winners;

use arrow::datatypes::FieldRef;
pub(crate) use judge::is_much;
pub(crate) use plan::{Conflicts, Outcome, Planning};
pub(crate) use rejects::Rejects;
use samekey_core::Result;
use samekey_core::plan::{Comparison, Policy};
use samekey_core::report::{Code, Report, Status};
use samekey_core::rows::{Chain, Places, Rows, Spool, Subset, count};
use samekey_core::rules::Rules;
use samekey_core::store::{Changes, Commit, Receipt, State, Store};
use samekey_io::read::Input;
pub(crate) use screen::personal_rows;
pub(crate) use settle::{parent_path, resolved, state_after};
use xxhash_rust::xxh3::xxh3_128;

use crate::batch::Batch;
use crate::explain::{self, Breach};
use crate::verbs::Verb;
use crate::{Load, Progress};

/// Setting a row aside lets another take its place, which may break a rule in turn.
const MOST_ROUNDS: usize = 64;

/// What stays the same from one attempt to the next.
pub(crate) struct Job<'a> {
    pub options: &'a Load,
    pub verb: Verb,
    pub inputs: &'a [Input],
    pub rejects: Option<&'a Rejects<'a>>,
    /// Parents that are not there yet, whose references the caller checks later.
    pub unchecked: &'a [std::path::PathBuf],
    pub spool: &'a dyn Spool,
    pub progress: &'a dyn Progress,
}

/// A job against one version of its table.
pub(crate) struct Run<'a> {
    pub job: &'a Job<'a>,
    pub store: &'a dyn Store,
    /// What the table will remember.
    pub state: State,
    pub batch: Batch<'a>,
    /// Positions among the batch's columns.
    pub key: Vec<usize>,
    pub version: Vec<usize>,
    pub partition_by: Vec<usize>,
}

fn digest(of: impl std::fmt::Debug) -> String {
    format!("{:032x}", xxh3_128(format!("{of:?}").as_bytes()))
}

impl<'a> Job<'a> {
    /// A job that writes no table.
    pub fn alone(options: &'a Load, verb: Verb, inputs: &'a [Input], spool: &'a dyn Spool) -> Self {
        Self { options, verb, inputs, rejects: None, unchecked: &[], spool, progress: &() }
    }

    pub fn receipt(&self, input: &Input) -> Receipt {
        let verb = if self.verb == Verb::Load { "load" } else { "delete" };
        let content = format!("{verb} {:032x} {}", input.digest, self.options.source.as_deref().unwrap_or_default());
        let name = std::path::Path::new(&input.name).file_name().unwrap_or_default().to_string_lossy().into_owned();
        Receipt { digest: format!("{:032x}", xxh3_128(content.as_bytes())), name }
    }

    /// Equal for two loads only if this build reads the same values from both.
    fn load_digest(&self) -> String {
        let inputs: Vec<u128> = self.inputs.iter().map(|input| input.digest).collect();
        let options =
            Load { data: Vec::new(), into: Default::default(), dry_run: false, memory: None, ..self.options.clone() };
        digest((env!("CARGO_PKG_VERSION"), self.verb, inputs, options))
    }
}

impl Run<'_> {
    pub fn rules(&self) -> &Rules {
        &self.state.rules
    }

    pub fn allows(&self, code: Code) -> bool {
        self.job.options.allow.contains(&code) || self.rules().allow.contains(&code)
    }

    pub fn key_fields(&self) -> Vec<FieldRef> {
        self.batch.fields_at(&self.key)
    }

    pub fn policy(&self) -> Policy {
        let versioned = !self.version.is_empty();
        Policy {
            versioned,
            keep_versions: self.rules().keeps_versions(),
            last_wins: self.allows(if versioned { Code::Tie } else { Code::Collision }),
            set_conflicts_aside: self.job.rejects.is_some(),
            deletes_fall_after: self.job.verb == Verb::Delete,
        }
    }

    fn comparison(&self) -> Comparison {
        if self.store.last_load_digest().is_some_and(|last| last == self.job.load_digest()) {
            Comparison::KnownEqual
        } else if self.store.has_deletion_vectors() || self.job.options.deletion_vectors {
            Comparison::FirstDifference
        } else {
            Comparison::EveryColumn
        }
    }
}

/// Runs `job` against `store`. `None` means that another writer got in first, and nothing was written.
pub(crate) fn attempt(job: &Job<'_>, store: &dyn Store) -> Result<Option<Report>> {
    job.progress.stage("checking", None);
    let (run, mut breaches) = settle::run(job, store)?;
    let mut report = Report::default();
    (report.counts.read, report.rows) = (count(&run.batch)?, store.row_count());
    report.notes = run.batch.notes();
    if !breaches.is_empty() {
        return refuse(&run, report, &breaches);
    }

    let screened = screen::run(&run)?;
    breaches = screened.breaches;
    let stored = Chain::new(&[store.rows(), store.deletes()]);
    let mut outcome = plan_until_settled(&run, &stored, &screened.keyless, &mut breaches)?;
    breaches.extend(explain::conflicts(&run, &stored, &outcome.conflicts)?);
    let absent = snapshot::run(&run, &outcome, &screened.keyless, &mut breaches, &mut report.notes)?;
    outcome.removed |= &absent;
    breaches.extend(constraints::prove_table(&run, &outcome)?);

    let mut rejected = Places::default();
    breaches.iter().filter(|breach| breach.is_set_aside(&run)).for_each(|breach| rejected |= &breach.places);
    let mut counts = outcome.counts;
    (counts.read, counts.rejected, counts.removed) = (report.counts.read, rejected.len(), outcome.removed.len());
    let is_refused = |breaches: &[Breach]| breaches.iter().any(|breach| breach.refuses(&run));
    if !is_refused(&breaches) {
        breaches.extend(judge::run(&run, &outcome, &counts, &absent)?);
    }
    if is_refused(&breaches) {
        return refuse(&run, report, &breaches);
    }

    (report.counts, report.rows) = (counts, report.rows + counts.inserted - counts.removed);
    report.findings = explain::findings(&run, &breaches, false)?;
    Ok(match commit(&run, &outcome, &breaches, rejected.is_empty())? {
        Commit::Done(notes) => {
            report.notes.extend(notes);
            Some(report)
        }
        Commit::Conflict => None,
    })
}

fn refuse(run: &Run<'_>, mut report: Report, breaches: &[Breach]) -> Result<Option<Report>> {
    (report.status, report.findings) = (Status::Refused, explain::findings(run, breaches, true)?);
    Ok(Some(report))
}

/// Plans, and plans again without the rows that the plan shows to break a rule, until none does.
fn plan_until_settled(
    run: &Run<'_>,
    stored: &dyn Rows,
    keyless: &Places,
    breaches: &mut Vec<Breach>,
) -> Result<Outcome> {
    run.job.progress.stage("matching keys", None);
    let mut aside = Places::default();
    breaches.iter().for_each(|breach| aside |= &breach.places);
    let new = Subset::whole(&run.batch)?.without(keyless);
    let planning =
        Planning { run, key: &run.key, version: &run.version, policy: run.policy(), comparison: run.comparison() };
    planning.with_plans(&new, stored, &aside.clone(), |plan| {
        let mut lookalikes = Places::default();
        for round in 1.. {
            let mut outcome = plan(&aside)?;
            let damaged = damage::run(run, stored, &outcome.suspects, &mut lookalikes)?;
            // A snapshot must not delete the stored row whose key arrived damaged.
            outcome.present |= &lookalikes;
            let mut found = [Vec::from_iter(damaged), constraints::check_new_rows(run, &outcome)?].concat();
            let before = aside.len();
            found.iter_mut().for_each(|breach| breach.is_final |= round == MOST_ROUNDS);
            found.iter().filter(|breach| breach.is_set_aside(run)).for_each(|breach| aside |= &breach.places);
            let is_settled = aside.len() == before;
            found
                .into_iter()
                .filter(|breach| is_settled || breach.is_set_aside(run))
                .for_each(|breach| breach.join(breaches));
            if is_settled {
                return Ok(outcome);
            }
        }
        plan(&aside)
    })
}

fn commit(run: &Run<'_>, outcome: &Outcome, breaches: &[Breach], is_whole: bool) -> Result<Commit> {
    let (job, store, batch) = (run.job, run.store, &run.batch);
    let inserted = Subset::at(batch, &outcome.inserts);
    let receipts: Vec<Receipt> = job.inputs.iter().map(|input| job.receipt(input)).collect();
    let load_digest = is_whole.then(|| job.load_digest());
    let changes = Changes {
        fields: &batch.fields,
        partition_by: &run.partition_by.iter().map(|&at| batch.fields[at].name().clone()).collect::<Vec<_>>(),
        deletion_vectors: job.options.deletion_vectors,
        key: &run.key_fields(),
        inserts: &Chain::new(&[&inserted, &outcome.merged]),
        patches: &outcome.patches,
        patched: &outcome.patched,
        removed: &outcome.removed.by_part(store.rows().parts()),
        deletes: &outcome.deletes,
        delete_fields: &outcome.delete_fields,
        state: Some(&run.state),
        receipts: &receipts,
        load_digest: load_digest.as_deref(),
        spool: job.spool,
    };
    store.check(&changes)?;
    if job.options.dry_run {
        return Ok(Commit::Done(Vec::new()));
    }
    job.progress.stage("writing", None);
    // Rejected rows reach the disk first, so that no crash can leave them in neither place.
    job.rejects.map_or(Ok(()), |rejects| rejects.write(run, breaches))?;

    let declared = |state: &State| {
        state.columns.iter().filter(|(_, note)| note.declared).map(|(name, _)| name.clone()).collect::<Vec<_>>()
    };
    let is_same_state = store.state().is_some_and(|old| {
        (&old.rules, &old.readings, declared(old)) == (&run.state.rules, &run.state.readings, declared(&run.state))
    });
    let is_same_table = is_same_state
        && store.fields() == Some(&batch.fields)
        && (store.has_deletion_vectors() || !changes.deletion_vectors);
    if is_same_table
        && outcome.counts.inserted + outcome.counts.updated + outcome.removed.len() + count(&outcome.deletes)? == 0
    {
        return store.note_unchanged(&receipts).map(|()| Commit::Done(Vec::new()));
    }
    store.commit(&changes)
}
