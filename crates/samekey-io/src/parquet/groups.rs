//! A Parquet file as rows, with a part for each row group.

use std::any::Any;
use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, FieldRef};
use itertools::Itertools;
use samekey_core::Result;
use samekey_core::rows::{MAX_PART_ROWS, PART_BYTES, PART_ROWS, RowSet, Rows, read_by_name};

use super::ParquetFile;

/// A Parquet file in parts. Small row groups share a part, and a very large one is split.
pub struct RowGroups {
    file: ParquetFile,
    parts: Vec<Range<u64>>,
    row_bytes: usize,
}

impl RowGroups {
    /// Reads no rows.
    pub fn new(file: ParquetFile) -> Self {
        let row_bytes = file.row_bytes().max(1);
        let usual = (PART_BYTES / row_bytes).clamp(1, PART_ROWS) as u64;
        let most = (4 * PART_BYTES / row_bytes).clamp(1, MAX_PART_ROWS) as u64;
        let split = file.groups().flat_map(|group| {
            let step = if group.end - group.start > most { 2 * usual } else { most };
            group.clone().step_by(step as usize).map(move |start| start..group.end.min(start + step))
        });
        let parts =
            split.coalesce(|a, b| if b.end - a.start <= usual { Ok(a.start..b.end) } else { Err((a, b)) }).collect();
        Self { file, parts, row_bytes }
    }
}

impl ParquetFile {
    /// As [`Rows::read`], for `rows` counted from `first`.
    pub fn read_fields(&self, fields: &[FieldRef], first: u64, rows: &RowSet) -> Result<Vec<ArrayRef>> {
        read_by_name(self.fields(), fields, rows.len() as usize, |columns| self.read(&columns, first, rows))
    }

    /// As [`Rows::encoded`], for the part that is `rows`.
    pub fn encoded_field(&self, field: &Field, rows: Range<u64>) -> Option<Box<dyn Any + Send + Sync>> {
        Some(Box::new(self.encoded(self.fields().find(field.name())?.0, field, rows)?))
    }
}

impl Rows for RowGroups {
    fn parts(&self) -> usize {
        self.parts.len()
    }

    fn size(&self, part: usize) -> u32 {
        (self.parts[part].end - self.parts[part].start) as u32
    }

    fn row_bytes(&self, _part: usize) -> usize {
        self.row_bytes
    }

    fn read(&self, part: usize, fields: &[FieldRef], rows: &RowSet) -> Result<Vec<ArrayRef>> {
        self.file.read_fields(fields, self.parts[part].start, rows)
    }

    fn encoded(&self, part: usize, field: &Field) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        Ok(self.file.encoded_field(field, self.parts[part].clone()))
    }
}
