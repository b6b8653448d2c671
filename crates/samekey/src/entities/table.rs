//! The folder's tables, read whole and written through the planner.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, FieldRef};
use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::report::{Code, Status};
use samekey_core::rows::{Spool, field, fields_named, join};
use samekey_core::store::Store;
use samekey_core::values::to_text;
use samekey_core::{Error, Result};
use samekey_io::read::{Chunk, Input};

use super::memory::Memory;
use crate::Load;
use crate::stages::{Job, attempt, spooled};
use crate::verbs::Verb;

/// The column that marks a row of ours as a delete. It is not stored.
pub(super) const GONE: &str = "_gone";

pub(super) fn read(table: &dyn Store, fields: &[FieldRef]) -> Result<Vec<ArrayRef>> {
    let rows = table.rows();
    let parts: Vec<_> = (0..rows.parts())
        .into_par_iter()
        .map(|part| rows.read(part, fields, &rows.live(part)?))
        .collect::<Result<_>>()?;
    fields
        .par_iter()
        .enumerate()
        .map(|(at, field)| join(field, &parts.iter().map(|part| part[at].clone()).collect_vec()))
        .collect()
}

/// Nulls stand for a column that the table lacks.
pub(super) fn read_texts(table: &dyn Store, names: &[impl AsRef<str>]) -> Result<Vec<StringArray>> {
    let own = |name: &str| {
        fields_named(table.fields().map_or(&[], |fields| fields), &[name]).pop().unwrap_or(field(name, DataType::Utf8))
    };
    read(table, &names.iter().map(|name| own(name.as_ref())).collect_vec())?
        .iter()
        .map(|column| to_text(column, None))
        .collect()
}

pub(super) fn input(name: &str, columns: Vec<(String, ArrayRef)>, spool: &dyn Spool) -> Result<Input> {
    let (fields, columns): (Vec<_>, Vec<_>) =
        columns.into_iter().map(|(name, values)| (field(&name, values.data_type().clone()), values)).unzip();
    let mut chunks = Chunk::of_parts(Arc::new(spooled(&fields, &columns, spool)?), &fields.clone().into());
    if chunks.is_empty() {
        chunks.push(Chunk::empty(&fields.clone().into(), spool)?);
    }
    let header = Some(fields.iter().map(|field| field.name().clone()).collect());
    Ok(Input { header, chunks, digest: fastrand::u128(..), ..Input::empty(name) })
}

/// Some rows for one of the folder's tables.
pub(super) struct Write<'a> {
    pub path: &'a Path,
    pub table: &'a dyn Store,
    pub key: &'a [String],
    pub rows: Vec<(String, ArrayRef)>,
    /// Rows with only some of the columns, whose others stay.
    pub renumbered: Vec<(String, ArrayRef)>,
    /// The keys to delete. With `None`, the rows are all that there are.
    pub gone: Option<Vec<ArrayRef>>,
}

impl Write<'_> {
    /// Says whether it was committed, or another writer got in first.
    pub fn commit(self, memory: &Memory, spool: &dyn Spool) -> Result<bool> {
        let has_rules = self.table.state().is_some_and(|state| state.resolution.is_some());
        if self.table.row_count() > 0 && !has_rules {
            let reason = "was not made by resolve; give --into another folder".to_owned();
            return Err(Error::UnsupportedTable { table: self.path.display().to_string(), reason });
        }
        // The records have passed these checks, and the rows here follow from them.
        let allow = [Code::PersonalKey, Code::DamagedKey, Code::RenamedColumn, Code::MassDelete, Code::NullKey].into();
        let options = &Load {
            into: self.path.into(),
            key: self.key.to_vec(),
            delete_when: vec![format!("{GONE}=yes").parse()?],
            snapshot: self.gone.is_none() && has_rules,
            allow,
            ..Load::default()
        };
        let mut inputs = vec![input("resolve", self.rows, spool)?];
        if self.renumbered.first().is_some_and(|(_, keys)| !keys.is_empty()) {
            inputs.push(input("resolve", self.renumbered, spool)?);
        }
        inputs.iter_mut().for_each(|input| input.add_constant(GONE, None));
        if let Some(keys) = self.gone.filter(|keys| !keys[0].is_empty()) {
            inputs.push(input("resolve", self.key.iter().cloned().zip(keys).collect(), spool)?);
            inputs.iter_mut().for_each(|input| input.add_constant(GONE, Some("yes")));
        }
        let stored = memory.stored();
        let Some(report) =
            attempt(&Job { resolution: Some(&stored), ..Job::alone(options, Verb::Load, &inputs, spool) }, self.table)?
        else {
            return Ok(false);
        };
        match report.findings.first().filter(|_| report.status != Status::Ok) {
            Some(finding) => Err(Error::damaged(self.path, &finding.message)),
            None => Ok(true),
        }
    }
}

pub(super) fn take(column: &StringArray, rows: &arrow::array::UInt32Array) -> Result<StringArray> {
    Ok(arrow::compute::take(column, rows, None)?.as_string::<i32>().clone())
}

/// A value, or empty text for null.
pub(super) fn text(column: &StringArray, row: usize) -> &str {
    if column.is_valid(row) { column.value(row) } else { "" }
}
