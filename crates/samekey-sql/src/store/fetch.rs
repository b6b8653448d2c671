//! Rows that come from the database when they are first looked at, and wait in scratch space.

use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, FieldRef};
use arrow::ipc::CompressionType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::Itertools;
use samekey_core::rows::{PART_BYTES, PART_ROWS, RowSet, Rows, Spool, Spooled, all, batch, join_runs};
use samekey_core::store::Remembered;
use samekey_core::values::{Mode, Spelling, convert, pack, parse_hex, spans, type_name};
use samekey_core::{Error, Result};
use samekey_io::Scratch;
use samekey_io::parquet::Slice;

use crate::dialect::Column;
use crate::{Database, Dialect};

/// Of this, fetched rows may hold two fifths. The rest of a large table waits on disk.
const MEMORY: usize = 160 << 20;

/// If they cannot be fetched, they are one empty part, which fails as soon as it is read.
pub(super) struct Lazy {
    fetch: Box<dyn Fn() -> Result<Spooled> + Send + Sync>,
    fetched: OnceLock<Result<Spooled>>,
}

impl Lazy {
    pub fn new(fetch: impl Fn() -> Result<Spooled> + Send + Sync + 'static) -> Self {
        Self { fetch: Box::new(fetch), fetched: OnceLock::new() }
    }

    fn get(&self) -> Result<&Spooled> {
        self.fetched.get_or_init(&self.fetch).as_ref().map_err(|error| match error {
            Error::Contended { table, attempts } => Error::Contended { table: table.clone(), attempts: *attempts },
            Error::Database { place, cause } => Error::Database { place: place.clone(), cause: cause.clone() },
            other => Error::unreadable("a database's table", None, other),
        })
    }
}

impl Rows for Lazy {
    fn parts(&self) -> usize {
        self.get().map_or(1, Rows::parts)
    }

    fn size(&self, part: usize) -> u32 {
        self.get().map_or(0, |rows| rows.size(part))
    }

    fn row_bytes(&self, part: usize) -> usize {
        self.get().map_or(1, |rows| rows.row_bytes(part))
    }

    fn live(&self, part: usize) -> Result<RowSet> {
        Ok(all(self.get()?.size(part)))
    }

    fn read(&self, part: usize, fields: &[FieldRef], rows: &RowSet) -> Result<Vec<ArrayRef>> {
        self.get()?.read(part, fields, rows)
    }
}

/// What a driver gave for a column, in the column's type; or `None` if a value does not fit.
fn decoded(dialect: Dialect, column: &Column, given: &ArrayRef) -> Result<Option<ArrayRef>> {
    let (to, strict) = (column.field.data_type(), CastOptions { safe: false, ..CastOptions::default() });
    let values = match (given.data_type(), to) {
        (DataType::Utf8, DataType::Timestamp(_, Some(_))) if dialect == Dialect::Databricks => {
            cast(&cast(given, &DataType::Int64)?, to).ok()
        }
        // In a file an empty cell is null, and here it is no bytes.
        (DataType::Utf8, DataType::Binary) => {
            let bytes = given.as_string::<i32>().iter().map(|text| parse_hex(text?));
            Some(Arc::new(bytes.collect::<BinaryArray>()) as ArrayRef)
        }
        // Systems spell these in many ways, and the database has already rounded the number.
        (DataType::Utf8 | DataType::Float64, DataType::Boolean | DataType::Float32 | DataType::Float64) => {
            cast_with_options(given, to, &strict).ok()
        }
        (DataType::Utf8, _) if to.is_numeric() || *to == DataType::Date32 => {
            let texts = given.as_string::<i32>();
            let packed = pack(texts.value_data(), spans(texts));
            Some(convert(packed.as_ref().unwrap_or(given), to, Mode::Value)?.values)
        }
        _ => Some(convert(given, to, Mode::Value)?.values),
    };
    Ok(values
        .filter(|values| values.null_count() == given.logical_null_count())
        .map(|values| Spelling::apply(&column.field, &values)))
}

