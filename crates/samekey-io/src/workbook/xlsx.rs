//! Streams the cells of an .xlsx sheet.

use std::io::{Cursor, Read};
use std::ops::ControlFlow;

use bytes::Bytes;
use calamine::{CellErrorType, DataRef, Reader, Xlsx, XlsxError};
use foldhash::HashSet;
use itertools::Itertools;
use samekey_core::Result;
use samekey_core::values::UNCALCULATED;
use zip::ZipArchive;

use super::{Gatherer, NumberFormat, Source};
use crate::read::damaged;

pub(super) fn gather(
    book: &mut Xlsx<Source>,
    bytes: &Bytes,
    sheet: &str,
    rows: &mut Gatherer<'_>,
) -> Result<ControlFlow<()>> {
    let name = rows.name;
    let failed = |error: XlsxError| damaged(name, &error.to_string());
    let mut reader = book.worksheet_cells_reader(sheet).map_err(failed)?;
    let format =
        |style: &calamine::Style| style.number_format.as_ref().map(|format| NumberFormat::new(&format.format_code));
    let formats = reader.styles().iter().map(|style| format(style).unwrap_or_default()).collect_vec();
    let (general, uncalculated) =
        (NumberFormat::default(), DataRef::Error(CellErrorType::Other(UNCALCULATED.to_owned())));
    let (mut formulas, awaits_calculation) = (None, awaits_calculation(bytes).unwrap_or(false));
    while let Some((cell, style)) = reader.next_cell_with_style_id().map_err(failed)? {
        // A formula that a script wrote has no value until a spreadsheet has opened it, and reads as empty or as 0.
        let is_empty =
            *cell.get_value() == DataRef::Empty || (awaits_calculation && *cell.get_value() == DataRef::Float(0.0));
        if is_empty && formulas.is_none() {
            formulas = Some(cells_with_formulas(bytes, sheet).map_err(failed)?);
        }
        let lacks_value = is_empty && formulas.as_ref().is_some_and(|formulas| formulas.contains(&cell.get_position()));
        let value = if lacks_value { &uncalculated } else { cell.get_value() };
        if rows.add(cell.get_position(), value, formats.get(style).unwrap_or(&general))?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// Scripts ask for this, and a spreadsheet no longer does once it has saved the file.
fn awaits_calculation(bytes: &Bytes) -> Option<bool> {
    let mut archive = ZipArchive::new(Cursor::new(bytes.clone())).ok()?;
    let settings = std::io::read_to_string(archive.by_name("xl/workbook.xml").ok()?).ok()?;
    Some(["1", "true"].iter().any(|yes| settings.contains(&format!("fullCalcOnLoad=\"{yes}\""))))
}

fn cells_with_formulas(bytes: &Bytes, sheet: &str) -> Result<HashSet<(u32, u32)>, XlsxError> {
    if !may_have_formulas(bytes)? {
        return Ok(HashSet::default());
    }
    let mut book = Xlsx::new(Cursor::new(bytes.clone()))?;
    let mut reader = book.worksheet_cells_reader(sheet)?;
    let cells = std::iter::from_fn(|| reader.next_formula().transpose());
    cells.filter_ok(|cell| !cell.get_value().is_empty()).map_ok(|cell| cell.get_position()).collect()
}

/// Searching the bytes for the end of a formula takes a tenth of the time of parsing them.
fn may_have_formulas(bytes: &Bytes) -> Result<bool, XlsxError> {
    const KEPT: usize = 2;
    let mut archive = ZipArchive::new(Cursor::new(bytes.clone()))?;
    for at in 0..archive.len() {
        let (mut entry, mut block) = (archive.by_index(at)?, vec![0; KEPT]);
        let is_sheet = entry.name().is_ok_and(|name| name.to_lowercase().contains("sheet"));
        while is_sheet && entry.by_ref().take(1 << 16).read_to_end(&mut block)? > 0 {
            if memchr::memmem::find_iter(&block[1..], b"f>").any(|before| matches!(block[before], b'/' | b':')) {
                return Ok(true);
            }
            block.drain(..block.len() - KEPT);
        }
    }
    Ok(false)
}
