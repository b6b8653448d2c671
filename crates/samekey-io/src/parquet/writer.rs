//! Writes rows as Parquet. A column chunk that is kept whole is copied as bytes; the rest are encoded on all cores.

use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use itertools::Itertools;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type, TypePtr};
use rayon::prelude::*;
use samekey_core::rows::{PART_BYTES, PART_ROWS, RowSet, Rows};
use samekey_core::values::storable;
use samekey_core::{Error, Result};

use super::bounds::text_statistics;
use super::footer::Finishing;
use super::{ColumnChunk, Encoded, WRITER};

/// Fetching one row decodes a page of each column, so pages are small.
const PAGE_ROWS: usize = 1 << 13;

/// Some rows of one part.
#[derive(Clone)]
pub struct Slice<'a> {
    /// What they are part of.
    pub of: &'a dyn Rows,
    /// The part.
    pub part: usize,
    /// The rows.
    pub rows: RowSet,
}

impl<'a> Slice<'a> {
    /// The live rows of each part that has any.
    pub fn all(of: &'a dyn Rows) -> Result<Vec<Self>> {
        let slices = (0..of.parts()).map(|part| Ok(Self { of, part, rows: of.live(part)? }));
        slices.filter_ok(|slice| !slice.rows.is_empty()).collect()
    }

    /// About its size in memory.
    pub fn bytes(&self) -> usize {
        self.rows.len() as usize * self.of.row_bytes(self.part)
    }

    /// Reads it.
    pub fn read(&self, fields: &[FieldRef]) -> Result<Vec<ArrayRef>> {
        self.of.read(self.part, fields, &self.rows)
    }

    /// Those of its rows that are in `span`.
    #[must_use]
    pub fn within(&self, span: Range<u32>) -> Self {
        let mut rows = RowSet::new();
        rows.insert_range(span);
        Self { rows: rows & &self.rows, ..*self }
    }

    /// Consecutive pieces of it, each of at most about `bytes` and [`PART_ROWS`].
    pub fn pieces(&self, bytes: usize) -> impl Iterator<Item = Self> + use<'a> {
        let count = self.bytes().div_ceil(bytes).max((self.rows.len() as usize).div_ceil(PART_ROWS)).max(1);
        let (first, end) = (self.rows.min().unwrap_or(0), self.rows.max().map_or(0, |last| last + 1));
        let (step, whole) = ((end - first).div_ceil(count as u32).max(1), self.clone());
        (first..end)
            .step_by(step as usize)
            .map(move |start| whole.within(start..start + step))
            .filter(|piece| !piece.rows.is_empty())
    }
}

/// A row group to write, with a chunk for each column that need not be encoded.
#[derive(Default)]
struct Group<'a> {
    slices: Vec<Slice<'a>>,
    copies: Vec<Option<ColumnChunk>>,
}

/// Writes files that have the same columns.
pub struct Encoder {
    fields: Fields,
    /// Our own Parquet type for each column.
    types: Vec<TypePtr>,
    /// The columns in which single rows will be looked up.
    looked_up: Vec<bool>,
}

fn failed(path: &Path) -> impl Fn(ParquetError) -> Error {
    move |error| match error {
        ParquetError::External(cause) if cause.is::<std::io::Error>() => {
            Error::io("write", path)(cause.downcast().map_or_else(std::io::Error::other, |cause| *cause))
        }
        other => Error::Arrow(other.into()),
    }
}

fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_created_by(format!("{WRITER} version {}", env!("CARGO_PKG_VERSION")))
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .set_write_batch_size(PAGE_ROWS / 2)
        .set_data_page_size_limit(1 << 18)
        .set_dictionary_page_size_limit(1 << 17)
}

fn root(columns: Vec<TypePtr>) -> Result<TypePtr, ParquetError> {
    Ok(Arc::new(Type::group_type_builder("schema").with_fields(columns).build()?))
}

impl Encoder {
    /// For files with these columns. Those that are `looked_up` always get small pages, so they are not copied
    /// from other writers' files.
    pub fn new(fields: &[FieldRef], looked_up: &[FieldRef]) -> Result<Self> {
        let looked_up = fields.iter().map(|field| looked_up.contains(field)).collect();
        let nullable = |field: &FieldRef| samekey_core::rows::field(field.name(), field.data_type().clone());
        let fields: Fields = fields.iter().map(nullable).collect();
        let schema =
            ArrowSchemaConverter::new().convert(&Schema::new(fields.clone())).map_err(failed(Path::new("")))?;
        Ok(Self { fields, looked_up, types: schema.root_schema().get_fields().to_vec() })
    }

