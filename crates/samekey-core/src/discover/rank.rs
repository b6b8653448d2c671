//! A table's candidate keys, and what each costs.

use std::collections::BTreeSet;

use itertools::Itertools;
use rayon::prelude::*;

use super::clusters::Clusters;
use super::parts::{Nature, Part};
use super::search::{Limits, minimal_keys};
use super::{Column, Table};
use crate::Result;

/// A recommendation is sought among the best columns only, which keeps a wide table quick.
const SEARCHED_COLUMNS: usize = 20;
const FOR_A_RECOMMENDATION: Limits = Limits { widest: 6, keys: 2000, steps: 200_000_000 };
const FOR_ALL: Limits = Limits { widest: usize::MAX, keys: 100_000, steps: 5_000_000_000 };
/// The keys whose parts are left out in turn, in search of near keys.
const SHORTENED_KEYS: usize = 6;

/// Columns that identify all rows, or nearly.
#[derive(Clone)]
pub(super) struct Key {
    pub columns: Vec<usize>,
    /// The rows that share it, exact copies aside.
    pub clashes: Clusters,
    /// The column that orders those rows, if they are versions.
    pub version: Option<usize>,
    /// How many of them nothing orders.
    pub collisions: usize,
    /// How many pairs of rows would share it if its values were dealt at random.
    pub chance_pairs: f64,
    pub cost: f64,
    pub changed: Option<u64>,
    /// The tables that point at it.
    pub children: Vec<usize>,
}

/// What is known of one table.
pub(super) struct Study<'a> {
    pub table: &'a Table,
    pub parts: Vec<Part>,
    /// Rows that are exactly the same.
    pub copies: Clusters,
    /// One row of each kind.
    distinct: Clusters,
    /// The cheapest first.
    pub keys: Vec<Key>,
    /// Every minimal key, if asked for.
    pub all: Option<Vec<Vec<usize>>>,
    /// The width up to which the search was complete, if it was cut short.
    pub complete_to: Option<usize>,
    pub unsearched: usize,
}

impl<'a> Study<'a> {
    pub fn new(table: &'a Table, wants_all: bool) -> Result<Self> {
        let (parts, rows) = (Part::of_table(table)?, table.rows() as u32);
        // A row number makes copies look different.
        let content =
            table.columns.iter().zip(&parts).filter(|(_, part)| part.nature != Nature::RowNumber || parts.len() == 1);
        let copies = Clusters::of(0..rows).split_by_all(content.map(|(column, _)| column));
        let mut is_copy = vec![false; rows as usize];
        copies.iter().flat_map(|rows| &rows[1..]).for_each(|&row| is_copy[row as usize] = true);
        let distinct = Clusters::of((0..rows).filter(|&row| !is_copy[row as usize]));
        let mut study =
            Self { table, parts, copies, distinct, keys: Vec::new(), all: None, complete_to: None, unsearched: 0 };

        let eligible = (0..study.parts.len()).filter(|&at| study.parts[at].is_eligible());
        let eligible = eligible.sorted_by(|&a, &b| study.parts[a].cost.total_cmp(&study.parts[b].cost)).collect_vec();
        let is_unique = |at: &usize| table.columns[*at].distinct() + study.copies.surplus() >= table.rows();
        let mut exact: BTreeSet<Vec<usize>> = (0..study.parts.len()).filter(is_unique).map(|at| vec![at]).collect();
        if wants_all {
            let found = minimal_keys(&table.columns.iter().collect_vec(), &Clusters::of(0..rows), FOR_ALL);
            exact.extend(found.keys.iter().cloned());
            (study.all, study.complete_to) = (Some(found.keys), found.complete_to);
        }
        // Nothing can beat a table's own id, and after a whole search there is nothing more to find.
        let has_own_id = exact.iter().any(|key| {
            key.len() == 1 && study.parts[key[0]].nature == Nature::OwnId && study.parts[key[0]].is_eligible()
        });
        let has_all = wants_all && study.complete_to.is_none() && study.copies.surplus() == 0;
        if !has_own_id && !has_all {
            let searched = &eligible[..eligible.len().min(SEARCHED_COLUMNS)];
            let found = minimal_keys(&study.columns(searched), &study.distinct, FOR_A_RECOMMENDATION);
            exact.extend(found.keys.iter().map(|key| key.iter().map(|&at| searched[at]).sorted().collect()));
            if !wants_all {
                (study.complete_to, study.unsearched) = (found.complete_to, eligible.len() - searched.len());
            }
        }
        let agreement: Vec<f64> = table.columns.par_iter().map(Column::agreement).collect();
        study.keys =
            exact.into_iter().map(|columns| study.key(columns, Clusters::default(), None, &agreement)).collect();
        study.sort();
        if !has_own_id {
            let near = study.near_keys(&eligible, &agreement);
            study.keys.extend(near);
            study.sort();
        }
        Ok(study)
    }

