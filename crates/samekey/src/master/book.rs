//! Reads the sheets of an upload, by their own markers or by those of a template.

use itertools::Itertools;
use samekey_core::names;
use samekey_core::report::{listed, printable};
use samekey_core::{Error, Result};
use samekey_io::read::ROWS_SEEN;
use samekey_io::workbook::{Cell, Row, Workbook, cell_name};

use super::markers::{Mapping, is_marker, marks_key};
use super::template::{Mode, Template};
use super::versions::is_validity;

/// The rows of one type of entity.
pub(super) struct Sheet {
    /// Its name in its workbook, and in messages.
    pub title: String,
    pub name: String,
    pub header: Row,
    pub rows: Vec<Row>,
    pub mapping: Mapping,
}

#[derive(Default)]
pub(super) struct Book {
    /// Parents come first.
    pub sheets: Vec<Sheet>,
    /// What a template says of the types that have no sheet.
    pub absent: Vec<Mapping>,
    pub mode: Mode,
    pub notes: Vec<String>,
}

pub(super) fn at_cell(sheet: &str, row: u32, column: u32, cause: impl ToString) -> Error {
    Error::unreadable(&format!("{sheet}, cell {}", cell_name(row, column)), None, cause)
}

impl Sheet {
    /// `book.xlsx#Sites cell B7`.
    pub fn cell(&self, row: usize, column: u32) -> String {
        format!("{} cell {}", self.name, cell_name(self.rows[row].number, column))
    }

    fn new(book: &mut Workbook, title: &str, header: Row, mapping: Mapping) -> Result<Self> {
        let mut rows = book.first_rows(title, usize::MAX)?;
        rows.retain(|row| row.number > header.number);
        Ok(Self { title: title.to_owned(), name: book.name_of(title), header, rows, mapping })
    }

    /// The sheet, if markers head it.
    fn marked(book: &mut Workbook, title: &str) -> Result<Option<Self>> {
        let top = book.first_rows(title, ROWS_SEEN)?;
        let has = |row: &Row, test: fn(&str) -> bool| row.cells().any(|cell| test(cell.text));
        let keyed = top.iter().position(|row| has(row, marks_key));
        let Some(at) = keyed.or_else(|| top.iter().take(2).position(|row| has(row, is_marker))) else {
            return Ok(None);
        };
        // Where the markers stand below the columns' names, the dates of validity have only their names.
        let above = top[..at]
            .last()
            .into_iter()
            .flat_map(Row::cells)
            .filter(|cell| is_validity(cell.text) && top[at].text(cell.column).is_empty());
        let mut header = Row::default();
        header.start(top[at].number);
        let own = top[at].cells().filter(|cell| !cell.text.trim().is_empty());
        own.chain(above).sorted_by_key(|cell| cell.column).for_each(|cell| header.push(cell));
        let cells = header.cells().map(|Cell { column, text, .. }| (column, text.trim())).collect_vec();
        let mapping = Mapping::new(&cells)
            .map_err(|(column, cause)| at_cell(&book.name_of(title), header.number, column, cause))?;
        Self::new(book, title, header, mapping).map(Some)
    }
}

impl Book {
    /// The upload that a workbook is, unless it has neither markers nor a template.
    pub fn read(book: &mut Workbook, only: Option<&str>, template: Option<Template>) -> Result<Option<Self>> {
        let mut titles = match only {
            Some(only) => vec![book.find(only).ok_or_else(|| book.lacks(only))?],
            None => [book.filled_sheets()?, book.hidden_sheets()].concat(),
        };
        let mut upload = Self::default();
        if let Some(template) = &template {
            titles.retain(|title| !template.is_own(title));
            upload.mode = template.mode;
            for sheet in &template.sheets {
                let Some(title) = titles.iter().find(|title| names::same(title.trim(), &sheet.data_sheet)) else {
                    upload.absent.push(sheet.alone()?);
                    continue;
                };
                let (header, mapping) = sheet.on(&book.first_rows(title, ROWS_SEEN)?, &book.name_of(title))?;
                upload.sheets.push(Sheet::new(book, title, header, mapping)?);
            }
            if upload.sheets.is_empty() {
                let wanted = listed(template.sheets.iter().map(|sheet| printable(&sheet.data_sheet)));
                return Err(Error::usage(
                    "--template",
                    format!("is for sheets named {wanted}, and the data has none of them"),
                ));
            }
        } else {
            for title in &titles {
                upload.sheets.extend(Sheet::marked(book, title)?);
            }
            for sheet in &upload.sheets {
                let is_unused = |name: &&str| !is_marker(name) && !is_validity(name) && !name.starts_with('_');
                let unused = listed(sheet.header.cells().map(|cell| cell.text.trim()).filter(is_unused).map(printable));
                upload.notes.extend(
                    (!unused.is_empty()).then(|| format!("{}: passed over {unused}, for want of a marker", sheet.name)),
                );
            }
        }
        let others = titles.iter().filter(|title| upload.sheets.iter().all(|sheet| sheet.title != **title));
        let others = others
            .map(|title| format!("passed over {}, which nothing maps to an entity", book.name_of(title)))
            .collect_vec();
        upload.notes.extend(others);
        upload.sheets = parents_first(upload.sheets)?;
        Ok(Some(upload).filter(|upload| !upload.sheets.is_empty()))
    }
}

fn parents_first(mut waiting: Vec<Sheet>) -> Result<Vec<Sheet>> {
    if let Some(second) = waiting.iter().duplicates_by(|sheet| names::fold(&sheet.mapping.entity)).next() {
        let cause =
            format!("is the second sheet of {}; join the two, or load each alone by its name", second.mapping.entity);
        return Err(Error::unreadable(&second.name, None, cause));
    }
    let mut ordered = Vec::new();
    while let Some(first) = waiting.first() {
        let is_waiting = |entity: &str| waiting.iter().any(|other| names::same(&other.mapping.entity, entity));
        let ready =
            waiting.iter().position(|sheet| !sheet.mapping.parents.iter().any(|parent| is_waiting(&parent.entity)));
        let cycle = || {
            Error::unreadable(
                &first.name,
                None,
                "refers to sheets that refer to each other; take one of those references out",
            )
        };
        let ready = ready.ok_or_else(cycle)?;
        ordered.push(waiting.remove(ready));
    }
    Ok(ordered)
}
