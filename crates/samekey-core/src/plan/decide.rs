//! The fate of one key's rows. With versions, the order in which rows arrive never changes the table.
//!
//! Writing a row as `version:value`:
//!
//! | stored     | incoming | afterwards | counted as          |
//! |------------|----------|------------|---------------------|
//! | none       | 1:a, 1:a | 1:a        | inserted, copy      |
//! | 1:a        | 2:b, 3:c | 3:c        | superseded, updated |
//! | 2:b        | 2:b      | 2:b        | unchanged           |
//! | 2:b        | 1:a      | 2:b        | stale               |
//! | 2:b        | 3:delete | 3:delete   | delete              |
//! | 3:delete   | 2:b      | 3:delete   | stale               |
//! | 2:b        | 2:x      | 2:b        | a conflict          |

use std::cmp::{Ordering, Reverse};

use crate::report::Counts;

/// The rules that bear on a key's rows.
#[derive(Debug, Clone, Copy, Default)]
pub struct Policy {
    /// Rows have versions. Without them, the batch is newer than the table.
    pub versioned: bool,
    /// Every version keeps a row.
    pub keep_versions: bool,
    /// Where rows of one version differ, the last to arrive wins.
    pub last_wins: bool,
    /// Rows in conflict will be set aside, so the key's older rows get their turn.
    pub set_conflicts_aside: bool,
    /// A delete falls just after its version, or, if it has none, just after the stored one.
    pub deletes_fall_after: bool,
}

/// A point in a key's life. The fields compare in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version<'a> {
    /// After whatever is stored.
    pub last: bool,
    pub bytes: &'a [u8],
    /// Just after `bytes`.
    pub after: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Incoming<'a> {
    /// Rows are numbered in the order they arrived.
    pub row: u32,
    pub version: Version<'a>,
    pub print: u128,
    pub is_delete: bool,
    pub is_whole: bool,
}

/// A stored row or a remembered delete.
#[derive(Debug, Clone, Copy)]
pub(super) struct Standing<'a> {
    pub row: u32,
    pub version: Version<'a>,
    pub is_delete: bool,
}

/// A record that won among its key's rows.
#[derive(Debug)]
pub(super) struct Win {
    pub row: u32,
    /// Older records of the batch, newest first, that supply the fields it lacks.
    pub earlier: Vec<u32>,
    /// The stored row that it is up against.
    pub stored: Option<u32>,
    /// Whether fields still lacking keep their stored values. They do not if a delete came between.
    pub inherits: bool,
    /// Set if differing from the stored row would be a tie. Holds the record's copies.
    pub tied_rows: Option<Vec<u32>>,
}

/// A delete to remember, with the key and version of a new or a stored row.
#[derive(Debug)]
pub(super) struct Deleted {
    pub from_stored: bool,
    pub row: u32,
    pub after: bool,
}

#[derive(Debug, Default)]
pub(super) struct Decisions {
    /// All but `challenges` and `conflicts`.
    pub counts: Counts,
    /// The rows, how many would be lost, and the stored row that they are at odds with.
    pub conflicts: Vec<(Vec<u32>, u64, Option<u32>)>,
    pub inserts: Vec<Win>,
    /// Wins that are updates, unchanged or ties, depending on the stored values.
    pub challenges: Vec<Win>,
    pub removed: Vec<u32>,
    pub removers: Vec<u32>,
    pub deleted: Vec<Deleted>,
}