/// The `columns` of the table `t` in `from`, and then its row handle if that has a field.
pub(super) fn scan(database: &Database, columns: &[Column], from: &str, handle: Option<&FieldRef>) -> Result<Spooled> {
    scan_into(database, columns, from, handle, &Scratch::new(MEMORY))
}

pub(crate) fn scan_into(
    database: &Database,
    columns: &[Column],
    from: &str,
    handle: Option<&FieldRef>,
    spool: &dyn Spool,
) -> Result<Spooled> {
    let dialect = database.dialect;
    let handle = handle.zip(dialect.row_handle());
    let values = columns
        .iter()
        .map(|column| dialect.read(&dialect.of("t", column), column))
        .chain(handle.map(|(_, handle)| handle.to_owned()));
    let query =
        format!("SELECT {} FROM {from}", values.enumerate().map(|(at, value)| format!("{value} AS c{at}")).join(", "));
    let fields =
        columns.iter().map(|column| column.field.clone()).chain(handle.map(|(field, _)| field.clone())).collect_vec();

    let (mut held, mut runs, mut size) = (Spooled::default(), Vec::new(), (0, 0));
    let mut hold = |runs: &mut Vec<Vec<ArrayRef>>, rows: usize| {
        let lengths = (0..rows).step_by(PART_ROWS).map(|start| PART_ROWS.min(rows - start)).collect_vec();
        held.0.extend(spool.hold_pieces(batch(&fields, join_runs(&fields, &std::mem::take(runs))?, rows)?, &lengths)?);
        Ok::<_, Error>(())
    };
    let mut take = |_: &[String], mut given: Vec<ArrayRef>| {
        for (column, values) in columns.iter().zip(&mut given) {
            let misfit = || {
                database.trouble(format!("has a value in {} that does not fit {}; correct it, or read it through a view that casts it to text", column.name, type_name(column.field.data_type())))
            };
            *values = decoded(dialect, column, values)?.ok_or_else(misfit)?;
        }
        size = (
            size.0 + given[0].len(),
            size.1 + given.iter().map(|values| values.get_array_memory_size()).sum::<usize>(),
        );
        runs.push(given);
        if size.0 >= PART_ROWS / 2 || size.1 >= PART_BYTES / 2 {
            hold(&mut runs, std::mem::take(&mut size).0)
        } else {
            Ok(())
        }
    };
    database.with_session(|session| session.query(&query, true, &mut take))?;
    if size.0 > 0 {
        hold(&mut runs, size.0)?;
    }
    Ok(held)
}

/// Remembered rows as texts.
pub(super) fn packed(remembered: Remembered<'_>) -> Result<Vec<String>> {
    let pack = |piece: Slice<'_>| {
        let rows = batch(remembered.fields, piece.read(remembered.fields)?, piece.rows.len() as usize)?;
        let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::ZSTD))?;
        let mut stream = StreamWriter::try_new_with_options(Vec::new(), rows.schema_ref(), options)?;
        stream.write(&rows)?;
        Ok(BASE64_STANDARD.encode(stream.into_inner()?))
    };
    Slice::all(remembered.rows)?.iter().flat_map(|slice| slice.pieces(PART_BYTES)).map(pack).collect()
}

/// The rows of those texts, or `None` if one is damaged.
pub(super) fn unpacked<'a>(texts: impl Iterator<Item = &'a String>) -> Result<Option<Spooled>> {
    let (spool, mut held) = (Scratch::new(MEMORY), Spooled::default());
    let unpack = |text: &String| -> Option<RecordBatch> {
        StreamReader::try_new(BASE64_STANDARD.decode(text).ok()?.as_slice(), None).ok()?.next()?.ok()
    };
    for text in texts {
        let Some(rows) = unpack(text) else { return Ok(None) };
        held.0.push(spool.hold(rows)? as Arc<_>);
    }
    Ok(Some(held))
}
