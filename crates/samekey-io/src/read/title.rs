//! Tells a header from the title above it.

use samekey_core::names;

/// How far down a header may be, and how many rows are compared with it.
pub const ROWS_SEEN: usize = 40;

/// One of an input's first rows that are not blank.
pub(super) struct TopRow {
    /// Trimmed.
    pub cells: Vec<String>,
    /// Whether a blank row is just above it.
    pub is_set_off: bool,
}

impl TopRow {
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn first(&self) -> &str {
        self.cells.iter().find(|cell| !cell.is_empty()).map_or("", String::as_str)
    }
}

/// Whether at least half of the rows below one are as long as it.
pub(super) fn is_regular(rows: &[TopRow], at: usize) -> bool {
    let below = &rows[at + 1..];
    below.iter().filter(|row| row.cells.len() == rows[at].cells.len()).count() * 2 >= below.len()
}

/// A title has fewer cells than the header below it.
fn may_head(rows: &[TopRow], at: usize) -> bool {
    rows[..at].iter().all(|title| title.filled() < rows[at].filled())
}

/// The header, if it has one of the `expected` names.
pub(super) fn named(rows: &[TopRow], expected: &[String]) -> Option<usize> {
    let is_expected = |cell: &String| expected.iter().any(|name| names::same(name, cell));
    (0..rows.len()).find(|&at| (may_head(rows, at) || rows[at].is_set_off) && rows[at].cells.iter().any(is_expected))
}

/// The header, by the shape of the rows alone.
pub(super) fn shaped(rows: &[TopRow]) -> usize {
    let widest = rows.iter().map(TopRow::filled).max().unwrap_or(0);
    let is_word = |cell: &str| !cell.starts_with(|first: char| first.is_ascii_digit());
    let heads = |&at: &usize| {
        let (row, above) = (&rows[at], &rows[..at]);
        let is_title =
            |title: &TopRow| title.filled() == 1 || title.cells.len() < row.cells.len() || title.first().ends_with(':');
        let is_worded = row.cells.iter().all(|cell| is_word(cell));
        // Years may name columns.
        let has_years = is_word(row.first()) && row.cells.iter().all(|cell| is_word(cell) || cell.len() == 4);
        may_head(rows, at)
            && is_regular(rows, at)
            && (row.is_set_off || above.iter().all(is_title))
            && (is_worded || (has_years && (row.is_set_off || widest > 2)))
    };
    let first_over = |least: usize| rows.iter().position(|row| row.filled() > least).filter(heads);
    first_over((widest / 2).max(1)).or_else(|| first_over(1)).unwrap_or(0)
}
