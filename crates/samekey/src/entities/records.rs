//! All the folder's records in the order of their keys, beside what the links said of them.

use std::cmp::Ordering;
use std::fmt::Write;

use arrow::array::{Array, AsArray, StringArray, StringBuilder, UInt32Array};
use arrow::datatypes::{DataType, Int64Type};
use itertools::{EitherOrBoth, Itertools};
use rayon::prelude::*;
use samekey_core::rows::field;
use samekey_core::rules::added::DURABLE_KEY;
use samekey_core::store::Store;
use samekey_core::{Result, names};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::table::{read, read_texts, take, text};

/// A column of the links: a digest of the values that a record was placed by.
pub(super) const FINGERPRINT: &str = "_fingerprint";

pub(super) struct Records {
    /// The source first.
    pub key_names: Vec<String>,
    pub keys: Vec<StringArray>,
    /// What people call each, as in `crm|7`. They ascend.
    pub labels: StringArray,
    pub columns: Vec<(String, StringArray)>,
    /// The position among them of the version.
    pub version: Option<usize>,
    pub fingerprints: Vec<i64>,
    /// The id of each in the links.
    pub before: Vec<Option<i64>>,
    /// Whether it is new, or its entity has a record that has changed or gone.
    pub is_open: Vec<bool>,
    /// The keys of the links that have no record any more, and their ids.
    pub gone: (Vec<StringArray>, Vec<i64>),
}

/// Adds a part of a key to a label, so that no two keys have one label.
pub(super) fn push_part(label: &mut impl Write, at: usize, parts: usize, part: &str) {
    let (before, after) = (["", "|", ","][at.min(2)], if at == 0 { '|' } else { ',' });
    let is_plain = at + 1 == parts || !part.contains([after, '\\']);
    _ = label.write_str(before);
    _ = if is_plain {
        label.write_str(part)
    } else {
        label.write_str(&part.replace('\\', "\\\\").replace(after, &format!("\\{after}")))
    };
}

pub(super) fn labels(keys: &[StringArray]) -> StringArray {
    let mut labels = StringBuilder::new();
    for row in 0..keys[0].len() {
        keys.iter().enumerate().for_each(|(at, part)| push_part(&mut labels, at, keys.len(), text(part, row)));
        labels.append_value("");
    }
    labels.finish()
}

fn in_order(labels: &StringArray) -> Vec<u32> {
    let mut order = (0..labels.len() as u32).collect_vec();
    // The links are stored in long runs of this order, which a stable sort finds.
    order.par_sort_by_key(|&row| labels.value(row as usize));
    order
}

impl Records {
    pub fn read(table: &dyn Store, links: &dyn Store) -> Result<Self> {
        let rules = table.state().map(|state| state.rules.clone()).unwrap_or_default();
        let all =
            table.fields().iter().flat_map(|fields| fields.iter().map(|field| field.name().clone())).collect_vec();
        let names = all
            .into_iter()
            .filter(|name| !rules.key.contains(name) && (!name.starts_with('_') || rules.version_by.contains(name)))
            .collect_vec();
        let keys = read_texts(table, &rules.key)?;
        let own = labels(&keys);
        let order = UInt32Array::from(in_order(&own));
        let sorted = |columns: Vec<StringArray>| {
            columns.into_par_iter().map(|column| take(&column, &order)).collect::<Result<Vec<_>>>()
        };
        let (keys, labels, values) = (sorted(keys)?, take(&own, &order)?, sorted(read_texts(table, &names)?)?);
        let seeds = names.iter().map(|name| xxh3_64(names::fold(name).as_bytes())).collect_vec();
        let fingerprint = |row: usize| {
            let filled = values.iter().zip(&seeds).filter(|(column, _)| column.is_valid(row));
            filled.fold(0u64, |sum, (column, seed)| {
                sum.wrapping_add(xxh3_64_with_seed(column.value(row).as_bytes(), *seed))
            }) as i64
        };
        let fingerprints = (0..labels.len()).into_par_iter().map(fingerprint).collect();
        let version = names.iter().position(|name| rules.version_by.contains(name));
        let (before, is_open, gone) = (vec![None; labels.len()], vec![true; labels.len()], Default::default());
        let mut records = Self {
            key_names: rules.key,
            keys,
            labels,
            columns: names.into_iter().zip(values).collect(),
            version,
            fingerprints,
            before,
            is_open,
            gone,
        };
        records.meet(links)?;
        Ok(records)
    }

    fn meet(&mut self, links: &dyn Store) -> Result<()> {
        let keys = read_texts(links, &self.key_names)?;
        let (theirs, numbers) =
            (labels(&keys), read(links, &[DURABLE_KEY, FINGERPRINT].map(|name| field(name, DataType::Int64)))?);
        let [ids, fingerprints] = [0, 1].map(|at| numbers[at].as_primitive::<Int64Type>().values());
        let mut gone = Vec::new();
        for met in (0..self.len())
            .merge_join_by(in_order(&theirs), |own, link| self.labels.value(*own).cmp(theirs.value(*link as usize)))
        {
            match met {
                EitherOrBoth::Both(own, link) => {
                    self.before[own] = Some(ids[link as usize]);
                    self.is_open[own] = fingerprints[link as usize] != self.fingerprints[own];
                }
                EitherOrBoth::Right(link) => gone.push(link),
                EitherOrBoth::Left(_) => {}
            }
        }
        let lost: foldhash::HashSet<i64> = gone.iter().map(|&link| ids[link as usize]).collect();
        self.is_open
            .iter_mut()
            .zip(&self.before)
            .for_each(|(is_open, id)| *is_open |= id.is_some_and(|id| lost.contains(&id)));
        let gone = UInt32Array::from(gone);
        self.gone = (keys.iter().map(|part| take(part, &gone)).try_collect()?, lost.into_iter().collect());
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.labels.len()
    }

    pub fn find(&self, label: &str) -> Option<u32> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.labels.value(middle).cmp(label) {
                Ordering::Equal => return Some(middle as u32),
                Ordering::Less => low = middle + 1,
                Ordering::Greater => high = middle,
            }
        }
        None
    }

    /// The place of each record's source among `sources`.
    pub fn places(&self, sources: &[String]) -> Vec<Option<u32>> {
        self.keys[0]
            .iter()
            .map(|own| sources.iter().position(|source| Some(source.as_str()) == own).map(|at| at as u32))
            .collect()
    }
}
