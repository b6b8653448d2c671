//! One attempt at a load, as a fixed series of stages: settle, screen, plan, constrain, judge, commit.

mod after;
pub(crate) mod audit;
mod clock;
mod commit;
mod constraints;
mod damage;
mod feed;
mod history;
mod ids;
mod job;
mod judge;
mod linked;
mod lookups;
mod periods;
mod placeholders;
mod plan;
mod rejects;
mod rekey;
mod restate;
mod rules;
mod screen;
mod settle;
mod snapshot;
pub(crate) mod winners;

pub(crate) use clock::system_time;
pub(crate) use feed::{Feed, has_repeats, known_rows, with_settled};
pub(crate) use job::{Job, Run, Upload};
pub(crate) use judge::is_much;
pub(crate) use linked::{Linked, Rerouted, spooled};
use lookups::Joined;
pub(crate) use plan::{Conflicts, Outcome, Planning};
pub(crate) use rejects::Rejects;
pub(crate) use rekey::notice_columns;
pub(crate) use rules::state_after;
use samekey_core::Result;
use samekey_core::report::{Report, Status};
use samekey_core::rows::{Chain, Place, Places, Rows, Subset};
use samekey_core::store::{Commit, Store};
pub(crate) use screen::personal_rows;
pub(crate) use snapshot::valid_at;

use crate::explain::{self, Breach};
use crate::verbs::Verb;

/// Setting a row aside lets another take its place, which may break a rule in turn.
const MOST_ROUNDS: usize = 64;

/// Runs `job` against `store`. `None` means that another writer got in first, and nothing was written.
pub(crate) fn attempt(job: &Job<'_>, store: &dyn Store) -> Result<Option<Report>> {
    job.progress.stage("checking", None);
    restate::with_restated(job, store, |store, notes| {
        let mut report = attempt_under_rules(job, store)?;
        report
            .iter_mut()
            .filter(|report| report.status == Status::Ok)
            .for_each(|report| report.notes.extend(notes.clone()));
        Ok(report)
    })
}

