//! A workbook's sheet as an input.

use std::ops::ControlFlow;

use foldhash::HashMap;
use itertools::Itertools;
use samekey_core::report::{listed, printable};
use samekey_core::{Error, Result};
use xxhash_rust::xxh3::Xxh3Default;

use super::blocks::BLOCK_BYTES;
use super::grid::{self, NULL, Span};
use super::title::{self, ROWS_SEEN, TopRow};
use super::{Input, Layout, Options, SheetCells, header_fault};
use crate::workbook::{Kind, Row, Workbook};

/// The most cells of a sheet's table, empty ones included.
const MOST_CELLS: u64 = 200_000_000;

pub(super) fn read(name: &str, mut book: Workbook, wanted: Option<&str>, options: Options<'_>) -> Result<Input> {
    let (sheet, note) = match wanted {
        Some(wanted) => (book.find(wanted).ok_or_else(|| book.lacks(wanted))?, None),
        None => only_sheet(name, &mut book, options.labels)?,
    };
    let (name, top) = (book.name_of(&sheet), book.first_rows(&sheet, ROWS_SEEN)?);
    let shapes = top_rows(&top);
    let at = title::named(&shapes, options.labels).unwrap_or_else(|| title::shaped(&shapes));
    let Some(header) = top.get(at) else {
        return Ok(Input::empty(&name));
    };
    let mut table = SheetTable::new(&name, header, options)?;
    book.each_row(&sheet, &mut |row| {
        let is_header_again =
            row.number > header.number + 1 && header.cells().nth(1).is_some() && row.cells().eq(header.cells());
        if row.number > header.number && !is_header_again { table.push(row) } else { Ok(()) }.map(ControlFlow::Continue)
    })?;
    let has_values = header.cells().any(|cell| cell.kind == Kind::Number);
    let doubt = has_values.then(|| {
        format!(
            "{name}: took row {} for the header, though it has numbers; if it is a record, add a header",
            header.number
        )
    });
    let notes = note.into_iter().chain(doubt).chain(grid::title_note(&name, at, "row")).collect();
    Ok(Input { notes, ..table.finish()? })
}

fn top_rows(rows: &[Row]) -> Vec<TopRow> {
    let columns = rows.iter().flat_map(Row::cells).map(|cell| cell.column).sorted().dedup().collect_vec();
    let top = |(at, row): (usize, &Row)| {
        let mut cells = vec![String::new(); columns.len()];
        row.cells().for_each(|cell| {
            cell.text.trim().clone_into(&mut cells[columns.partition_point(|&column| column < cell.column)])
        });
        TopRow { cells, is_set_off: at > 0 && rows[at - 1].number + 1 < row.number }
    };
    rows.iter().enumerate().map(top).collect()
}

/// The one sheet that holds anything or, of several, the one that has the `labels`; and what the user should know.
fn only_sheet(name: &str, book: &mut Workbook, labels: &[String]) -> Result<(String, Option<String>)> {
    let visible = book.visible_sheets();
    let filled = if visible.len() == 1 { visible } else { book.filled_sheets()? };
    let mut keyed = Vec::new();
    for sheet in filled.iter().filter(|_| filled.len() > 1 && !labels.is_empty()) {
        keyed.extend(title::named(&top_rows(&book.first_rows(sheet, ROWS_SEEN)?), labels).map(|_| sheet));
    }
    let all = |sheets: &mut dyn Iterator<Item = &String>| listed(sheets.map(|sheet| printable(sheet)));
    match (filled.as_slice(), keyed.as_slice()) {
        ([], _) => Err(Error::unreadable(name, None, "is empty, and has not even a header")),
        ([only], _) => Ok((only.clone(), None)),
        (_, [only]) => {
            let others = all(&mut filled.iter().filter(|sheet| sheet != only));
            Ok((
                only.to_string(),
                Some(format!("{name}: read {}, the one sheet with the key, and passed over {others}", printable(only))),
            ))
        }
        ([first, ..], _) => {
            let cause =
                format!("has the sheets {}; name one, as in '{}'", all(&mut filled.iter()), book.name_of(first));
            Err(Error::unreadable(name, None, cause))
        }
    }
}

/// Makes an input of a header and the rows below it.
pub struct SheetTable<'a> {
    options: Options<'a>,
    input: Input,
    names: Vec<String>,
    /// Which of them each of the sheet's columns is.
    slots: HashMap<u32, usize>,
    header_row: u32,
    digest: Xxh3Default,
    all_cells: u64,
    // Those of the rows that are not yet in a chunk.
    bytes: Vec<u8>,
    spans: Vec<Span>,
    rows: Vec<u32>,
    cells: SheetCells,
}

