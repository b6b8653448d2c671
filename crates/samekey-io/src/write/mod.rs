//! Writes rows to a file or a stream, in any format.

mod output;
mod text;
mod xlsx;

use std::io::Write;
use std::path::Path;

use arrow::datatypes::{FieldRef, Schema};
use arrow::ipc::writer::FileWriter;
use itertools::Itertools;
pub use output::Output;
use rayon::prelude::*;
use samekey_core::rows::{PART_BYTES, Rows, batch, field};
use samekey_core::{Error, Result};
pub use xlsx::{Mark, Sheet};

use crate::Format;
use crate::parquet::{Encoder, Slice};

/// Rows to write.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    /// The rows.
    pub rows: &'a dyn Rows,
    /// Their columns.
    pub fields: &'a [FieldRef],
    /// For text formats, each decimal column's fewest decimals. Where there is none, all are written.
    pub decimals: &'a [Option<u8>],
    /// What it needs as a sheet.
    pub sheet: Sheet<'a>,
}

/// Writes `table` to `out`. `path` is for messages.
pub fn write(table: Table<'_>, format: Format, out: &mut (dyn Write + Send), path: &Path) -> Result<()> {
    let slices = Slice::all(table.rows)?;
    let pieces = || slices.iter().flat_map(|slice| slice.pieces(PART_BYTES)).collect_vec();
    match format {
        Format::Parquet => drop(Encoder::new(table.fields, &[])?.write(&slices, &mut *out, path)?),
        Format::Xlsx => xlsx::write(&[table], out, path)?,
        Format::Xls | Format::Ods => {
            return Err(Error::usage("a workbook", "is written as .xlsx; .xls and .ods are only read"));
        }
        Format::Debezium => return Err(Error::usage("--format", "debezium is only read")),
        Format::Arrow => {
            let failed = |error| match error {
                arrow::error::ArrowError::IoError(_, cause) => Error::io("write", path)(cause),
                other => other.into(),
            };
            let fields = table.fields.iter().map(|named| field(named.name(), named.data_type().clone())).collect_vec();
            let mut file = FileWriter::try_new_buffered(&mut *out, &Schema::new(fields.clone())).map_err(failed)?;
            let read = |piece: &Slice<'_>| batch(&fields, piece.read(&fields)?, piece.rows.len() as usize);
            in_order(&pieces(), read, |batch| file.write(&batch).map_err(failed))?;
            file.finish().map_err(failed)?;
        }
        _ => {
            let style = text::Style::new(format, table);
            let mut put = |bytes: &[u8]| out.write_all(bytes).map_err(Error::io("write", path));
            put(&style.opening())?;
            let mut is_first = true;
            in_order(
                &pieces(),
                |piece| style.records(piece),
                |bytes| put(style.trim(&bytes, std::mem::take(&mut is_first))),
            )?;
            put(style.closing())?;
        }
    }
    out.flush().map_err(Error::io("write", path))
}

/// Makes pieces on all cores, while the ones before them are being written.
fn in_order<T: Send>(
    pieces: &[Slice<'_>],
    make: impl Fn(&Slice<'_>) -> Result<T> + Sync,
    mut put: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    let mut ready = Vec::new();
    for next in pieces.chunks(2 * rayon::current_num_threads()).chain([&[][..]]) {
        let (written, made) = rayon::join(
            || ready.into_iter().try_for_each(&mut put),
            || next.par_iter().map(&make).collect::<Result<_>>(),
        );
        ready = written.and(made)?;
    }
    Ok(())
}
