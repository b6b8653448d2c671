//! One Parquet file.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder, new_empty_array};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use arrow::error::ArrowError;
use itertools::Itertools;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_schema};
use parquet::basic::{Compression, ConvertedType, Encoding, LogicalType, Type as Physical};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy};
use samekey_core::rows::{RowSet, join_runs};
use samekey_core::values::zoned;
use samekey_core::{Error, Result};

use super::source::{Opened, Source};
use crate::read::{guarded, uuid};

/// A Parquet file whose footer has been read.
#[derive(Clone)]
pub struct ParquetFile(Arc<Inner>);

struct Inner {
    name: String,
    source: Source,
    metadata: ArrowReaderMetadata,
    /// The columns as they are given out.
    fields: Fields,
    /// The row that each row group starts at, and then the row count.
    starts: Vec<u64>,
    /// The first leaf of each column.
    leaves: Vec<usize>,
}

/// One column of one row group, as its file encodes it.
#[derive(Clone)]
pub struct ColumnChunk {
    file: ParquetFile,
    group: usize,
    leaf: usize,
}

/// What [`samekey_core::rows::Rows::encoded`] gives for a column: runs of the part's rows, each with its chunk.
pub struct Encoded(pub Vec<(Range<u32>, ColumnChunk)>);

impl ParquetFile {
    /// Opens the file at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(&path.display().to_string(), File::open(path).map_err(Error::io("read", path))?, Some(path))
    }

    pub(crate) fn new(name: &str, file: File, path: Option<&Path>) -> Result<Self> {
        let (source, opened) = Source::new(file, path).map_err(Error::io("read", Path::new(name)))?;
        let metadata = guarded(name, || footer(&opened))?;
        let mut starts = vec![0u64];
        for group in metadata.metadata().row_groups() {
            let rows = u32::try_from(group.num_rows());
            starts.push(starts[starts.len() - 1] + u64::from(guarded(name, || rows)?));
        }
        let schema = metadata.parquet_schema();
        let mut leaves = vec![0; metadata.schema().fields().len()];
        for leaf in (0..schema.num_columns()).rev() {
            leaves.get_mut(schema.get_column_root_idx(leaf)).into_iter().for_each(|first| *first = leaf);
        }
        let as_given = |(field, &leaf): (&FieldRef, &usize)| match field.data_type() {
            DataType::FixedSizeBinary(16) if schema.column(leaf).logical_type_ref() == Some(&LogicalType::Uuid) => {
                samekey_core::rows::field(field.name(), DataType::Utf8)
            }
            _ => field.clone(),
        };
        let fields = metadata.schema().fields().iter().zip(&leaves).map(as_given).collect();
        Ok(Self(Arc::new(Inner { name: name.to_owned(), source, metadata, fields, starts, leaves })))
    }

    /// Its columns.
    pub fn fields(&self) -> &Fields {
        &self.0.fields
    }

    /// Its length.
    pub fn rows(&self) -> u64 {
        self.0.starts[self.0.starts.len() - 1]
    }

    /// Each row group's rows.
    pub fn groups(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.starts.windows(2).map(|ends| ends[0]..ends[1])
    }

    /// About how many bytes a row takes in memory.
    pub fn row_bytes(&self) -> usize {
        let chunks = self.0.metadata.metadata().row_groups().iter().flat_map(|group| group.columns());
        let bytes = chunks.map(|chunk| {
            let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(0).max(chunk.uncompressed_size());
            text.max(chunk.num_values().saturating_mul(8)).max(0).unsigned_abs()
        });
        (bytes.fold(0, u64::saturating_add) / self.rows().max(1)).min(u32::MAX.into()) as usize
    }

    /// The columns at the given positions, for `rows` counted from `first`. Only the pages with those rows are read.
    pub fn read(&self, columns: &[usize], first: u64, rows: &RowSet) -> Result<Vec<ArrayRef>> {
        let Some((low, high)) = rows.min().zip(rows.max()).filter(|_| !columns.is_empty()) else {
            return Ok(columns.iter().map(|&at| new_empty_array(self.fields()[at].data_type())).collect());
        };
        let Inner { name, source, metadata, starts, .. } = &*self.0;
        let group_of = |row: u32| starts.partition_point(|&start| start <= first + u64::from(row)) - 1;
        let groups = group_of(low)..group_of(high) + 1;
        let Some(end) = starts.get(groups.end) else {
            return guarded(name, || Err("it has fewer rows than its table says"));
        };
        let total = (end - starts[groups.start]) as usize;
        let shift = |row: u32| (first + u64::from(row) - starts[groups.start]) as usize;
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(source.open()?, metadata.clone())
            .with_projection(ProjectionMask::roots(metadata.parquet_schema(), columns.iter().copied()))
            .with_row_groups(groups.clone().collect())
            .with_batch_size(rows.len() as usize);
        if rows.len() as usize != total {
            builder = builder.with_row_selection(selection(rows, shift, total));
        }
        let runs = guarded(name, || -> Result<Vec<_>, ArrowError> {
            let runs: Vec<_> = builder.build()?.try_collect()?;
            let is_whole = runs.iter().map(|run| run.num_rows() as u64).sum::<u64>() == rows.len();
            is_whole.then_some(runs).ok_or_else(|| ArrowError::ParquetError("rows are missing".to_owned()))
        })?;
        let read = columns.iter().copied().sorted_unstable().dedup().collect_vec();
        let fields = read.iter().map(|&at| self.fields()[at].clone()).collect_vec();
        let joined = join_runs(&fields, &runs.into_iter().map(|run| run.into_parts().1).collect_vec())?;
        let column = |at: &usize| match &joined[read.partition_point(|before| before < at)] {
            column if *self.fields()[*at].data_type() == DataType::Utf8 => uuid::as_text(column),
            column => column.clone(),
        };
        Ok(columns.iter().map(column).collect())
    }

    /// A column's chunks that lie within `rows`, if it has the type of `wanted` in a form that all readers know.
    pub fn encoded(&self, column: usize, wanted: &Field, rows: Range<u64>) -> Option<Encoded> {
        let (field, leaf) = (&self.fields()[column], self.0.leaves[column]);
        if field.name() != wanted.name() || field.data_type() != wanted.data_type() || field.data_type().is_nested() {
            return None;
        }
        let starts = &self.0.starts;
        let inside =
            starts.partition_point(|&start| start < rows.start)..starts.partition_point(|&start| start <= rows.end) - 1;
        let chunks = inside.map(|group| {
            let span = (starts[group] - rows.start) as u32..(starts[group + 1] - rows.start) as u32;
            (span, ColumnChunk { file: self.clone(), group, leaf })
        });
        Some(Encoded(chunks.filter(|(span, chunk)| !span.is_empty() && chunk.is_portable(field.data_type())).collect()))
    }
}

