//! Every minimal unique column combination, exactly, after HPIValid (Birnick et al., PVLDB 13(11), 2020).
//!
//! Columns are unique together just when they meet the difference set of every pair of rows. A sample of pairs
//! proposes keys, as its minimal hitting sets. Each is then tried on all rows: one that holds is minimal, and one that
//! fails gives pairs that the sample lacked.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use fixedbitset::FixedBitSet as Bits;
use itertools::Itertools;
use rayon::prelude::*;

use super::Column;
use super::clusters::Clusters;
use super::hitting::Enumeration;

const SAMPLED_PAIRS: usize = 16_000;
const PAIRS_FROM_A_FAILURE: usize = 64;

/// Bounds on a search. They count work, not time, so that the answer is the same on every machine.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub widest: usize,
    pub keys: usize,
    pub steps: u64,
}

pub(super) struct Found {
    /// Positions among the columns searched, ascending.
    pub keys: Vec<Vec<usize>>,
    /// If the search was cut short, the width up to which no key is missing.
    pub complete_to: Option<usize>,
}

struct Search<'a> {
    /// The most distinct first, since those leave the fewest rows for the next.
    columns: Vec<&'a Column>,
    /// The clusters of the first one or two columns of candidates, which many share.
    kept: Mutex<HashMap<Vec<usize>, Arc<Clusters>>>,
    room: AtomicU64,
}

/// The minimal keys of `rows`.
pub(super) fn minimal_keys(columns: &[&Column], rows: &Clusters, limits: Limits) -> Found {
    let order = (0..columns.len()).sorted_by_key(|&at| Reverse(columns[at].distinct())).collect_vec();
    let room = AtomicU64::new((rows.rows.len() * (columns.len() + 8)) as u64);
    let search = Search { columns: order.iter().map(|&at| columns[at]).collect(), kept: Mutex::default(), room };
    let sample =
        |column: usize| search.differences(&search.split(&[column], rows), SAMPLED_PAIRS / columns.len().max(16));
    let mut sets = vec![(0..columns.len()).collect::<Bits>()];
    add_minimal(&mut sets, (0..columns.len()).into_par_iter().flat_map_iter(sample).collect());

    let (mut proved, mut width, mut steps) = (BTreeSet::new(), 1, limits.steps);
    let complete_to = loop {
        let listed = Enumeration::run(&sets, columns.len(), width, steps, limits.keys);
        let untried = listed
            .found
            .into_iter()
            .map(|key| key.into_iter().sorted().collect_vec())
            .filter(|key| !proved.contains(key));
        let untried = untried.sorted().collect_vec();
        let failures = search.try_all(&untried, 0, rows);
        proved.extend(untried.into_iter().zip(&failures).filter(|(_, pairs)| pairs.is_empty()).map(|(key, _)| key));
        let learned = failures.into_iter().flatten().collect_vec();
        steps = listed.steps_left.saturating_sub((learned.len() * (sets.len() + learned.len()) / 4) as u64);
        match learned.is_empty() {
            _ if steps == 0 => break Some(width - 1),
            false => add_minimal(&mut sets, learned),
            true if !listed.is_cut => break None,
            true if width == limits.widest => break Some(width),
            true => width += 1,
        }
    };
    Found { keys: proved.iter().map(|key| key.iter().map(|&at| order[at]).sorted().collect()).collect(), complete_to }
}

/// Adds `new` to `sets`, smallest first, and drops each set that holds another: whatever meets that one meets it.
fn add_minimal(sets: &mut Vec<Bits>, new: Vec<Bits>) {
    let all = std::mem::take(sets).into_iter().chain(new).map(|set| (set.count_ones(..), set)).sorted().dedup();
    for (_, set) in all {
        if !sets.iter().any(|smaller| smaller.is_subset(&set)) {
            sets.push(set);
        }
    }
}

impl Search<'_> {
    /// The clusters of `columns`, given those of all but the last.
    fn split(&self, columns: &[usize], before: &Clusters) -> Arc<Clusters> {
        let kept = || self.kept.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = kept().get(columns) {
            return known.clone();
        }
        let clusters = Arc::new(before.split_by(self.columns[columns[columns.len() - 1]]));
        let has_room = || {
            self.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(clusters.rows.len() as u64 + 32)).is_ok()
        };
        if clusters.rows.len() * 4 < before.rows.len() && has_room() || columns.len() == 1 && has_room() {
            kept().insert(columns.to_vec(), clusters.clone());
        }
        clusters
    }

    /// For each of the sorted `keys`, which share their first `shared` columns, the difference sets that refute it.
    fn try_all(&self, keys: &[Vec<usize>], shared: usize, clusters: &Clusters) -> Vec<Vec<Bits>> {
        let branch = |keys: &[Vec<usize>]| match keys[0].get(..=shared) {
            Some(start) => self.try_all(keys, shared + 1, &self.split(start, clusters)),
            None => vec![self.differences(clusters, PAIRS_FROM_A_FAILURE)],
        };
        keys.chunk_by(|a, b| a.get(shared) == b.get(shared))
            .collect_vec()
            .into_par_iter()
            .flat_map_iter(branch)
            .collect()
    }

    /// The difference sets of up to `most` pairs, each from one cluster. There is one at least, unless there is no cluster.
    fn differences(&self, clusters: &Clusters, most: usize) -> Vec<Bits> {
        let pairs = clusters.iter().flat_map(|rows| rows.windows(2)).step_by(clusters.surplus() / most.max(1) + 1);
        let difference = |pair: &[u32]| {
            let mut set = Bits::with_capacity(self.columns.len());
            set.extend(
                self.columns
                    .iter()
                    .positions(|column| column.codes[pair[0] as usize] != column.codes[pair[1] as usize]),
            );
            set
        };
        pairs.map(difference).collect()
    }
}
