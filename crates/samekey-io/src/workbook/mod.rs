//! The cells of .xlsx, .xls and .ods files, each as the text that a clean CSV file would have for it.

mod cells;
mod ods;
mod xls;
mod xlsx;

use std::io::Cursor;
use std::ops::ControlFlow;

use bytes::Bytes;
use calamine::{DataRef, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, XlsOptions, Xlsx};
use cells::NumberFormat;
pub use cells::{Cell, Kind, Row, cell_name};
use foldhash::HashMap;
use samekey_core::report::{listed, printable};
use samekey_core::{Error, Result, names};
use zip::ZipArchive;

use crate::limits::growth_fault;
use crate::read::guarded;

/// The most cells of an .xls or .ods file, which is held whole. Empty cells between filled ones count.
const MOST_CELLS: u64 = 20_000_000;
const MOST_UNPACKED: u64 = 4 << 30;
/// The longest text in a cell. Excel's own limit is 32,767 characters.
const MOST_CELL_BYTES: usize = 1 << 20;

type Source = Cursor<Bytes>;
/// By sheet, row and column, the formats that bear on a value, which calamine tells only of .xlsx.
type Formats = HashMap<(usize, u32, u32), NumberFormat>;

/// Whether a file starts as a workbook does.
pub(crate) fn is_workbook(start: &[u8]) -> bool {
    matches!(start, [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..])
}

/// An open workbook.
pub struct Workbook {
    name: String,
    bytes: Bytes,
    sheets: Sheets<Source>,
    formats: Formats,
}

/// Gathers a sheet's cells into rows.
struct Gatherer<'a> {
    name: &'a str,
    row: Row,
    size: u64,
    grown: u64,
    visit: &'a mut dyn FnMut(&Row) -> Result<ControlFlow<()>>,
}

impl Gatherer<'_> {
    fn add(
        &mut self,
        (row, column): (u32, u32),
        value: &DataRef<'_>,
        format: &NumberFormat,
    ) -> Result<ControlFlow<()>> {
        let number = row.saturating_add(1);
        if !self.row.is_before(number, column) {
            return Err(crate::read::damaged(self.name, "its cells are out of order"));
        }
        if number != self.row.number {
            if self.end_row()?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            self.row.start(number);
        }
        let length = self.row.push_value(column, value, format);
        self.grown += length as u64;
        let too_long = || "has more than 1 MiB of text, which is the limit".to_owned();
        match (length > MOST_CELL_BYTES).then(too_long).or_else(|| growth_fault(self.size, self.grown)) {
            Some(cause) => {
                Err(Error::unreadable(&format!("{}, cell {}", self.name, cell_name(number, column)), None, cause))
            }
            None => Ok(ControlFlow::Continue(())),
        }
    }

    fn end_row(&mut self) -> Result<ControlFlow<()>> {
        if self.row.is_blank() { Ok(ControlFlow::Continue(())) } else { (self.visit)(&self.row) }
    }
}

impl Workbook {
    /// Opens the file at `path`, unless it is no workbook.
    pub fn at(path: &std::path::Path) -> Result<Option<Self>> {
        use std::io::Read;
        let (failed, mut bytes) = (|error| Error::io("read", path)(error), Vec::new());
        let mut file = std::fs::File::open(path).map_err(failed)?;
        file.by_ref().take(4).read_to_end(&mut bytes).map_err(failed)?;
        if !is_workbook(&bytes) {
            return Ok(None);
        }
        file.read_to_end(&mut bytes).map_err(failed)?;
        Self::new(&path.display().to_string(), bytes.into()).map(Some)
    }

