//! One row for each entity, with the record that each value came from.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, UInt32Array};
use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::resolve::{Choice, Standing};
use samekey_core::rules::added::DURABLE_KEY;
use samekey_core::{Result, names};

use super::memory::Memory;
use super::records::Records;
use super::table::take;

/// The rows of the entities that are `wanted`.
pub(super) fn rows(
    records: &Records,
    ids: &[i64],
    wanted: impl Fn(i64) -> bool,
    memory: &Memory,
) -> Result<Vec<(String, ArrayRef)>> {
    let mut members = (0..ids.len() as u32).filter(|&record| wanted(ids[record as usize])).collect_vec();
    members.par_sort_by_key(|&record| ids[record as usize]);
    let entities = members.chunk_by(|&a, &b| ids[a as usize] == ids[b as usize]).collect_vec();
    let versions =
        records.version.iter().flat_map(|&at| &records.columns[at].1).map(|version| version?.parse().ok()).collect();
    let standing = Standing {
        versions,
        ranks: records.places(&memory.priority).into_iter().map(|rank| rank.unwrap_or(u32::MAX)).collect(),
    };
    let usual = memory
        .prefer
        .iter()
        .find(|preference| preference.columns.is_empty())
        .map_or(Choice::default(), |usual| usual.choice);
    let is_among = |names: &[String], name: &str| names.iter().any(|own| names::same(own, name));
    let of_column = |(name, values): &(String, _)| {
        let (together, choice) = match memory.prefer.iter().find(|preference| is_among(&preference.columns, name)) {
            Some(group) => (
                records
                    .columns
                    .iter()
                    .filter(|(name, _)| is_among(&group.columns, name))
                    .map(|(_, values)| values)
                    .collect(),
                group.choice,
            ),
            None => (vec![values], usual),
        };
        let chosen: UInt32Array = entities.iter().map(|records| standing.choose(records, &together, choice)).collect();
        Ok([
            (name.clone(), Arc::new(take(values, &chosen)?) as ArrayRef),
            (format!("_from_{name}"), Arc::new(take(&records.labels, &chosen)?)),
        ])
    };
    let columns: Vec<_> = records.columns.par_iter().with_max_len(1).map(of_column).collect::<Result<_>>()?;
    let (values, origins): (Vec<_>, Vec<_>) = columns.into_iter().map(Into::into).unzip();
    let numbers = |number: &dyn Fn(&[u32]) -> i64| {
        Arc::new(Int64Array::from_iter_values(entities.iter().map(|records| number(records)))) as ArrayRef
    };
    let (own, sizes) = (numbers(&|records| ids[records[0] as usize]), numbers(&|records| records.len() as i64));
    Ok([vec![(DURABLE_KEY.to_owned(), own)], values, vec![("_records".to_owned(), sizes)], origins].concat())
}