/// The footer, with the file's own types. The Arrow types that a writer left as hints mostly say nothing of the values.
fn footer(file: &Opened) -> Result<ArrowReaderMetadata, ParquetError> {
    let options =
        ArrowReaderOptions::new().with_skip_arrow_metadata(true).with_offset_index_policy(PageIndexPolicy::Optional);
    let metadata = ArrowReaderMetadata::load(file, options.clone())?;
    let is_int96 =
        metadata.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == Physical::INT96).collect_vec();
    // A duration is a bare integer to Parquet, and only the hints have its unit.
    let about = metadata.metadata().file_metadata();
    let hints =
        about.key_value_metadata().and_then(|pairs| parquet_to_arrow_schema(about.schema_descr(), Some(pairs)).ok());
    let mut leaves = is_int96.into_iter();
    let retyped = metadata.schema().fields().iter().enumerate().map(|(at, field)| {
        let (field, hint) =
            (with_instants(field, &mut leaves), hints.as_ref().and_then(|hints| hints.fields().get(at)));
        match hint.map(|hint| hint.data_type()) {
            Some(duration @ DataType::Duration(_)) => field.with_data_type(duration.clone()),
            _ => field,
        }
    });
    let schema = Arc::new(Schema::new(retyped.collect_vec()));
    if schema.fields() == metadata.schema().fields() {
        return Ok(metadata);
    }
    ArrowReaderMetadata::try_new(metadata.metadata().clone(), options.with_schema(schema))
}

