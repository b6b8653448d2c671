//! Rows as the sheets of an .xlsx workbook.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use arrow::datatypes::DataType;
use foldhash::HashMap;
use itertools::Itertools;
use rust_xlsxwriter::{ExcelDateTime, Format, Formula, Note, Workbook, Worksheet, XlsxError};
use samekey_core::report::{printable, thousands};
use samekey_core::rows::{PART_BYTES, count};
use samekey_core::values::{Formatter, Number};
use samekey_core::{Error, Result, names};

use super::Table;
use crate::parquet::Slice;
use crate::workbook::cell_name;

/// Below the header.
const MOST_ROWS: u64 = 1_048_575;
const WIDEST: usize = 60;
/// A spreadsheet would round a number with more digits.
const DIGITS_KEPT: u32 = 15;
const FAULTY: u32 = 0xFF_C7CE;

/// What a table needs only as a sheet.
#[derive(Clone, Copy, Default)]
pub struct Sheet<'a> {
    /// Its name, if it has one.
    pub name: &'a str,
    /// The columns to write as text, whatever their type.
    pub labels: &'a [String],
    /// The faulty cells.
    pub marks: &'a [Mark],
    /// The row and column of each cell of text that is to be a number, in order.
    pub numbers: &'a [(u32, usize)],
}

/// A cell to colour, and to explain in a note.
#[derive(Debug, Clone)]
pub struct Mark {
    /// Its row of the table, from 0.
    pub row: u32,
    /// Its column's name.
    pub column: String,
    /// What is wrong.
    pub note: String,
}

