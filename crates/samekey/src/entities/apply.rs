//! Merges a dimension's records by the links, as notices that they are the same.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray, UInt32Array};
use itertools::Itertools;
use samekey_core::report::{Report, counted, listed};
use samekey_core::rows::Spool;
use samekey_core::rules::SOURCE;
use samekey_core::rules::added::{DURABLE_KEY, VALID_TO};
use samekey_core::{Error, Result};

use super::records::{Records, labels};
use super::table::{input, read_texts, take};
use crate::stages::system_time;
use crate::stores::{Access, name_of, open};
use crate::verbs::{Loader, Verb};
use crate::{Load, Resolve};

/// The key of a table that links can be applied to.
pub(super) fn key_of(table: &Path, ours: &[String]) -> Result<Vec<String>> {
    let store = open(table, Access::Read)?;
    let rules = store.state().map(|state| &state.rules).filter(|rules| rules.has_durable_keys());
    let key =
        rules.ok_or_else(|| Error::usage("--apply", "needs a table with --durable or --keep history"))?.full_key();
    let parts = |key: &[String]| key.iter().filter(|name| *name != SOURCE).count();
    if parts(&key) != parts(ours) {
        return Err(Error::usage(
            "--apply",
            format!("needs a table with the records' key, and this one's is {}", listed(&key)),
        ));
    }
    Ok(key)
}

pub(super) fn apply(
    table: &Path,
    records: &Records,
    ids: &[i64],
    options: &Resolve,
    spool: &dyn Spool,
) -> Result<Report> {
    let (key, store) = (key_of(table, &records.key_names)?, open(table, Access::Read)?);
    let (keys, own) = (read_texts(&*store, &key)?, read_texts(&*store, &[DURABLE_KEY, VALID_TO])?);
    drop(store);
    let source = (key[0] != SOURCE).then(|| {
        let only = records.keys[0].iter().flatten().dedup().exactly_one().ok();
        StringArray::new_repeated(only.map_or_else(|| name_of(table), str::to_owned), own[0].len())
    });
    let labels = labels(&source.into_iter().chain(keys.iter().cloned()).collect_vec());
    let found = (0..labels.len()).filter(|&row| own[1].is_null(row));
    let found = found
        .filter_map(|row| {
            Some((ids[records.find(labels.value(row))? as usize], own[0].value(row).parse::<i64>().ok()?, row as u32))
        })
        .sorted()
        .collect_vec();
    if found.is_empty() && !labels.is_empty() {
        let problem = "has none of the records; its sources, or else its own name, must be those of the links";
        return Err(Error::usage("--apply", problem));
    }
    let (mut old, mut new) = (Vec::new(), Vec::new());
    for entity in found.chunk_by(|a, b| a.0 == b.0) {
        for other in entity.iter().dedup_by(|a, b| a.1 == b.1).skip(1) {
            old.push(other.2);
            new.push(entity[0].2);
        }
    }
    let mut columns = vec![("kind".to_owned(), Arc::new(StringArray::new_repeated("same", old.len())) as ArrayRef)];
    for (side, rows) in [("old", UInt32Array::from(old)), ("new", UInt32Array::from(new))] {
        for (name, part) in key.iter().zip(&keys) {
            columns.push((
                format!("{side}_{}", if name == SOURCE { "source" } else { name }),
                Arc::new(take(part, &rows)?),
            ));
        }
    }
    let load = &Load {
        into: table.into(),
        at: options.at.or_else(|| Some(system_time())),
        dry_run: options.dry_run,
        ..Load::default()
    };
    let loader = Loader::new(load, Verb::Rekey, spool);
    let mut report = loader.load(&mut vec![input("resolve", columns, spool)?], loader.open(0)?)?;
    let parted = found
        .iter()
        .map(|found| (found.1, found.0))
        .sorted()
        .dedup()
        .dedup_by_with_count(|a, b| a.0 == b.0)
        .filter(|(count, _)| *count > 1)
        .count();
    report.notes.extend((parted > 0).then(|| {
        format!(
            "{} of {} cover records that the links now keep apart; a merge is taken back only by undo",
            counted(parted as u64, "durable key"),
            name_of(table)
        )
    }));
    Ok(report)
}