    /// Writes one file of `slices`, in order, and returns its footer. `path` is for messages.
    pub fn write(&self, slices: &[Slice<'_>], out: impl Write + Send, path: &Path) -> Result<ParquetMetaData> {
        let mut groups = self.groups(slices)?;
        let types = (0..self.fields.len()).map(|column| self.settle_type(column, &mut groups)).collect();
        // Some readers refuse a file in which only some chunks have a page index.
        let is_indexed = groups.iter().flat_map(|group| group.copies.iter().flatten()).all(ColumnChunk::has_page_index);
        let failed = failed(path);
        let out = Finishing::new(BufWriter::with_capacity(1 << 18, out));
        let mut file = SerializedFileWriter::new(out, root(types).map_err(&failed)?, properties().build().into())
            .map_err(&failed)?;
        // One long column may be most of a group's work, so a few groups are encoded at once.
        let encode_all = |groups: &[Group<'_>]| groups.par_iter().map(|group| self.encode(group)).collect::<Vec<_>>();
        for (group, encoded) in groups.iter().zip(groups.chunks(2 * rayon::current_num_threads()).flat_map(encode_all))
        {
            let mut encoded = encoded?.into_iter();
            let mut writer = file.next_row_group().map_err(&failed)?;
            for column in 0..self.fields.len() {
                if let Some(Some(copy)) = group.copies.get(column) {
                    let (source, mut close) = copy.splice()?;
                    close.offset_index.take_if(|_| !is_indexed);
                    writer.append_column(&source, close).map_err(&failed)?;
                    continue;
                }
                for mut leaf in encoded.next().unwrap_or_default() {
                    leaf.close_mut().offset_index.take_if(|_| !is_indexed);
                    leaf.append_to_row_group(&mut writer).map_err(&failed)?;
                }
            }
            writer.close().map_err(&failed)?;
        }
        file.inner_mut().hold_footer();
        let footer = file.finish().map_err(&failed)?;
        file.inner_mut()
            .finish(footer.file_metadata().schema_descr().num_columns())
            .map_err(Error::io("write", path))?;
        Ok(footer)
    }

    fn groups<'a>(&self, slices: &[Slice<'a>]) -> Result<Vec<Group<'a>>> {
        let mut groups: Vec<Group<'a>> = Vec::new();
        let encode = |groups: &mut Vec<Group<'a>>, slice: Slice<'a>| {
            for piece in slice.pieces(PART_BYTES) {
                let has_room = |group: &&mut Group<'_>| {
                    let held = group.slices.iter().chain([&piece]);
                    let (rows, bytes) =
                        held.fold((0, 0), |sum, slice| (sum.0 + slice.rows.len(), sum.1 + slice.bytes()));
                    group.copies.is_empty() && rows as usize <= PART_ROWS * 3 / 2 && bytes <= 2 * PART_BYTES
                };
                match groups.last_mut().filter(has_room) {
                    Some(group) => group.slices.push(piece),
                    None => groups.push(Group { slices: vec![piece], copies: Vec::new() }),
                }
            }
        };
        for slice in slices {
            let mut next = 0;
            for (span, copies) in self.copies(slice)? {
                encode(&mut groups, slice.within(next..span.start));
                next = span.end;
                groups.push(Group { slices: vec![slice.within(span)], copies });
            }
            encode(&mut groups, slice.within(next..slice.of.size(slice.part)));
        }
        Ok(groups)
    }

    /// The row groups that a slice keeps whole and that are large enough to stay as they are, with their chunks.
    #[allow(clippy::type_complexity)]
    fn copies(&self, slice: &Slice<'_>) -> Result<Vec<(Range<u32>, Vec<Option<ColumnChunk>>)>> {
        let is_large = |rows: usize| rows >= PART_ROWS / 8 || rows * slice.of.row_bytes(slice.part) >= PART_BYTES / 8;
        let mut found = std::collections::BTreeMap::new();
        for (column, field) in self.fields.iter().enumerate().filter(|_| is_large(slice.rows.len() as usize)) {
            let encoded = slice.of.encoded(slice.part, field)?.and_then(|any| any.downcast::<Encoded>().ok());
            for (span, chunk) in encoded.map(|encoded| encoded.0).unwrap_or_default() {
                if is_large(span.len())
                    && slice.rows.contains_range(span.clone())
                    && (chunk.is_ours() || !self.looked_up[column])
                {
                    found.entry(span.start).or_insert_with(|| (span, vec![None; self.fields.len()])).1[column] =
                        Some(chunk);
                }
            }
        }
        Ok(found.into_values().collect())
    }

    /// A column has one Parquet type in a file: that of its chunks if all are copied and agree, and else ours.
    fn settle_type(&self, column: usize, groups: &mut [Group<'_>]) -> TypePtr {
        let type_of = |chunk: &ColumnChunk| chunk.metadata().column_descr().self_type_ptr();
        let theirs = groups.iter().map(|group| group.copies.get(column)?.as_ref().map(type_of)).all_equal_value();
        let settled = theirs.ok().flatten().unwrap_or_else(|| self.types[column].clone());
        for copy in groups.iter_mut().filter_map(|group| group.copies.get_mut(column)) {
            copy.take_if(|chunk| type_of(chunk) != settled);
        }
        settled
    }

    /// The leaves of each column that is not copied.
    fn encode(&self, group: &Group<'_>) -> Result<Vec<Vec<ArrowColumnChunk>>> {
        let columns = (0..self.fields.len()).filter(|&at| !matches!(group.copies.get(at), Some(Some(_)))).collect_vec();
        let is_small = group.slices.iter().map(Slice::bytes).sum::<usize>() < 1 << 18;
        let at_a_time = if is_small { columns.len() } else { columns.len() / 32 } + 1;
        let encoded = columns.par_chunks(at_a_time).map(|columns| {
            let plain = |field: &FieldRef| samekey_core::rows::field(field.name(), storable(field.data_type()));
            let fields = columns.iter().map(|&at| plain(&self.fields[at])).collect_vec();
            let runs: Vec<_> = group.slices.iter().map(|slice| slice.read(&fields)).try_collect()?;
            let encode = |(at, &column)| {
                self.encode_column(column, &runs.iter().map(|run: &Vec<ArrayRef>| &run[at]).collect_vec())
            };
            columns.iter().enumerate().map(encode).collect::<Result<Vec<_>, _>>().map_err(failed(Path::new("")))
        });
        Ok(encoded.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn encode_column(&self, column: usize, runs: &[&ArrayRef]) -> Result<Vec<ArrowColumnChunk>, ParquetError> {
        let field = &self.fields[column];
        let properties = Arc::new(suited(field, runs.iter().max_by_key(|run| run.len()).copied()).build());
        let alone = SerializedFileWriter::new(std::io::sink(), root(vec![self.types[column].clone()])?, properties)?;
        let factory = ArrowRowGroupWriterFactory::try_new(&alone, Arc::new(Schema::new([field.clone()])))?;
        let mut writers = factory.create_column_writers(0)?;
        for run in runs {
            writers
                .iter_mut()
                .zip(compute_leaves(field, &cast(run, field.data_type())?)?)
                .try_for_each(|(writer, leaf)| writer.write(&leaf))?;
        }
        let mut leaves: Vec<_> = writers.into_iter().map(|writer| writer.close()).try_collect()?;
        if let (DataType::Utf8, [leaf]) = (field.data_type(), leaves.as_mut_slice()) {
            let metadata = &mut leaf.close_mut().metadata;
            *metadata = metadata.clone().into_builder().set_statistics(text_statistics(runs)).build()?;
        }
        Ok(leaves)
    }
}

/// The settings that suit a column's type and values.
fn suited(field: &FieldRef, sample: Option<&ArrayRef>) -> WriterPropertiesBuilder {
    match field.data_type() {
        // Parquet's bounds leave out NaN, so a reader that trusts them would skip rows that its filter matches.
        DataType::Float32 | DataType::Float64 | DataType::List(_) | DataType::Struct(_) | DataType::Map(..) => {
            properties().set_statistics_enabled(EnabledStatistics::None)
        }
        // Packed differences are as small as a dictionary, far cheaper to write, and need no second page to read.
        DataType::Int32
        | DataType::Int64
        | DataType::Date32
        | DataType::Timestamp(..)
        | DataType::Decimal128(2..=18, _) => {
            properties().set_dictionary_enabled(false).set_encoding(Encoding::DELTA_BINARY_PACKED)
        }
        DataType::Utf8 => properties()
            .set_dictionary_enabled(sample.is_some_and(repeats))
            .set_statistics_enabled(EnabledStatistics::None),
        _ => properties(),
    }
}

/// Whether the first texts of a column repeat enough for a dictionary to pay.
fn repeats(column: &ArrayRef) -> bool {
    use arrow::array::AsArray;
    let sample = column.as_string::<i32>().iter().step_by(column.len() / 512 + 1).flatten().collect_vec();
    sample.iter().collect::<foldhash::HashSet<_>>().len() * 10 < sample.len() * 9
}