pub(super) fn write(tables: &[Table<'_>], out: &mut (dyn Write + Send), path: &Path) -> Result<()> {
    let failed = |cause: String| Error::io("write", path)(std::io::Error::other(cause));
    for table in tables {
        let rows = count(table.rows)?;
        if rows > MOST_ROWS {
            let (rows, most) = (thousands(rows), thousands(MOST_ROWS));
            return Err(failed(format!(
                "{rows} rows are too many for a sheet, which holds {most} below its header; write .csv or .parquet"
            )));
        }
    }
    let written = catch_unwind(AssertUnwindSafe(|| {
        let mut book = Workbook::new();
        for table in tables {
            let sheet = book.add_worksheet_with_constant_memory().map_err(|error| failed(error.to_string()))?;
            fill(sheet, *table, &failed)?;
        }
        book.save_to_writer(out).map_err(|error| failed(error.to_string()))
    }));
    // The library panics when its temporary file cannot be written.
    written.unwrap_or_else(|_| Err(failed("there is no room in TMPDIR".to_owned())))
}

/// A name that a sheet may have.
fn sheet_name(name: &str) -> String {
    let allowed = |letter: char| if "[]:*?/\\'".contains(letter) || letter.is_control() { '_' } else { letter };
    let mut room = 31usize;
    let name: String = name
        .chars()
        .map(allowed)
        .take_while(|letter| room.checked_sub(letter.len_utf16()).map(|left| room = left).is_some())
        .collect();
    if name.eq_ignore_ascii_case("history") { name + "_" } else { name }
}

fn fill(sheet: &mut Worksheet, table: Table<'_>, failed: &dyn Fn(String) -> Error) -> Result<()> {
    let whole = |error: XlsxError| failed(error.to_string());
    let is_text = |field: &arrow::datatypes::FieldRef| {
        *field.data_type() == DataType::Utf8 || table.sheet.labels.iter().any(|label| names::same(label, field.name()))
    };
    let types =
        table.fields.iter().map(|field| if is_text(field) { &DataType::Utf8 } else { field.data_type() }).collect_vec();
    let (formats, mut widths) = (Formats::new(), Vec::new());
    if !table.sheet.name.is_empty() {
        sheet.set_name(sheet_name(table.sheet.name)).map_err(whole)?;
    }
    sheet.set_freeze_panes(1, 0).map_err(whole)?.set_formula_result_default("");
    for (column, field) in (0..=u16::MAX).zip(table.fields) {
        sheet.write_string_with_format(0, column, field.name(), &formats.text.clone().set_bold()).map_err(whole)?;
        widths.push(field.name().chars().count());
        // So that 00123 stays what it is when a person types it in a new row.
        if is_text(field) {
            sheet.set_column_format(column, &formats.text).map_err(whole)?;
        }
    }
    let column_of = |name: &str| table.fields.iter().position(|field| names::same(field.name(), name));
    let marks = table
        .sheet
        .marks
        .iter()
        .filter_map(|mark| Some(((mark.row + 1, column_of(&mark.column)?), mark.note.as_str())));
    let marks: HashMap<_, _> = marks.into_group_map().into_iter().collect();

    let (mut row, mut bytes) = (0, Vec::new());
    for piece in Slice::all(table.rows)?.iter().flat_map(|slice| slice.pieces(PART_BYTES)) {
        let columns = piece.read(table.fields)?;
        let formatter = |at: usize| Formatter::new(&columns[at], table.decimals.get(at).copied().flatten());
        let formatters: Vec<_> = (0..columns.len()).map(formatter).try_collect()?;
        for own in 0..piece.rows.len() as usize {
            row += 1;
            for (at, formatter) in formatters.iter().enumerate() {
                bytes.clear();
                let text = (!formatter.is_null(own)).then(|| {
                    formatter.write(own, &mut bytes);
                    String::from_utf8_lossy(&bytes)
                });
                widths[at] = widths[at].max(text.as_ref().map_or(0, |text| text.chars().take(WIDEST).count()));
                let place = (row, at as u16);
                let written = match (marks.get(&(row, at)), text) {
                    (Some(notes), text) => {
                        formats.write_faulty(sheet, place, &text.unwrap_or_default(), &notes.join("\n"))
                    }
                    (None, Some(text)) if table.sheet.numbers.binary_search(&(row - 1, at)).is_ok() => {
                        formats.write(sheet, place, &text, &DataType::Int64)
                    }
                    (None, Some(text)) => formats.write(sheet, place, &text, types[at]),
                    (None, None) => Ok(()),
                };
                let name = || printable(table.fields[at].name());
                written.map_err(|error| {
                    failed(format!("cell {}, of {}: {error}", cell_name(row + 1, at as u32), name()))
                })?;
            }
        }
    }
    (0..).zip(widths).try_for_each(|(column, width)| {
        sheet.set_column_width(column, width.min(WIDEST) as f64 * 1.1 + 2.0).map(drop).map_err(whole)
    })
}

struct Formats {
    text: Format,
    date: Format,
    time: Format,
    /// By the count of decimals.
    fixed: Vec<Format>,
}

impl Formats {
    fn new() -> Self {
        let of = |code: &str| Format::new().set_num_format(code);
        let fixed = |decimals: u32| of(format!("0.{}", "0".repeat(decimals as usize)).trim_end_matches('.'));
        Self {
            text: of("@"),
            date: of("yyyy-mm-dd"),
            time: of("yyyy-mm-dd hh:mm:ss"),
            fixed: (0..=DIGITS_KEPT).map(fixed).collect(),
        }
    }

    /// Writes a value as what it is if a spreadsheet keeps that whole, and otherwise as text.
    fn write(
        &self,
        sheet: &mut Worksheet,
        (row, column): (u32, u16),
        text: &str,
        data_type: &DataType,
    ) -> Result<(), XlsxError> {
        let number = || {
            let kept = |number: &Number| {
                number.precision().max(number.whole_digits()).max(number.written_scale) <= DIGITS_KEPT
            };
            Number::parse(text.as_bytes()).filter(|number| kept(number) && !number.padded).zip(text.parse::<f64>().ok())
        };
        // Programs disagree on the days before March 1900.
        let time = || ExcelDateTime::parse_from_str(text).ok().filter(|_| text >= "1900-03" && text.len() <= 19);
        match data_type {
            DataType::Boolean => sheet.write_boolean(row, column, text == "true"),
            DataType::Date32 if let Some(date) = time() => {
                sheet.write_datetime_with_format(row, column, date, &self.date)
            }
            DataType::Timestamp(_, None) if let Some(time) = time() => {
                sheet.write_datetime_with_format(row, column, time, &self.time)
            }
            _ if data_type.is_floating()
                && let Some((_, float)) = number() =>
            {
                sheet.write_number(row, column, float)
            }
            _ if data_type.is_numeric()
                && let Some((number, float)) = number() =>
            {
                sheet.write_number_with_format(row, column, float, &self.fixed[number.written_scale as usize])
            }
            // A sheet has no other way to tell empty text from an empty cell.
            _ if text.is_empty() => sheet.write_formula_with_format(row, column, Formula::new("\"\""), &Format::new()),
            _ => sheet.write_string_with_format(row, column, text, &self.text),
        }
        .map(drop)
    }

    fn write_faulty(
        &self,
        sheet: &mut Worksheet,
        (row, column): (u32, u16),
        text: &str,
        note: &str,
    ) -> Result<(), XlsxError> {
        sheet.write_string_with_format(row, column, text, &self.text.clone().set_background_color(FAULTY))?;
        let note = Note::new(note).set_author("samekey").add_author_prefix(false).set_width(320).set_height(110);
        sheet.insert_note(row, column, &note).map(drop)
    }
}
