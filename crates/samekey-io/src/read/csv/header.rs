//! Finds the separator and the header, below any title.

use itertools::Itertools;

use super::split::{Splitter, unescape};
use crate::read::title::{self, ROWS_SEEN, TopRow};

const SEPARATORS: [u8; 4] = *b",\t;|";

pub(super) struct Header {
    pub separator: u8,
    /// Trimmed, and empty where a column has no name.
    pub names: Vec<String>,
    /// Its line, counted from 0.
    pub line: u32,
    /// The byte that it starts at.
    pub start: usize,
    /// The bytes and lines up to the first row.
    pub bytes: usize,
    pub lines: u32,
    /// How many lines above it were not blank.
    pub title_lines: usize,
}

/// The header at the start of `text`, unless all of it is blank.
pub(super) fn find(text: &[u8], usual: u8, expected: &[String]) -> Option<Header> {
    // Excel names the separator on a line of its own.
    let first_line = text.split(|&byte| byte == b'\n').next()?.trim_ascii_end();
    let declared = match first_line.strip_prefix(b"\"").and_then(|line| line.strip_suffix(b"\"")).unwrap_or(first_line)
    {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', rest @ ..] if rest.len() < 2 => {
            Some(*rest.first().unwrap_or(&b'\t'))
        }
        _ => None,
    };
    if let Some(separator) = declared.filter(|&byte| byte == b'\t' || (byte.is_ascii_punctuation() && byte != b'"')) {
        return Some(read_with(text, separator, 1, expected)?.1);
    }
    let others = SEPARATORS.into_iter().filter(|&other| other != usual && memchr::memchr(other, text).is_some());
    let others =
        others.filter_map(|other| read_with(text, other, 0, expected)).filter(|(_, header)| header.names.len() > 1);
    let usual = read_with(text, usual, 0, expected)?;
    Some(others.fold(usual, |best, other| if other.0 > best.0 { other } else { best }).1)
}

/// The header under one separator, and how well that reading went.
fn read_with(text: &[u8], separator: u8, skipped: usize, expected: &[String]) -> Option<(impl Ord, Header)> {
    let (mut splitter, mut cells) = (Splitter::new(text, separator), Vec::new());
    let mut is_set_off = false;
    let rows = std::iter::from_fn(|| {
        cells.clear();
        let record = splitter.next(&mut cells)?;
        let mut bytes = text[record.span.clone()].to_vec();
        let cells = cells.iter().map(|cell| {
            let shift = |at: u32| at.saturating_sub(record.span.start as u32);
            let mut cell = shift(cell.start)..shift(cell.end);
            unescape(&mut bytes, &mut cell);
            String::from_utf8_lossy(bytes.get(cell.start as usize..cell.end as usize).unwrap_or_default())
                .trim()
                .to_owned()
        });
        let row = TopRow { cells: cells.collect(), is_set_off };
        is_set_off = row.filled() == 0;
        Some((row, (record.span.start, record.line, splitter.start.min(text.len()), splitter.line)))
    });
    let mut cells_seen = 0;
    let rows =
        rows.skip(skipped).filter(|(row, _)| row.filled() > 0).take(ROWS_SEEN).take_while_inclusive(|(row, _)| {
            cells_seen += row.cells.len();
            cells_seen < 4 * super::super::MAX_COLUMNS
        });
    let (rows, places): (Vec<_>, Vec<_>) = rows.unzip();
    let named = title::named(&rows, expected);
    let at = named.unwrap_or_else(|| title::shaped(&rows));
    let (header, below) = (rows.get(at)?, &rows[at + 1..]);

    let mut names = header.cells.clone();
    let ends_in_separator = |row: &TopRow| row.cells.len() == names.len() + 1 && row.cells[names.len()].is_empty();
    if !below.is_empty() && below.iter().all(ends_in_separator) {
        names.push(String::new());
    }
    let (score, (start, line, bytes, lines)) =
        ((named.is_some(), names.len() > 1, title::is_regular(&rows, at), names.len()), places[at]);
    Some((score, Header { separator, names, line, start, bytes, lines, title_lines: at }))
}