impl Decisions {
    /// Decides one key, taking its versions from the newest down.
    pub fn decide(&mut self, policy: Policy, incoming: &mut [Incoming<'_>], standing: &mut [Standing<'_>]) {
        incoming.sort_unstable_by_key(|new| (Reverse(new.version), new.print, new.row));
        standing.sort_unstable_by_key(|held| (held.is_delete, held.version));
        let (stored, deletes) = standing.split_at(standing.partition_point(|held| !held.is_delete));
        let mut settled = false;
        let mut older = &*incoming;
        for level in incoming.chunk_by(|a, b| a.version == b.version) {
            older = &older[level.len()..];
            let distinct = level.chunk_by(|a, b| a.print == b.print).count() as u64;
            let copies = level.len() as u64 - distinct;
            let Some(winner) = level.iter().max_by_key(|new| new.row) else { continue };
            let rival = match policy.keep_versions {
                true => stored.binary_search_by_key(&winner.version, |held| held.version).ok().map(|at| &stored[at]),
                false => stored.last(),
            }
            .or(deletes.last());
            let order = rival
                .filter(|_| policy.versioned)
                .map_or(Ordering::Greater, |rival| winner.version.cmp(&rival.version));
            let opposed = rival.filter(|rival| order.is_eq() && rival.is_delete != winner.is_delete);

            if settled || order.is_lt() {
                self.counts.copies += copies;
                *(if settled { &mut self.counts.superseded } else { &mut self.counts.stale }) += distinct;
                settled |= !policy.keep_versions;
                continue;
            }
            if (distinct > 1 || opposed.is_some()) && !policy.last_wins {
                let against = opposed.filter(|_| distinct == 1).map(|rival| rival.row);
                self.conflicts.push((level.iter().map(|new| new.row).collect(), (distinct - 1).max(1), against));
                settled = !policy.set_conflicts_aside && !policy.keep_versions;
                continue;
            }
            self.counts.copies += copies;
            self.counts.superseded += distinct - 1;
            settled = winner.is_delete || !policy.keep_versions;
            if winner.is_delete && order.is_eq() && opposed.is_none() {
                self.counts.unchanged += 1;
            } else if winner.is_delete {
                self.delete(policy, winner, stored);
            } else {
                let tied = order.is_eq() && !policy.last_wins;
                let mut win = Win {
                    row: winner.row,
                    earlier: Vec::new(),
                    stored: rival.filter(|rival| !rival.is_delete).map(|rival| rival.row),
                    inherits: true,
                    tied_rows: tied.then(|| level.iter().map(|new| new.row).filter(|&row| row != winner.row).collect()),
                };
                if !winner.is_whole && !policy.keep_versions {
                    let floor = rival.filter(|_| policy.versioned).map(|rival| rival.version);
                    win.fill_from(
                        level.iter().chain(older).filter(|new| floor.is_none_or(|floor| new.version > floor)),
                    );
                }
                if win.stored.is_some() {
                    self.challenges.push(win);
                } else {
                    self.counts.inserted += 1;
                    self.inserts.push(win);
                }
            }
        }
    }

    fn delete(&mut self, policy: Policy, delete: &Incoming<'_>, stored: &[Standing<'_>]) {
        self.counts.deletes += 1;
        let taken = stored.iter().filter(|held| !policy.keep_versions || held.version <= delete.version);
        let before = self.removed.len();
        self.removed.extend(taken.map(|held| held.row));
        if self.removed.len() > before {
            self.removers.push(delete.row);
        }
        let remembered = match delete.version.last {
            true => stored.last().map(|held| Deleted { from_stored: true, row: held.row, after: true }),
            false => Some(Deleted { from_stored: false, row: delete.row, after: delete.version.after }),
        };
        self.deleted.extend(remembered.filter(|_| policy.versioned));
    }
}

impl Win {
    /// Lets a record that lacks fields take them from those before it, as it would if they were loaded in turn.
    fn fill_from<'a>(&mut self, newer_than_stored: impl Iterator<Item = &'a Incoming<'a>>) {
        let mut others: Vec<_> = newer_than_stored.filter(|new| new.row != self.row).collect();
        others.sort_unstable_by_key(|new| Reverse((new.version, new.row)));
        self.earlier = others.iter().take_while(|new| !new.is_delete).map(|new| new.row).collect();
        self.inherits = self.earlier.len() == others.len();
    }
}
