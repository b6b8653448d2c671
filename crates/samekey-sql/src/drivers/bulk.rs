//! Rows on their way into a database, as text.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, FieldRef};
use itertools::Itertools;
use samekey_core::rows::{RowSet, Rows, field, positions};
use samekey_core::values::{Formatter, to_text};
use samekey_core::{Error, Result};
use samekey_io::Format;
use samekey_io::parquet::Slice;
use samekey_io::write::{Table, write};
use tempfile::NamedTempFile;

use super::{Answer, Fault};
use crate::Dialect;
use crate::dialect::Column;

/// Values are turned into text a few MB at a time, so that the database is never kept waiting for long.
const PIECE_BYTES: usize = 2 << 20;

/// Rows to add to a table.
#[derive(Clone)]
pub(crate) struct Bulk<'a> {
    /// As SQL spells it.
    pub table: String,
    /// Its columns. Each one's field is read from `rows`.
    pub columns: Vec<Column>,
    pub rows: &'a dyn Rows,
}

impl Bulk<'_> {
    pub fn names(&self, dialect: Dialect) -> String {
        dialect.list(&self.columns.iter().collect_vec())
    }

    /// Fails unless the table took every row.
    pub fn check_taken(&self, taken: u64) -> Answer<()> {
        let given = samekey_core::rows::count(self.rows)?;
        let why =
            || format!("took {taken} of {given} new rows, so nothing was written; look for a trigger that skips rows");
        (taken == given).then_some(()).ok_or_else(|| Fault::Refused(why()))
    }

    /// The rows, a piece at a time, in their own types.
    pub fn pieces(&self) -> Result<impl Iterator<Item = Result<Vec<ArrayRef>>>> {
        let fields = self.columns.iter().map(|column| column.field.clone()).collect_vec();
        Ok(Slice::all(self.rows)?
            .into_iter()
            .flat_map(|slice| slice.pieces(PIECE_BYTES))
            .map(move |piece| piece.read(&fields)))
    }

    /// A temporary Parquet file of the rows as text, under the names of the table's columns.
    pub fn as_parquet(&self) -> Result<NamedTempFile> {
        let mut file = tempfile::Builder::new()
            .prefix("samekey-")
            .suffix(".parquet")
            .tempfile()
            .map_err(Error::io("write in", &std::env::temp_dir()))?;
        let (path, names) = (
            file.path().to_owned(),
            self.columns.iter().map(|column| field(&column.name, DataType::Utf8)).collect_vec(),
        );
        write(
            Table {
                rows: &Texts { bulk: self, names: &names },
                fields: &names,
                decimals: &[],
                sheet: Default::default(),
            },
            Format::Parquet,
            &mut file,
            &path,
        )?;
        Ok(file)
    }

    /// Calls `execute` with statements of at most about `bytes` that insert the rows, for a system whose own bulk
    /// route needs a bucket.
    pub fn insert_values(
        &self,
        dialect: Dialect,
        bytes: usize,
        mut execute: impl FnMut(&str) -> Answer<Option<u64>>,
    ) -> Answer<()> {
        let start = format!("INSERT INTO {} ({}) VALUES ", self.table, self.names(dialect));
        let mut statement = String::new();
        for piece in self.pieces()? {
            let texts: Vec<StringArray> = piece?.iter().map(|column| to_text(column, None)).try_collect()?;
            let mut values = texts.iter().map(|column| column.iter()).collect_vec();
            for _ in 0..values.first().map_or(0, ExactSizeIterator::len) {
                let mut row = values.iter_mut().zip(&self.columns).map(|(texts, column)| {
                    texts.next().flatten().map_or("NULL".to_owned(), |text| dialect.staged_literal(text, column))
                });
                statement += &format!("{}({})", if statement.is_empty() { &start } else { ", " }, row.join(", "));
                if statement.len() > bytes {
                    execute(&std::mem::take(&mut statement))?;
                }
            }
        }
        if statement.is_empty() { Ok(()) } else { execute(&statement).map(drop) }
    }
}

/// Lists as Postgres writes arrays.
pub(super) fn array_literals(column: &ArrayRef) -> Result<ArrayRef> {
    let Some(lists) = column.as_list_opt::<i32>() else { return Ok(column.clone()) };
    let literal = |items: ArrayRef| {
        let (formatter, mut text) = (Formatter::new(&items, None)?, Vec::new());
        let mut item = |row: usize| {
            text.clear();
            (!formatter.is_null(row)).then(|| formatter.write(row, &mut text))?;
            Some(format!("\"{}\"", String::from_utf8_lossy(&text).replace('\\', "\\\\").replace('"', "\\\"")))
        };
        Ok::<_, Error>(format!("{{{}}}", (0..items.len()).map(|row| item(row).unwrap_or("NULL".to_owned())).join(",")))
    };
    Ok(Arc::new(lists.iter().map(|items| items.map(literal).transpose()).collect::<Result<StringArray>>()?))
}

struct Texts<'a> {
    bulk: &'a Bulk<'a>,
    names: &'a [FieldRef],
}

impl Rows for Texts<'_> {
    fn parts(&self) -> usize {
        self.bulk.rows.parts()
    }

    fn size(&self, part: usize) -> u32 {
        self.bulk.rows.size(part)
    }

    fn row_bytes(&self, part: usize) -> usize {
        2 * self.bulk.rows.row_bytes(part)
    }

    fn live(&self, part: usize) -> Result<RowSet> {
        self.bulk.rows.live(part)
    }

    fn read(&self, part: usize, fields: &[FieldRef], rows: &RowSet) -> Result<Vec<ArrayRef>> {
        let own = positions(self.names, fields)
            .into_iter()
            .flatten()
            .map(|at| self.bulk.columns[at].field.clone())
            .collect_vec();
        self.bulk
            .rows
            .read(part, &own, rows)?
            .iter()
            .map(|column| Ok(Arc::new(to_text(column, None)?) as ArrayRef))
            .collect()
    }
}