fn attempt_under_rules(job: &Job<'_>, store: &dyn Store) -> Result<Option<Report>> {
    let (mut run, mut breaches) = settle::run(job, store)?;
    let mut report = Report::default();
    let chunks = job.inputs.iter().flat_map(|input| &input.chunks);
    (report.counts.read, report.rows) =
        (chunks.map(|chunk| Ok(chunk.live()?.len())).sum::<Result<_>>()?, store.row_count());
    report.counts.read += if job.is_own_data { report.rows } else { 0 };
    report.notes = run.batch.notes();
    if !breaches.is_empty() {
        return refuse(&run, report, &breaches);
    }

    let screened = screen::run(&run)?;
    breaches = screened.breaches;
    feed::remember(&mut run)?;
    let keyed = Subset::whole(&run.batch)?.without(&screened.keyless);
    if let Some(overlap) = feed::overlap(&run, &keyed)? {
        report.data_sets.get_or_insert_default().overlapping_keys = overlap.rows;
        // What differs between two data sets' copies would only be more of the same.
        if overlap.refuses(&run) {
            return refuse(&run, report, &[overlap]);
        }
        breaches.push(overlap);
    }
    let narrowed = run.narrowed(&keyed)?;
    let store = narrowed.as_deref().unwrap_or(store);
    let run = Run { store, ..run };
    let (planning, stored) = (Planning::new(&run)?, Chain::new(&[store.rows(), store.sightings()]));
    let joined = if job.verb == Verb::Placeholders { Vec::new() } else { lookups::open_all(&run)? };
    let mut outcome = match job.verb {
        Verb::Placeholders => placeholders::plan(&planning, &screened.keyless)?,
        Verb::Rekey => {
            let mut outcome = rekey::run(&planning, &stored, &mut breaches, &mut report.notes)?;
            breaches.extend(constrain(&run, &joined, &mut outcome)?);
            outcome
        }
        _ => plan_until_settled(&planning, &stored, &joined, &screened.keyless, &mut breaches)?,
    };
    breaches.extend(explain::conflicts(&run, &stored, &outcome.conflicts)?);
    let absent = snapshot::run(&run, &outcome, &screened.keyless, &mut breaches, &mut report.notes)?;
    if !run.rules().keeps_history() {
        outcome.removed |= &absent;
        outcome.counts.removed = if job.verb == Verb::Rekey { outcome.counts.removed } else { outcome.removed.len() };
    }
    breaches.extend(constraints::prove_table(&run, &outcome)?);

    let mut rejected = Places::default();
    breaches.iter().filter(|breach| breach.is_set_aside(&run)).for_each(|breach| rejected |= &breach.places);
    let mut counts = outcome.counts;
    (counts.read, counts.rejected) = (report.counts.read, rejected.len());
    // The table is shown with its new keys, so a row that only renames its entity has met no difference.
    let is_patched = |place: &Place| {
        outcome.patches.iter().any(|patch| patch.part == place.part as usize && patch.rows.contains(place.row))
    };
    let renamed =
        job.upload.iter().flat_map(|upload| upload.renames.keys()).filter(|place| !is_patched(place)).count() as u64;
    let renamed = renamed.min(counts.unchanged);
    (counts.updated, counts.unchanged) = (counts.updated + renamed, counts.unchanged - renamed);
    let is_refused = |breaches: &[Breach]| breaches.iter().any(|breach| breach.refuses(&run));
    if !is_refused(&breaches) {
        breaches.extend(judge::run(&run, &outcome, &counts, &absent)?);
    }
    if is_refused(&breaches) {
        return refuse(&run, report, &breaches);
    }

    report.notes.extend(linked::note_reissued(&run, &Subset::at(&run.batch, &outcome.inserts)));
    report.notes.extend(placeholders::add(&run, &joined, &mut outcome)?);
    (report.counts, report.rows) = (counts, outcome.rows_after(report.rows));
    report.findings = explain::findings(&run, &breaches, false)?;
    Ok(match commit::run(&run, &outcome, &breaches, &report)? {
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

/// Looks up the rows that an outcome writes, and checks them against the table's other rules.
fn constrain(run: &Run<'_>, joined: &[Joined], outcome: &mut Outcome) -> Result<Vec<Breach>> {
    outcome.counts.unchanged += if run.job.is_own_data { run.store.row_count() } else { 0 };
    let breaches = constraints::check_new_rows(run, outcome)?;
    lookups::refresh(run, joined, outcome)?;
    Ok([breaches, lookups::run(run, joined, outcome)?].concat())
}

/// Plans, and plans again without the rows that the plan shows to break a rule, until none does.
fn plan_until_settled(
    planning: &Planning<'_>,
    stored: &dyn Rows,
    joined: &[Joined],
    keyless: &Places,
    breaches: &mut Vec<Breach>,
) -> Result<Outcome> {
    let run = planning.run;
    run.job.progress.stage("matching keys", None);
    let mut aside = Places::default();
    breaches.iter().for_each(|breach| aside |= &breach.places);
    let keyed = Subset::whole(&run.batch)?.without(keyless);
    let linked = run.linked_rows(&keyed)?;
    planning.with_plans(&keyed.without(&linked), stored, &aside.clone(), |plan| {
        let (mut lookalikes, mut round) = (Places::default(), 0);
        loop {
            round += 1;
            let mut outcome = plan(&aside)?;
            let damaged = damage::run(run, stored, &outcome.suspects, &mut lookalikes)?;
            // A snapshot must not delete the stored row whose key arrived damaged.
            outcome.present |= &lookalikes;
            if run.rules().keeps_history() {
                history::finish(planning, stored, &linked, &aside, &mut outcome)?;
            }
            let mut found = [Vec::from_iter(damaged), constrain(run, joined, &mut outcome)?].concat();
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
    })
}
