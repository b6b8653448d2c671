//! The last stage: numbers the rows, and hands the changes to the store.

use samekey_core::Result;
use samekey_core::plan::Notices;
use samekey_core::report::Report;
use samekey_core::rows::{Chain, Rows, Subset, count};
use samekey_core::state::State;
use samekey_core::store::{Changes, Commit, Remembered};

use super::ids::Ids;
use super::{Outcome, Run};
use crate::explain::Breach;

pub(super) fn run(run: &Run<'_>, outcome: &Outcome, breaches: &[Breach], report: &Report) -> Result<Commit> {
    let (job, store, batch) = (run.job, run.store, &run.batch);
    let (inserted, ids) = (Subset::at(batch, &outcome.inserts), Ids::new(run, outcome)?);
    let inserts = Chain::new(&[&inserted, &outcome.merged]);
    let (mut numbered, mut patched) = (ids.number(&inserts), ids.number(&outcome.patched));
    for looked in &outcome.looked {
        looked.stamp(&mut numbered, 0);
        looked.stamp(&mut patched, inserts.parts());
    }
    let state = State { issued: ids.issued(run.state.issued), ..run.state.clone() };
    let receipts = job.receipts();
    let (key, load_digest) = (&run.key_fields(), (report.counts.rejected == 0).then(|| job.load_digest()));
    let changes = Changes {
        fields: &batch.fields,
        partition_by: &run.partition_by.iter().map(|&at| batch.fields[at].name().clone()).collect::<Vec<_>>(),
        deletion_vectors: job.options.deletion_vectors,
        key,
        restated: None,
        inserts: &numbered,
        patches: &outcome.patches,
        patched: &patched,
        removed: &outcome.removed.by_part(store.rows().parts()),
        sightings: Remembered { rows: &outcome.sightings, fields: &outcome.sighting_fields },
        notices: Remembered { rows: &outcome.notices, fields: &Notices::fields(key) },
        forgets: false,
        state: Some(&state),
        receipts: &receipts,
        logged: &job.logged(report),
        load_digest: load_digest.as_deref(),
        spool: job.spool,
    };
    store.check(&changes)?;
    if job.options.dry_run {
        job.rejects.inspect(|rejects| rejects.hear(run, breaches));
        return Ok(Commit::Done(Vec::new()));
    }
    job.progress.stage("writing", None);
    // Rejected rows reach the disk first, so that no crash can leave them in neither place.
    job.rejects.map_or(Ok(()), |rejects| rejects.write(run, breaches))?;

    let is_same_table = !store.is_restated()
        && store.state().is_some_and(|old| old.says_as_much_as(&state))
        && store.fields() == Some(&batch.fields)
        && (store.has_deletion_vectors() || !changes.deletion_vectors);
    let written = count(&Chain::new(&[&inserts, &outcome.patched, &outcome.sightings, &outcome.notices]))?;
    if is_same_table && written + outcome.removed.len() == 0 {
        return store
            .note_unchanged(if job.live_name().is_some() { &[] } else { &receipts })
            .map(|()| Commit::Done(Vec::new()));
    }
    store.commit(&changes)
}
