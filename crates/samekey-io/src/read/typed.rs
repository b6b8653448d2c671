//! Parquet and Arrow files.

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Fields};
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamReader};
use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::rows::{PART_ROWS, all, batch};
use samekey_core::values::{Style, storable};
use samekey_core::{Error, Result};
use xxhash_rust::xxh3::xxh3_128;

use super::{Chunk, Input, Options, Stream, guarded, header_fault};
use crate::Format;
use crate::parquet::{ParquetFile, RowGroups};

/// A Parquet file whose rows take less memory than this is decoded once. A larger one is read as it is needed.
const DECODED_AT_ONCE: usize = 16 << 20;

/// Reads the file at `path` or, if there is none to seek in, a temporary copy of `stream`.
pub(super) fn read(
    name: &str,
    format: Format,
    path: Option<&Path>,
    mut stream: Stream<'_>,
    options: Options<'_>,
) -> Result<Input> {
    let failed = |error| Error::io("read", Path::new(name))(error);
    let mut file = path.map_or_else(tempfile::tempfile, File::open).map_err(failed)?;
    if path.is_none() {
        std::io::copy(&mut stream, &mut file).and_then(|_| file.rewind()).map_err(failed)?;
    }
    let progress = if path.is_some() { options.progress } else { &|_| () };
    let digest = if options.labels_only { 0 } else { digest(&file, progress).map_err(failed)? };
    let (fields, chunks) = match format {
        Format::Parquet => parquet(ParquetFile::new(name, file, path)?, options)?,
        _ => arrow(name, file, options)?,
    };
    let header = fields.iter().map(|field| field.name().clone()).collect_vec();
    match header_fault(&header).or_else(|| fields.iter().find_map(|field| fault_inside(field.data_type()))) {
        Some(fault) => Err(Error::unreadable(name, None, fault)),
        None => Ok(Input { name: name.to_owned(), digest, header: Some(header), chunks, notes: Vec::new() }),
    }
}

fn fault_inside(data_type: &DataType) -> Option<String> {
    match storable(data_type) {
        DataType::List(item) | DataType::Map(item, _) => fault_inside(item.data_type()),
        DataType::Struct(fields) => header_fault(&fields.iter().map(|field| field.name().clone()).collect_vec())
            .or_else(|| fields.iter().find_map(|field| fault_inside(field.data_type()))),
        _ => None,
    }
}

/// XXH3-128 of the XXH3-128 of each 256 KiB.
fn digest(file: &File, progress: &(dyn Fn(u64) + Sync)) -> std::io::Result<u128> {
    const PIECE: u64 = 1 << 18;
    let length = file.metadata()?.len();
    let pieces = (0..length.div_ceil(PIECE)).into_par_iter().map_init(Vec::new, |bytes, piece| {
        bytes.resize(PIECE.min(length - piece * PIECE) as usize, 0);
        progress(bytes.len() as u64);
        file.read_exact_at(bytes, piece * PIECE).map(|()| xxh3_128(bytes).to_le_bytes())
    });
    Ok(xxh3_128(pieces.collect::<std::io::Result<Vec<_>>>()?.as_flattened()))
}

fn parquet(file: ParquetFile, options: Options<'_>) -> Result<(Fields, Vec<Chunk>)> {
    let (fields, rows) = (file.fields().clone(), file.rows() as usize);
    if rows > PART_ROWS || rows * file.row_bytes() > DECODED_AT_ONCE {
        return Ok((fields.clone(), Chunk::of_parts(Arc::new(RowGroups::new(file)), &fields)));
    }
    let columns = (0..fields.len()).collect_vec();
    let at_a_time = if rows < 1000 { columns.len().max(1) } else { columns.len() / 16 + 1 };
    let read = columns.par_chunks(at_a_time).map(|columns| file.read(columns, 0, &all(rows as u32)));
    let whole = batch(&fields, read.collect::<Result<Vec<_>>>()?.concat(), rows)?;
    Ok((fields, vec![Chunk::hold(whole, Style::Typed, 1, options.spool)?]))
}

fn arrow(name: &str, mut file: File, options: Options<'_>) -> Result<(Fields, Vec<Chunk>)> {
    let mut reader = guarded(name, || -> Result<Box<dyn RecordBatchReader>, ArrowError> {
        let mut magic = [0; 6];
        file.read_exact(&mut magic).and_then(|()| file.rewind())?;
        Ok(match &magic {
            b"ARROW1" => Box::new(FileReader::try_new(BufReader::new(file), None)?),
            _ => Box::new(StreamReader::try_new(BufReader::new(file), None)?),
        })
    })?;
    let (fields, mut chunks, mut next) = (reader.schema().fields().clone(), Vec::new(), 1);
    while let Some(read) = guarded(name, || reader.next().transpose())? {
        for start in (0..read.num_rows()).step_by(PART_ROWS) {
            let piece: RecordBatch = read.slice(start, PART_ROWS.min(read.num_rows() - start));
            // Joining copies, so that each column stops holding on to the whole message.
            let piece = concat_batches(piece.schema_ref(), [&piece, &piece.slice(0, 0)])?;
            let columns = piece.columns().iter().zip(&fields).map(|(column, field)| {
                if field.extension_type_name() == Some("arrow.uuid") {
                    super::uuid::as_text(column)
                } else {
                    column.clone()
                }
            });
            let piece = batch(&fields, columns.collect(), piece.num_rows())?;
            chunks.push(Chunk::hold(piece, Style::Typed, next + start as u64, options.spool)?);
        }
        next += read.num_rows() as u64;
    }
    if chunks.is_empty() {
        chunks.push(Chunk::hold(RecordBatch::new_empty(reader.schema()), Style::Typed, 1, options.spool)?);
    }
    Ok((fields, chunks))
}