    pub(crate) fn new(name: &str, bytes: Bytes) -> Result<Self> {
        let (source, refuse) = (|| Cursor::new(bytes.clone()), |cause: &str| Err(Error::unreadable(name, None, cause)));
        let opened = |sheets, formats| Ok(Self { name: name.to_owned(), bytes: bytes.clone(), sheets, formats });
        if !bytes.starts_with(b"PK") {
            let mut file = guarded(name, || cfb::CompoundFile::open(source()))?;
            if file.is_stream("EncryptedPackage") {
                return refuse("is protected by a password; save a copy without one");
            }
            let (formats, grown) = guarded(name, || xls::formats(&mut file))?;
            growth_fault(bytes.len() as u64, grown)
                .map_or(Ok(()), |cause| Err(Error::unreadable(name, None, cause)))?;
            let mut options = XlsOptions::default();
            options.max_cells = MOST_CELLS as usize;
            return match guarded(name, || Ok::<_, Error>(Xls::new_with_options(source(), options)))? {
                Err(calamine::XlsError::Password) => refuse("is protected by a password; save a copy without one"),
                Err(calamine::XlsError::CellLimitExceeded { .. }) => refuse(&too_many_cells()),
                book => opened(Sheets::Xls(guarded(name, || book)?), formats),
            };
        }
        let mut archive = guarded(name, || ZipArchive::new(source()))?;
        // The archive's reader fails on any entry that is larger than it is declared to be.
        let sizes = (0..archive.len()).map(|at| archive.by_index_raw(at).map(|entry| entry.size()));
        let unpacked = guarded(name, || sizes.collect::<Result<Vec<_>, _>>())?.into_iter().fold(0, u64::saturating_add);
        if unpacked > MOST_UNPACKED {
            return refuse("unpacks to more than 4 GiB, which is the limit; save its sheets as CSV");
        }
        growth_fault(bytes.len() as u64, unpacked).map_or(Ok(()), |cause| Err(Error::unreadable(name, None, cause)))?;
        let has = |ending: &str| archive.file_names().flatten().any(|entry| entry.to_lowercase().ends_with(ending));
        if has("workbook.xml") {
            opened(Sheets::Xlsx(guarded(name, || Xlsx::new(source()))?), Formats::default())
        } else if has("content.xml") {
            let formats = ods::formats(name, &mut archive, bytes.len() as u64)?;
            opened(Sheets::Ods(guarded(name, || Ods::new(source()))?), formats)
        } else {
            refuse("is a zip archive, and no .xlsx or .ods workbook; unpack it, or save its data as one of those")
        }
    }

    /// What messages call one of its sheets.
    pub fn name_of(&self, sheet: &str) -> String {
        format!("{}#{}", self.name, printable(sheet))
    }

    /// The sheets of cells that its user sees.
    pub fn visible_sheets(&self) -> Vec<String> {
        let sheets = self.sheets.sheets_metadata().iter();
        let visible =
            sheets.filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible);
        visible.map(|sheet| sheet.name.clone()).collect()
    }

    /// The others.
    pub fn hidden_sheets(&self) -> Vec<String> {
        let hidden = self
            .sheets
            .sheets_metadata()
            .iter()
            .filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible != SheetVisible::Visible);
        hidden.map(|sheet| sheet.name.clone()).collect()
    }

    /// The visible sheets that hold anything.
    pub fn filled_sheets(&mut self) -> Result<Vec<String>> {
        let mut filled = Vec::new();
        for sheet in self.visible_sheets() {
            filled.extend((!self.first_rows(&sheet, 1)?.is_empty()).then_some(sheet));
        }
        Ok(filled)
    }

    /// The sheet with this name, hidden or not, whatever its letter case.
    pub fn find(&self, wanted: &str) -> Option<String> {
        self.sheets.sheet_names().into_iter().find(|sheet| names::same(sheet.trim(), wanted.trim()))
    }

    /// The error for a sheet that it does not have.
    pub fn lacks(&self, wanted: &str) -> Error {
        let known = listed(self.visible_sheets().iter().map(|sheet| printable(sheet)));
        Error::unreadable(&self.name, None, format!("has no sheet `{}`; it has {known}", printable(wanted)))
    }

    /// Up to `most` of a sheet's first rows that are not blank.
    pub fn first_rows(&mut self, sheet: &str, most: usize) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.each_row(sheet, &mut |row| {
            rows.push(row.clone());
            Ok(if rows.len() < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(rows)
    }

    /// Calls `visit` with each row of a sheet that is not blank.
    pub(crate) fn each_row(
        &mut self,
        sheet: &str,
        visit: &mut dyn FnMut(&Row) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let name = &self.name_of(sheet);
        let mut rows = Gatherer { name, row: Row::default(), size: self.bytes.len() as u64, grown: 0, visit };
        let number = self.sheets.sheet_names().iter().position(|known| known == sheet).unwrap_or_default();
        let flow = if let Sheets::Xlsx(book) = &mut self.sheets {
            guarded(name, || Ok::<_, Error>(xlsx::gather(book, &self.bytes, sheet, &mut rows)))??
        } else {
            let range = guarded(name, || self.sheets.worksheet_range(sheet))?;
            let ((top, left), general) = (range.start().unwrap_or_default(), NumberFormat::default());
            let mut flows = range.used_cells().map(|(row, column, value)| {
                let (row, column) = (top + row as u32, left + column as u32);
                rows.add(
                    (row, column),
                    &cells::borrowed(value),
                    self.formats.get(&(number, row, column)).unwrap_or(&general),
                )
            });
            flows
                .find(|flow| !matches!(flow, Ok(ControlFlow::Continue(()))))
                .unwrap_or(Ok(ControlFlow::Continue(())))?
        };
        if flow.is_continue() { rows.end_row().map(drop) } else { Ok(()) }
    }
}

fn too_many_cells() -> String {
    format!(
        "has more than {} cells, which is the limit for its format; save it as .xlsx or CSV",
        samekey_core::report::thousands(MOST_CELLS)
    )
}