    pub fn columns(&self, positions: &[usize]) -> Vec<&'a Column> {
        positions.iter().map(|&at| &self.table.columns[at]).collect()
    }

    pub fn sort(&mut self) {
        self.keys.sort_by(|a, b| a.cost.total_cmp(&b.cost));
    }

    fn key(&self, columns: Vec<usize>, clashes: Clusters, version: Option<usize>, agreement: &[f64]) -> Key {
        let rows = self.table.rows() as f64;
        let chance_pairs = rows * (rows - 1.0) / 2.0 * columns.iter().map(|&at| agreement[at]).product::<f64>();
        // Columns that never clash where chance would have them clash often are kept apart by a rule.
        let evidence = if columns.len() > 1 {
            ((chance_pairs + 1.0) / (clashes.surplus() as f64 + 1.0)).ln().clamp(0.0, 6.0) / 4.0
        } else {
            0.0
        };
        let breakage = if version.is_some() {
            0.6
        } else if clashes.surplus() > 0 {
            1.1
        } else {
            0.0
        };
        let parts: f64 = columns.iter().map(|&at| self.parts[at].cost).sum();
        let cost = (parts - evidence).max(0.7 * parts).max(if columns.len() > 1 { 1.5 } else { 0.0 }) + breakage;
        // Fine times are unique until two things happen at once.
        let is_lone_time = matches!(columns[..], [at] if matches!(self.table.columns[at].kind, arrow::datatypes::DataType::Timestamp(..)));
        let cost = cost + if is_lone_time { 1.5 } else { 0.0 };
        Key { columns, clashes, version, collisions: 0, chance_pairs, cost, changed: None, children: Vec::new() }
    }

    /// Keys that few rows break, and ids whose repeats are versions.
    fn near_keys(&self, eligible: &[usize], agreement: &[f64]) -> Vec<Key> {
        let (rows, parts) = (self.distinct.rows.len(), &self.parts);
        let clashes = |columns: &[usize]| self.distinct.split_by_all(self.columns(columns));
        let versions =
            (0..parts.len()).filter(|&at| parts[at].is_version && parts[at].blanks * 100 <= rows).collect_vec();
        let is_plain = |at: &usize| {
            parts[*at].is_eligible() && parts[*at].nature <= Nature::Number && parts[*at].nature != Nature::Time
        };
        let has_plain_key = self.keys.iter().any(|key| key.columns.iter().all(is_plain));
        let near = |columns: Vec<usize>| {
            let clashes = clashes(&columns);
            let lone = columns.iter().exactly_one().ok().map(|&at| (at, &parts[at]));
            let is_lone_id =
                lone.is_some_and(|(at, part)| part.nature == Nature::OwnId || (part.nature <= Nature::Code && at == 0));
            let is_surely_own = lone.is_some_and(|(_, Part { nature, name, .. })| {
                *nature == Nature::OwnId && (name.stem.is_empty() || name.names_table(&self.table.name) == 1.0)
            });
            // Any unique time orders any repeats, and taking an order's lines for its versions would lose them.
            let is_one_record = |version: usize| {
                is_surely_own || (!has_plain_key && self.are_alike(&clashes, &columns, version, agreement))
            };
            let ties = |&at: &usize| (clashes.split_by(&self.table.columns[at]).surplus(), at);
            let version = versions.iter().filter(|at| clashes.surplus() > 0 && !columns.contains(at)).map(ties).min();
            let version = version.filter(|&(ties, at)| ties * 20 <= clashes.surplus() && is_one_record(at));
            let allowed = if is_surely_own { rows / 4 + 1 } else { rows / if is_lone_id { 100 } else { 2000 } };
            let mut key = self.key(columns, clashes, version.map(|(_, at)| at), agreement);
            key.collisions = version.map_or(key.clashes.surplus(), |(ties, at)| ties + parts[at].blanks);
            let is_rare = is_lone_id || key.chance_pairs > 20.0 * key.clashes.surplus() as f64;
            (key.clashes.surplus() > 0 && (version.is_some() || (key.clashes.surplus() <= allowed && is_rare)))
                .then_some(key)
        };

        let is_usable = |key: &&Key| key.columns.iter().all(|&at| parts[at].is_eligible());
        let mut tried = BTreeSet::new();
        let mut next = eligible.iter().take(3).map(|&at| vec![at]).collect_vec();
        let mut longer =
            self.keys.iter().filter(is_usable).take(SHORTENED_KEYS).map(|key| key.columns.clone()).collect_vec();
        // With no exact key, a few rows may differ only in amounts.
        if longer.is_empty() {
            longer.push(eligible.iter().copied().take(6).sorted().collect());
            next.extend(longer.clone().into_iter().filter(|columns| !columns.is_empty()));
        }
        let mut found: Vec<Key> = Vec::new();
        while !longer.is_empty() {
            next.extend(
                longer
                    .iter()
                    .filter(|key| key.len() > 1)
                    .flat_map(|key| key.iter().copied().combinations(key.len() - 1)),
            );
            next.retain(|columns| tried.insert(columns.clone()));
            let new: Vec<Key> = std::mem::take(&mut next).into_par_iter().filter_map(near).collect();
            longer = new
                .iter()
                .sorted_by(|a, b| a.cost.total_cmp(&b.cost))
                .take(SHORTENED_KEYS)
                .map(|key| key.columns.clone())
                .collect();
            found.extend(new);
        }
        let holds_another = |key: &Key| {
            found.iter().any(|other| {
                other.columns.len() < key.columns.len() && other.columns.iter().all(|at| key.columns.contains(at))
            })
        };
        found.iter().filter(|key| !holds_another(key)).cloned().collect()
    }

    /// Whether the rows that share a key mostly agree elsewhere, as the versions of one record do.
    fn are_alike(&self, clashes: &Clusters, key: &[usize], version: usize, agreement: &[f64]) -> bool {
        let pairs = clashes.iter().flat_map(|rows| rows.windows(2)).step_by(clashes.surplus() / 1000 + 1).collect_vec();
        let others = (0..self.parts.len()).filter(|at| !key.contains(at) && *at != version && agreement[*at] < 0.2);
        let agrees = |at: usize| {
            let codes = &self.table.columns[at].codes;
            pairs.iter().filter(|pair| codes[pair[0] as usize] == codes[pair[1] as usize]).count() * 3
                >= pairs.len() * 2
        };
        let (agreeing, differing): (Vec<usize>, Vec<usize>) = others.partition(|&at| agrees(at));
        agreeing.len() >= differing.len().max(1)
    }

    /// Whether a key's uniqueness could well be luck.
    pub fn may_be_chance(&self, key: &Key) -> bool {
        match key.columns[..] {
            [at] => self.table.rows() < 20 && self.parts[at].nature > Nature::Id,
            _ => key.chance_pairs < 1.0,
        }
    }

    /// The key to use, if there is one.
    pub fn best(&self) -> Option<&Key> {
        self.keys.iter().find(|key| {
            let worst = key.columns.iter().map(|&at| self.parts[at].nature).max();
            let is_believable = match self.table.rows() {
                ..2 => {
                    worst <= Some(Nature::OwnId)
                        && self.parts.iter().filter(|part| part.nature == Nature::OwnId).count() == 1
                }
                _ => {
                    !self.may_be_chance(key)
                        || worst <= Some(if key.columns.len() == 1 { Nature::Name } else { Nature::Time })
                }
            };
            // Where only a few plain values make up a row, equal rows are no sign of a resend.
            let is_whole_row = key.columns.len() == self.parts.len();
            let takes_rows_for_copies = self.copies.surplus() > 0
                && is_whole_row
                && worst > Some(Nature::Id)
                && key.chance_pairs >= self.copies.surplus() as f64 / 4.0;
            is_believable
                && !takes_rows_for_copies
                && key.columns.iter().all(|&at| self.parts[at].is_eligible())
                && (key.columns.len() > 1 || worst < Some(Nature::Changing))
        })
    }
}