impl<'a> SheetTable<'a> {
    /// With no rows yet.
    pub fn new(name: &str, header: &Row, options: Options<'a>) -> Result<Self> {
        let input = Input::empty(name);
        let (names, slots, digest, all_cells, bytes, spans, rows, cells) = Default::default();
        let mut table = Self {
            options,
            input,
            names,
            slots,
            header_row: header.number,
            digest,
            all_cells,
            bytes,
            spans,
            rows,
            cells,
        };
        if let Some(cell) = header.cells().find(|cell| cell.kind == Kind::Error) {
            let place = format!("{name}, cell {}", crate::workbook::cell_name(header.number, cell.column));
            return Err(Error::unreadable(&place, None, format!("has the error {}; correct it", printable(cell.text))));
        }
        table.add_columns(
            header.cells().map(|cell| (cell.column, cell.text.trim())).filter(|(_, name)| !name.is_empty()),
        )?;
        Ok(table)
    }

    fn add_columns<'n>(&mut self, columns: impl Iterator<Item = (u32, &'n str)>) -> Result<()> {
        for (column, name) in columns {
            self.slots.insert(column, self.names.len());
            self.names.push(grid::column_name(column as usize, name));
            self.cells.columns.push(column);
            self.cells.numbers.push(Default::default());
            self.digest.update(format!("{name}\0").as_bytes());
        }
        let place = || format!("{}, row {}", self.input.name, self.header_row);
        header_fault(&self.names).map_or(Ok(()), |fault| Err(Error::unreadable(&place(), None, fault)))
    }

    /// Has messages name these columns of the sheet, for rows that were put together from them.
    #[must_use]
    pub fn taken_from(mut self, columns: Vec<u32>) -> Self {
        self.cells.columns = columns;
        self
    }

    /// Adds the next row.
    pub fn push(&mut self, row: &Row) -> Result<()> {
        let first = self.spans.len();
        self.spans.resize(first + self.names.len(), NULL);
        let (bytes_before, errors_before) = (self.bytes.len(), self.cells.errors.len());
        for cell in row.cells() {
            let Some(&slot) = self.slots.get(&cell.column) else {
                if cell.text.trim().is_empty() {
                    continue;
                }
                // Values under no name start a chunk that has their columns too.
                self.spans.truncate(first);
                self.bytes.truncate(bytes_before);
                self.cells.errors.truncate(errors_before);
                self.flush()?;
                let unnamed =
                    row.cells().filter(|cell| !self.slots.contains_key(&cell.column) && !cell.text.trim().is_empty());
                self.add_columns(unnamed.map(|cell| (cell.column, "")).collect_vec().into_iter())?;
                return self.push(row);
            };
            self.spans[first + slot] = self.bytes.len() as u32..(self.bytes.len() + cell.text.len()) as u32;
            self.bytes.extend_from_slice(cell.text.as_bytes());
            if cell.kind == Kind::Number {
                let _ = self.cells.numbers[slot].try_push(self.rows.len() as u32);
            }
            if cell.kind == Kind::Error && !self.options.null.iter().any(|null| null == cell.text) {
                self.cells.errors.push((self.rows.len() as u32, slot));
            }
        }
        self.rows.push(row.number);
        if self.bytes.len() + 8 * self.spans.len() >= (4 * BLOCK_BYTES).max(self.names.len() << 12) {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.all_cells += self.spans.len() as u64;
        if self.all_cells > MOST_CELLS {
            let cause = "has more than 200,000,000 cells, empty ones included, which is the limit; save it as CSV";
            return Err(Error::unreadable(&self.input.name, None, cause));
        }
        if self.rows.is_empty() || self.names.is_empty() {
            return Ok(());
        }
        self.digest.update(&self.bytes);
        self.digest.update(&self.spans.iter().flat_map(|span| span.end.to_le_bytes()).collect_vec());
        let mut chunk = grid::chunk(&self.names, &self.bytes, &mut self.spans, self.options)?;
        let next = SheetCells {
            columns: self.cells.columns.clone(),
            numbers: vec![Default::default(); self.names.len()],
            errors: Vec::new(),
        };
        (chunk.layout, chunk.lines) =
            (Layout::Sheet(std::mem::replace(&mut self.cells, next)), std::mem::take(&mut self.rows));
        self.input.chunks.push(chunk);
        self.bytes.clear();
        self.spans.clear();
        Ok(())
    }

    /// The input.
    pub fn finish(mut self) -> Result<Input> {
        self.flush()?;
        for chunk in &mut self.input.chunks {
            self.names[chunk.fields.len()..].iter().for_each(|name| chunk.add_constant(name, None));
        }
        let header = self
            .cells
            .columns
            .iter()
            .zip(self.names)
            .sorted_by_key(|(column, _)| **column)
            .map(|(_, name)| name)
            .collect();
        Ok(Input { digest: self.digest.digest128(), header: Some(header), ..self.input })
    }
}