/// Spark's old timestamps are instants, and as nanoseconds they would wrap outside 1677 to 2262.
fn with_instants(field: &Field, is_int96: &mut impl Iterator<Item = bool>) -> Field {
    field.clone().with_data_type(match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| with_instants(field, is_int96)).collect())
        }
        DataType::List(item) => DataType::List(with_instants(item, is_int96).into()),
        DataType::Map(entries, sorted) => DataType::Map(with_instants(entries, is_int96).into(), *sorted),
        _ if is_int96.next() == Some(true) => zoned(),
        other => other.clone(),
    })
}

fn selection(rows: &RowSet, shift: impl Fn(u32) -> usize, total: usize) -> RowSelection {
    let (mut iter, mut runs) = (rows.iter(), Vec::new());
    while let Some(run) = iter.next_range() {
        runs.push(shift(*run.start())..shift(*run.end()) + 1);
    }
    if runs.len() * 32 < total {
        return RowSelection::from_consecutive_ranges(runs.into_iter(), total);
    }
    let mut mask = BooleanBufferBuilder::new(total);
    for run in runs {
        mask.append_n(run.start - mask.len(), false);
        mask.append_n(run.len(), true);
    }
    mask.append_n(total - mask.len(), false);
    RowSelection::from_boolean_buffer(mask.finish())
}

impl ColumnChunk {
    pub(super) fn metadata(&self) -> &ColumnChunkMetaData {
        self.file.0.metadata.metadata().row_group(self.group).column(self.leaf)
    }

    fn is_portable(&self, data_type: &DataType) -> bool {
        let (chunk, leaf) = (self.metadata(), self.metadata().column_descr());
        let has_statistics =
            chunk.statistics().is_some_and(|known| known.null_count_opt().is_some() && !known.is_min_max_deprecated());
        let is_rare = |encoding| {
            use Encoding::*;
            !matches!(encoding, PLAIN | PLAIN_DICTIONARY | RLE | RLE_DICTIONARY | DELTA_BINARY_PACKED)
                && encoding.to_string() != "BIT_PACKED"
        };
        let is_usual_form = match data_type {
            DataType::Timestamp(unit, _) => *unit == TimeUnit::Microsecond && leaf.physical_type() == Physical::INT64,
            DataType::Utf8 => leaf.converted_type() == ConvertedType::UTF8,
            DataType::Binary => leaf.converted_type() == ConvertedType::NONE && leaf.logical_type_ref().is_none(),
            DataType::Decimal128(..) => leaf.physical_type() != Physical::BYTE_ARRAY,
            _ => true,
        };
        matches!(chunk.compression(), Compression::SNAPPY | Compression::ZSTD(_) | Compression::GZIP(_))
            && is_usual_form
            && !chunk.encodings().any(is_rare)
            && (has_statistics || data_type.is_floating())
            && chunk.file_path().is_none()
            && !leaf.self_type().get_basic_info().has_id()
    }

    /// What a writer needs to append the chunk.
    pub(super) fn splice(&self) -> Result<(Opened, ColumnCloseResult)> {
        let file = self.file.0.metadata.metadata();
        let mut metadata = self.metadata().clone();
        if matches!(metadata.column_type(), Physical::FLOAT | Physical::DOUBLE) {
            metadata = guarded(&self.file.0.name, || metadata.into_builder().clear_statistics().build())?;
        }
        let close = ColumnCloseResult {
            bytes_written: metadata.compressed_size().unsigned_abs(),
            rows_written: file.row_group(self.group).num_rows().unsigned_abs(),
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: file.page_index_for_row_group(self.group).offset_index(self.leaf).cloned(),
        };
        Ok((self.file.0.source.open()?, close))
    }

    pub(super) fn is_ours(&self) -> bool {
        self.file.0.metadata.metadata().file_metadata().created_by().is_some_and(|name| name.starts_with(super::WRITER))
    }

    pub(super) fn has_page_index(&self) -> bool {
        self.file.0.metadata.metadata().page_index_for_row_group(self.group).offset_index(self.leaf).is_some()
    }
}
