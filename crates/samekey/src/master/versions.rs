//! Orders the dated rows of one entity.

use itertools::Itertools;
use samekey_core::rows::{Rows, Spool};
use samekey_core::values::{Time, naive, to_text};
use samekey_core::{Result, names};
use samekey_io::read::SheetTable;
use samekey_io::workbook::{Cell, Kind, Row};

use super::book::{Sheet, at_cell};
use crate::batch::{Manner, plain_batch};

/// Each is a date and its time of day. The highest start wins, and of equal starts the highest end.
const VALIDITY: [[&str; 2]; 2] = [["START_DATE", "START_TIME"], ["END_DATE", "END_TIME"]];

/// A row's start and end. No date is before every date.
pub(super) type Rank = [Option<i64>; 2];

pub(super) fn is_validity(name: &str) -> bool {
    VALIDITY.as_flattened().iter().any(|known| names::same(known, name.trim()))
}

/// The rank of each row. Dates are read only if some of the rows `compete`.
pub(super) fn ranks(sheet: &Sheet, competes: &[bool], manner: Manner<'_>, spool: &dyn Spool) -> Result<Vec<Rank>> {
    let mut ranks = vec![Rank::default(); sheet.rows.len()];
    let column = |name: &str| {
        let named = sheet.header.cells().find(|cell| names::same(cell.text.trim(), name)).map(|cell| cell.column);
        named.or_else(|| Some(sheet.mapping.property(name)?.columns.first()?.1))
    };
    let given =
        VALIDITY.iter().enumerate().filter_map(|(at, [date, time])| Some((at, *date, column(date)?, column(time))));
    for (at, name, date, time) in given.filter(|_| competes.contains(&true)) {
        let (mut row, names) = (Row::default(), [name.to_owned()]);
        row.push(Cell { column: date, text: name, kind: Kind::Text });
        let mut table = SheetTable::new(&sheet.name, &row, manner.options(&names, spool))?;
        for theirs in &sheet.rows {
            let (day, clock) = (theirs.text(date), time.map_or("", |time| theirs.text(time)));
            let whole =
                format!("{} {}", day.trim_end_matches("T00:00:00"), clock.rsplit('T').next().unwrap_or_default());
            row.start(theirs.number);
            row.push(Cell { column: date, text: if day.is_empty() { "" } else { &whole }, kind: Kind::Text });
            table.push(&row)?;
        }
        let inputs = [table.finish()?];
        let mut batch = plain_batch(&inputs, &names, manner.notation)?;
        batch.respell(&[Some(naive())], true, spool)?;
        let texts =
            (0..batch.parts()).map(|part| to_text(&batch.read(part, &batch.fields, &batch.live(part)?)?[0], None));
        let texts: Vec<_> = texts.try_collect()?;
        for (row, text) in texts.iter().flatten().enumerate().filter(|(row, _)| competes[*row]) {
            let unreadable = || {
                at_cell(
                    &sheet.name,
                    sheet.rows[row].number,
                    date,
                    format!("its {name} is no date, and is needed to order the rows of its key"),
                )
            };
            ranks[row][at] = text
                .filter(|text| !text.is_empty())
                .map(|text| Time::parse(text.as_bytes()).ok_or_else(unreadable))
                .transpose()?
                .map(|time| time.micros);
        }
    }
    Ok(ranks)
}
