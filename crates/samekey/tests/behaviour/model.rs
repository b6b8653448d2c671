//! Seeded property tests against plain maps, which share no code with the planner.

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;
use rayon::prelude::*;

use crate::sandbox::{Sandbox, csv, sorted};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Record {
    key: u64,
    version: u64,
    /// `None` is a delete.
    value: Option<u64>,
}

impl Record {
    fn row(self) -> String {
        format!("k{},{},{},p{}", self.key, self.version, self.value.unwrap_or(0), self.value.unwrap_or(0) % 3)
    }
}

/// The newest record of each key, deletes included.
#[derive(Default)]
struct Model(BTreeMap<u64, Record>);

impl Model {
    fn load(&mut self, batch: &[Record]) -> BTreeMap<&'static str, u64> {
        let mut counts = BTreeMap::new();
        let mut count = |name, rows: usize| *counts.entry(name).or_default() += rows as u64;
        for (key, mut records) in batch.iter().copied().into_group_map_by(|record| record.key) {
            let read = records.len();
            records.sort();
            records.dedup();
            count("copies", read - records.len());
            count("superseded", records.len() - 1);
            let (new, old) = (records[records.len() - 1], self.0.get(&key).copied());
            let had_row = old.is_some_and(|old| old.value.is_some());
            match old {
                Some(old) if new.version < old.version => count("stale", 1),
                Some(old) if new.version == old.version => count("unchanged", 1),
                _ if new.value.is_none() => {
                    count("deletes", 1);
                    count("removed", had_row.into());
                }
                _ => count(if had_row { "updated" } else { "inserted" }, 1),
            }
            self.0.insert(key, old.filter(|old| old.version > new.version).unwrap_or(new));
        }
        counts
    }

    fn rows(&self) -> Vec<String> {
        let rows = self.0.values().filter(|record| record.value.is_some()).map(|record| record.row()).collect_vec();
        sorted(["id,version,value,part"].into_iter().chain(rows.iter().map(String::as_str)))
    }
}

/// Loads the records shuffled, split and repeated, checking each load against the model, and returns the table.
fn deliver(records: &[Record], rng: &mut Rng, seed: u64) -> Vec<String> {
    let (sandbox, mut model) = (Sandbox::new(), Model::default());
    let mut queue = records.iter().flat_map(|&record| vec![record; 1 + rng.usize(..4) / 3]).collect_vec();
    rng.shuffle(&mut queue);
    let layout = rng
        .choice(["", "--deletion-vectors", "--partition-by part", "--partition-by part --deletion-vectors"])
        .unwrap();
    let mut batches = queue.chunks(rng.usize(queue.len() / 8 + 1..=queue.len())).collect_vec();
    batches.insert(rng.usize(1..=batches.len()), batches[0]);
    for batch in batches {
        let line = |at: u64| {
            format!("{},{}", batch[at as usize].row(), if batch[at as usize].value.is_some() { "U" } else { "D" })
        };
        sandbox.write("in.csv", csv("id,version,value,part,op", 0..batch.len() as u64, line));
        let report = sandbox
            .ok(&format!("samekey load in.csv --into t --key id --version-by version --delete-when op=D {layout}"));
        for (name, rows) in model.load(batch) {
            assert_eq!(report[name], rows, "{name} with seed {seed}: {report}");
        }
        if rng.u8(..5) == 0 {
            sandbox.ok("samekey vacuum t --retain 0");
        }
        assert!(sandbox.rows("t") == model.rows(), "seed {seed}");
        assert_eq!(report["rows"], model.rows().len() - 1, "seed {seed}");
    }
    sandbox.rows("t")
}

#[test]
fn order_and_batching_never_change_the_table() {
    (0..32).into_par_iter().for_each(|seed| {
        let rng = &mut Rng::with_seed(seed);
        // The largest size has indexes, deletion vectors and several files.
        let keys = [3, 20, 200, 6000][seed as usize % 4];
        let record = |(key, version)| Record { key, version, value: (rng.u8(..4) > 0).then(|| rng.u64(..50)) };
        let mut records = (0..keys).cartesian_product(8..13).map(record).collect_vec();
        rng.shuffle(&mut records);
        records.truncate(keys as usize * 3);
        assert!(deliver(&records, rng, seed) == deliver(&records, rng, seed), "seed {seed}");
    });
}

#[test]
fn upserts_deletes_and_snapshots_follow_a_map() {
    (0..8).into_par_iter().for_each(|seed| {
        let (rng, sandbox, mut model) = (&mut Rng::with_seed(seed), Sandbox::new(), BTreeMap::new());
        let layout = ["", "--deletion-vectors"][seed as usize % 2];
        for step in 0..14 {
            let size = if step == 0 { 9000 } else { rng.choice([3, 40, 700, 5000]).unwrap() };
            let batch: BTreeMap<u64, u64> = (0..size).map(|_| (rng.u64(..10_000), rng.u64(..3))).collect();
            sandbox.write("in.csv", csv("id,value", batch.keys().copied(), |key| format!("{key},{}", batch[&key])));
            let before = model.clone();
            let report = match if step == 0 { 9 } else { rng.u8(..9) } {
                0..3 => {
                    model.retain(|key, _| !batch.contains_key(key));
                    sandbox.ok("samekey delete in.csv --from t")
                }
                3 if size > 1000 => {
                    model = batch;
                    sandbox.ok("samekey load in.csv --into t --snapshot --allow mass-delete")
                }
                _ => {
                    model.extend(batch);
                    sandbox.ok(&format!("samekey load in.csv --into t --key id {layout}"))
                }
            };
            let updated = model.iter().filter(|(key, value)| before.get(key).is_some_and(|old| old != *value)).count();
            let removed = before.keys().filter(|key| !model.contains_key(key)).count();
            assert_eq!((&report["updated"], &report["removed"]), (&updated.into(), &removed.into()), "seed {seed}");
            let expected = csv("id,value", model.keys().copied(), |key| format!("{key},{}", model[&key]));
            assert!(sandbox.rows("t") == sorted(expected.lines()), "seed {seed}, step {step}");
        }
    });
}
