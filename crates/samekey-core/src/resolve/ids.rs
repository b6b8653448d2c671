//! Ids that last: in a split the larger part keeps its id, and in a merge the oldest survives.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// The ids that have been given out.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Register {
    /// The highest. None is given twice.
    pub issued: i64,
    /// Each id that a merge retired, and the one that it leads to.
    pub retired: BTreeMap<i64, i64>,
}

/// Each record's id, and how the entities changed.
pub struct Numbered {
    /// By record.
    pub ids: Vec<i64>,
    /// The ids that were retired.
    pub merged: u64,
    /// The entities that came apart.
    pub split: u64,
}

impl Register {
    /// Numbers the groups, given the record that stands for each record's group, and any id that it had.
    pub fn number(&mut self, leaders: &[u32], before: &[Option<i64>]) -> Numbered {
        let mut held = before
            .iter()
            .zip(leaders)
            .zip(0u32..)
            .filter_map(|((id, leader), record)| Some(((*id)?, *leader, record)))
            .collect_vec();
        held.par_sort_unstable();
        let (mut of_leader, mut retired, mut split) = (vec![0; leaders.len()], BTreeMap::new(), 0);
        for entity in held.chunk_by(|a, b| a.0 == b.0) {
            let Some(heir) = entity.chunk_by(|a, b| a.1 == b.1).min_by_key(|part| (Reverse(part.len()), part[0].2))
            else {
                continue;
            };
            let (id, own) = (heir[0].0, &mut of_leader[heir[0].1 as usize]);
            split += u64::from(heir.len() < entity.len());
            match *own {
                0 => *own = id,
                older => _ = retired.insert(id, older),
            }
        }
        let merged = retired.len() as u64;
        self.retired.values_mut().for_each(|id| *id = retired.get(id).copied().unwrap_or(*id));
        self.retired.append(&mut retired);
        let id = |leader: &u32| {
            let own = &mut of_leader[*leader as usize];
            if *own == 0 {
                self.issued += 1;
                *own = self.issued;
            }
            *own
        };
        Numbered { ids: leaders.iter().map(id).collect(), merged, split }
    }
}
