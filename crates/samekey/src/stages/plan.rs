//! The third stage: brings each key's rows together, runs the planner on every bucket, and adds up the plans.

use arrow::datatypes::{FieldRef, Fields};
use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::Result;
use samekey_core::plan::{Built, Comparison, Conflict, Plan, Planner, Policy, Suspect};
use samekey_core::report::Counts;
use samekey_core::rows::{Meeting, Place, Places, Rows, Side, Spooled, ascending, batch};
use samekey_core::store::Patch;

use super::{Run, screen};
use crate::explain::EXAMPLES;

/// How a run's batch is to be planned. A refusal tries other keys and versions than the run's own.
pub(crate) struct Planning<'a> {
    pub run: &'a Run<'a>,
    pub key: &'a [usize],
    pub version: &'a [usize],
    pub policy: Policy,
    pub comparison: Comparison,
}

/// What a batch comes to.
#[derive(Default)]
pub(crate) struct Outcome {
    pub counts: Counts,
    /// Rows of the batch to insert as they are.
    pub inserts: Places,
    /// Rows to insert that were put together from several records.
    pub merged: Spooled,
    pub patches: Vec<Patch>,
    pub patched: Spooled,
    /// Where each row of `merged` and of `patched` came from, if any later stage will ask.
    pub merged_origins: Vec<Vec<Place>>,
    pub patched_origins: Vec<Vec<Place>>,
    /// Rows of the batch that update or remove a stored row.
    pub overwriters: Places,
    /// Stored rows that go, and, in a snapshot, those whose key the batch has.
    pub removed: Places,
    pub present: Places,
    pub deletes: Spooled,
    pub delete_fields: Fields,
    pub conflicts: Conflicts,
    pub suspects: Vec<Suspect>,
}

/// The rows that cannot be decided.
#[derive(Default)]
pub(crate) struct Conflicts {
    pub rows: Places,
    pub keys: u64,
    pub lost: u64,
    /// How many keys are at odds with the table.
    pub with_table: u64,
    /// The first few.
    pub examples: Vec<Conflict>,
}

impl Conflicts {
    fn keep_first(&mut self) {
        self.examples.sort_unstable_by_key(|conflict| conflict.rows.iter().min().copied());
        self.examples.truncate(EXAMPLES);
        self.examples.shrink_to_fit();
    }
}

impl Planning<'_> {
    /// Calls `visit` with a function that plans `new` against `stored`, leaving out the rows that it is given.
    /// Of those, the rows already `aside` still count as present.
    pub fn with_plans<T>(
        &self,
        new: &dyn Rows,
        stored: &dyn Rows,
        aside: &Places,
        visit: impl FnOnce(&dyn Fn(&Places) -> Result<Outcome>) -> Result<T>,
    ) -> Result<T> {
        let Self { run, key, version, policy, comparison } = *self;
        let planner = Planner::new(&run.batch.fields, key, version, policy, comparison);
        let (key, carry, delete_fields) = (&run.batch.fields_at(key), &planner.carry(), planner.delete_fields());
        // A delete that meets no row must still be counted and remembered.
        let always: Vec<_> =
            (0..new.parts()).into_par_iter().map(|part| screen::deletes(run, part)).collect::<Result<_>>()?;
        let (new, stored) = (Side { rows: new, key }, Side { rows: stored, key });
        let met = Meeting { new, stored, carry, always: &always, spool: run.job.spool }.run()?;
        let mut alone = Places::from(met.alone);
        alone -= aside;

        visit(&|aside| {
            let plan = |bucket| self.outcome(planner.plan(bucket, &|place| aside.contains(place))?, &delete_fields);
            let mut total =
                Outcome { inserts: alone.clone(), delete_fields: delete_fields.clone(), ..Outcome::default() };
            total.inserts -= aside;
            total.counts.inserted = total.inserts.len();
            met.buckets
                .par_iter()
                .with_max_len(1)
                .map(plan)
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .for_each(|part| total.add(part));
            Ok(total)
        })
    }

    /// One bucket's plan, with its rows moved to scratch space.
    fn outcome(&self, plan: Plan, delete_fields: &[FieldRef]) -> Result<Outcome> {
        let (run, spool) = (self.run, self.run.job.spool);
        let needs_origins = !run.rules().unique.is_empty() || !run.rules().references.is_empty() || run.must_prove();
        let mut outcome = Outcome {
            counts: plan.counts,
            inserts: plan.inserts.into_iter().collect(),
            overwriters: plan.updates.origins.iter().copied().chain(plan.removers).collect(),
            removed: plan.removed.into_iter().collect(),
            present: plan.present.into_iter().filter(|_| run.job.options.snapshot).collect(),
            suspects: plan.suspects,
            conflicts: Conflicts {
                rows: plan.conflicts.iter().flat_map(|conflict| conflict.rows.iter().copied()).collect(),
                keys: plan.conflicts.len() as u64,
                lost: plan.conflicts.iter().map(|conflict| conflict.lost).sum(),
                with_table: plan.conflicts.iter().filter(|conflict| conflict.stored.is_some()).count() as u64,
                examples: plan.conflicts,
            },
            ..Outcome::default()
        };
        outcome.conflicts.keep_first();

        let hold = |Built { columns, origins }: Built, lengths: &[usize]| -> Result<_> {
            if origins.is_empty() {
                return Ok(Default::default());
            }
            let held = spool.hold_pieces(batch(&run.batch.fields, columns, origins.len())?, lengths)?;
            let mut origins = origins.into_iter().filter(|_| needs_origins);
            Ok((Spooled(held), lengths.iter().map(|&length| origins.by_ref().take(length).collect()).collect()))
        };
        let merged = plan.merged_inserts.origins.len();
        (outcome.merged, outcome.merged_origins) = hold(plan.merged_inserts, &[merged])?;
        let by_part = plan.updated.chunk_by(|a, b| a.part == b.part).collect_vec();
        (outcome.patched, outcome.patched_origins) =
            hold(plan.updates, &by_part.iter().map(|places| places.len()).collect_vec())?;
        let patch = |places: &[Place]| Patch {
            part: places[0].part as usize,
            rows: ascending(places.iter().map(|place| place.row)),
            changed: plan.changed.clone(),
        };
        outcome.patches = by_part.into_iter().map(patch).collect();
        if let Some(rows) = plan.deletes.first().map(|column| column.len()) {
            outcome.deletes.0.push(spool.hold(batch(delete_fields, plan.deletes, rows)?)?);
        }
        Ok(outcome)
    }
}

impl Outcome {
    fn add(&mut self, other: Self) {
        self.counts += other.counts;
        self.inserts |= &other.inserts;
        self.merged.0.extend(other.merged.0);
        self.patches.extend(other.patches);
        self.patched.0.extend(other.patched.0);
        self.merged_origins.extend(other.merged_origins);
        self.patched_origins.extend(other.patched_origins);
        self.overwriters |= &other.overwriters;
        self.removed |= &other.removed;
        self.present |= &other.present;
        self.deletes.0.extend(other.deletes.0);
        self.suspects.extend(other.suspects);
        self.conflicts.rows |= &other.conflicts.rows;
        self.conflicts.keys += other.conflicts.keys;
        self.conflicts.lost += other.conflicts.lost;
        self.conflicts.with_table += other.conflicts.with_table;
        self.conflicts.examples.extend(other.conflicts.examples);
        self.conflicts.keep_first();
    }
}
