//! The faulty cells of a sheet: as findings, and as a workbook to correct.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;
use itertools::Itertools;
use samekey_core::report::{Code, Finding, counted};
use samekey_core::rows::{Spool, field};
use samekey_core::values::personal;
use samekey_core::{Result, names};
use samekey_io::workbook::{Kind, Row, cell_name};
use samekey_io::write::{self, Mark, Output, Table};

use super::book::Sheet;
use crate::batch::corrected::{LINE, REASON};
use crate::stages::spooled;

/// Enough for both cells of a few pairs.
const CELLS_SHOWN: usize = 6;

#[derive(Clone, PartialEq, Eq)]
struct Fault {
    column: u32,
    code: Code,
    reason: String,
}

/// By row of a sheet.
#[derive(Clone, Default)]
pub(super) struct Faults(BTreeMap<usize, Vec<Fault>>);

impl Faults {
    pub fn add(&mut self, row: usize, column: u32, code: Code, reason: String) {
        let (faults, fault) = (self.0.entry(row).or_default(), Fault { column, code, reason });
        if !faults.contains(&fault) {
            faults.push(fault);
        }
    }

    pub fn extend(&mut self, others: Self) {
        for (row, faults) in others.0 {
            faults.into_iter().for_each(|Fault { column, code, reason }| self.add(row, column, code, reason));
        }
    }

    pub fn has(&self, row: usize) -> bool {
        self.0.contains_key(&row)
    }

    pub fn rows(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn findings(&self, sheet: &Sheet, suggestion: &str) -> Vec<Finding> {
        let cells = self.0.iter().flat_map(|(&row, faults)| {
            faults.iter().map(move |fault| ((fault.code, &fault.reason), (row, fault.column)))
        });
        let finding = |((code, reason), cells): ((Code, &String), Vec<(usize, u32)>)| {
            // Cells with one value stand together, so that a key's rows are shown side by side.
            let text = |&(row, column): &(usize, u32)| sheet.rows[row].text(column);
            let example = |cell: &(usize, u32)| match text(cell) {
                "" => format!("{} is empty", sheet.cell(cell.0, cell.1)),
                text => {
                    format!("{} has {}", sheet.cell(cell.0, cell.1), personal::shown(sheet.header.text(cell.1), text))
                }
            };
            let examples = cells.iter().sorted_by_key(|cell| text(cell)).take(CELLS_SHOWN).map(example).collect_vec();
            let rows = cells.iter().map(|cell| cell.0).dedup().count() as u64;
            Finding::new(code, rows, format!("in {}, {reason}", counted(rows, "row")), &examples, suggestion.to_owned())
        };
        cells.into_group_map().into_iter().sorted().map(finding).collect()
    }
}

/// Writes the faulty rows of each sheet under its own name and header, so that they load again once corrected.
pub(super) fn write_rejects(sheets: &[(&Sheet, &Faults)], path: &Path, spool: &dyn Spool) -> Result<()> {
    let mut parts = Vec::new();
    for (sheet, Faults(faults)) in sheets {
        let (mut taken, rows) = (foldhash::HashSet::default(), || faults.keys().map(|&row| &sheet.rows[row]));
        let used =
            sheet.header.cells().chain(rows().flat_map(|row| row.cells())).map(|cell| cell.column).sorted().dedup();
        let used = used.filter(|&column| ![LINE, REASON].contains(&sheet.header.text(column)));
        let name = |column: u32| match sheet.header.text(column) {
            name if !name.is_empty() && taken.insert(names::fold(name)) => (column, name.to_owned()),
            name => (column, format!("{name} ({})", cell_name(sheet.header.number, column)).trim().to_owned()),
        };
        let named: BTreeMap<u32, String> = used.map(name).collect();
        let own = named
            .iter()
            .map(|(&column, name)| (name.as_str(), rows().map(|row| row.cell(column).map(|cell| cell.text)).collect()));
        let reason = |faults: &Vec<Fault>| {
            Some(faults.iter().map(|fault| format!("{}: {}", fault.code, fault.reason)).join("; "))
        };
        let added = [
            (LINE, rows().map(|row| Some(row.number.to_string())).collect()),
            (REASON, faults.values().map(reason).collect()),
        ];
        let column = |(name, texts): (&str, StringArray)| (field(name, DataType::Utf8), Arc::new(texts) as ArrayRef);
        let (fields, columns): (Vec<_>, Vec<_>) = own.chain(added).map(column).unzip();
        let marks = (0..).zip(faults.values()).flat_map(|(row, faults)| faults.iter().map(move |fault| (row, fault)));
        let marks = marks.filter_map(|(row, fault)| {
            Some(Mark { row, column: named.get(&fault.column)?.clone(), note: fault.reason.clone() })
        });
        let is_number = |row: &Row, column: &u32| row.cell(*column).is_some_and(|cell| cell.kind == Kind::Number);
        let numbers = (0..).zip(rows()).flat_map(|(at, row)| {
            named.keys().positions(move |column| is_number(row, column)).map(move |column| (at, column))
        });
        parts.push((
            &sheet.title,
            spooled(&fields, &columns, spool)?,
            marks.collect_vec(),
            numbers.collect_vec(),
            fields,
        ));
    }
    let tables = parts.iter().map(|(name, rows, marks, numbers, fields)| Table {
        rows,
        fields,
        decimals: &[],
        sheet: write::Sheet { name, labels: &[], marks, numbers },
    });
    let mut output = Output::of_sheets(&tables.collect_vec(), path)?;
    output.sync()?;
    output.publish()
}
