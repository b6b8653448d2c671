//! Splits delimited text into cells, looking at 64 bytes at a time.
//!
//! A quote opens a field only as its first byte; anywhere else it is text, as in `5" pipe`. Libraries that find
//! quoted stretches by counting quotes would join every row between two such quotes into one.

use std::ops::Range;

use wide::u8x16;

use crate::read::grid::{NULL, Span as Cell};

/// One record, whose cells are the last `cells` of the list.
pub(super) struct Record {
    pub cells: usize,
    /// Its bytes, without the line break.
    pub span: Range<usize>,
    /// Line breaks before it, and inside it.
    pub line: u32,
    pub breaks: u32,
    pub has_escapes: bool,
    pub fault: Option<QuoteFault>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum QuoteFault {
    NeverClosed,
    TextAfterClose,
}

/// The positions of the separators, quotes and line breaks.
struct Marks<'a> {
    bytes: &'a [u8],
    separator: u8,
    base: usize,
    /// The marks not yet passed in the 64 bytes from `base`, and which of all its marks are not separators.
    mask: u64,
    others: u64,
}

impl<'a> Marks<'a> {
    fn new(bytes: &'a [u8], separator: u8) -> Self {
        let mut marks = Self { bytes, separator, base: 0, mask: 0, others: 0 };
        marks.load();
        marks
    }

    #[inline]
    fn load(&mut self) {
        let rest = &self.bytes[self.base..];
        let window = rest.first_chunk::<64>().copied().unwrap_or_else(|| padded(rest));
        (self.mask, self.others) = (0, 0);
        for (at, lane) in window.as_chunks::<16>().0.iter().enumerate() {
            let is = |byte| u8x16::from(*lane).simd_eq(u8x16::splat(byte));
            self.others |= u64::from((is(b'"') | is(b'\n') | is(b'\r')).to_bitmask()) << (at * 16);
            self.mask |= u64::from(is(self.separator).to_bitmask()) << (at * 16);
        }
        self.mask |= self.others;
    }

    /// Appends the cells that end at the separators before any other mark in this window. Returns the next one's start.
    #[inline(always)]
    fn plain_cells(&mut self, start: usize, cells: &mut Vec<Cell>) -> usize {
        let others = self.mask & self.others;
        let (mut run, mut start, base) = (self.mask & !others & others.wrapping_sub(1), start as u32, self.base as u32);
        self.mask ^= run;
        cells.extend((0..run.count_ones()).map(|_| {
            let end = base + run.trailing_zeros();
            run &= run - 1;
            let cell = std::mem::replace(&mut start, end + 1)..end;
            if cell.is_empty() { NULL } else { cell }
        }));
        start as usize
    }
}

#[cold]
fn padded(rest: &[u8]) -> [u8; 64] {
    std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0))
}

impl Iterator for Marks<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.mask == 0 {
            if self.base + 64 >= self.bytes.len() {
                return None;
            }
            self.base += 64;
            self.load();
        }
        let at = self.base + self.mask.trailing_zeros() as usize;
        self.mask &= self.mask - 1;
        Some(at)
    }
}

pub(super) struct Splitter<'a> {
    marks: Marks<'a>,
    /// Where the next record starts.
    pub start: usize,
    /// The line breaks passed.
    pub line: u32,
}

impl<'a> Splitter<'a> {
    pub fn new(bytes: &'a [u8], separator: u8) -> Self {
        Self { marks: Marks::new(bytes, separator), start: 0, line: 0 }
    }

    /// Appends the next record's cells.
    #[inline]
    pub fn next(&mut self, cells: &mut Vec<Cell>) -> Option<Record> {
        let (bytes, separator) = (self.marks.bytes, self.marks.separator);
        if self.start >= bytes.len() {
            return None;
        }
        let (before, span) = (cells.len(), self.start..self.start);
        let mut record = Record { cells: 0, span, line: self.line, breaks: 0, has_escapes: false, fault: None };
        let (mut field, mut closed_at) = (self.start, None);
        let end = loop {
            if closed_at.is_none() {
                field = self.marks.plain_cells(field, cells);
            }
            let at = self.marks.next().unwrap_or(bytes.len());
            let byte = bytes.get(at).copied().unwrap_or(b'\n');
            if byte == b'"' {
                if at == field {
                    closed_at = Some(self.closing_quote(&mut record));
                }
                continue;
            }
            cells.push(match closed_at.take() {
                None if at == field => NULL,
                None => field as u32..at as u32,
                Some(close) => {
                    if close + 1 < at && !bytes[close + 1..at].trim_ascii().is_empty() {
                        record.fault = Some(QuoteFault::TextAfterClose);
                    }
                    field as u32 + 1..close as u32
                }
            });
            field = at + 1;
            if byte != separator {
                break at;
            }
        };
        // A run of carriage returns before a line feed is one break, however often the file was converted.
        let returns = bytes[end..].iter().take(2).take_while(|&&byte| byte == b'\r').count();
        let extra = if bytes.get(end + returns) == Some(&b'\n') { returns } else { 0 };
        self.marks.by_ref().take(extra).for_each(drop);
        self.start = end + 1 + extra;
        self.line += record.breaks + 1;
        (record.cells, record.span.end) = (cells.len() - before, end);
        Some(record)
    }

    fn closing_quote(&mut self, record: &mut Record) -> usize {
        let bytes = self.marks.bytes;
        while let Some(at) = self.marks.next() {
            match bytes[at] {
                b'"' if bytes.get(at + 1) == Some(&b'"') => {
                    record.has_escapes = true;
                    self.marks.next();
                }
                b'"' => return at,
                byte => record.breaks += u32::from(byte == b'\n'),
            }
        }
        record.fault = Some(QuoteFault::NeverClosed);
        bytes.len()
    }
}

/// The end of the last whole record in `bytes`, which start at a record.
pub(super) fn last_record_end(bytes: &[u8], separator: u8) -> Option<usize> {
    let ends_field = |byte: u8| byte == separator || byte == b'\n' || byte == b'\r';
    // A last carriage return may yet be followed by its line feed.
    let bytes = &bytes[..bytes.iter().rposition(|&byte| byte != b'\r')? + 1];
    let mut end = memchr::memrchr2(b'\n', b'\r', bytes)?;
    loop {
        // A lone quote that ends a field either closes it or is text. Either way, no quote is open after it.
        let ends_quoting =
            |&at: &usize| at > 0 && bytes[at - 1] != b'"' && !ends_field(bytes[at - 1]) && ends_field(bytes[at + 1]);
        let from = memchr::memrchr_iter(b'"', &bytes[..end]).find(ends_quoting).map_or(0, |at| at + 1);
        let mut quotes = memchr::memchr_iter(b'"', &bytes[from..end]).map(|at| from + at);
        let mut open = None;
        while let Some(at) = quotes.next() {
            match open {
                None => open = (at == 0 || ends_field(bytes[at - 1])).then_some(at),
                Some(_) if bytes[at + 1] == b'"' => drop(quotes.next()),
                Some(_) => open = None,
            }
        }
        match open {
            None => return Some(end + 1),
            Some(open) => end = memchr::memrchr2(b'\n', b'\r', &bytes[..open])?,
        }
    }
}

/// Turns each `""` in a quoted cell into `"`, in place.
pub(super) fn unescape(bytes: &mut [u8], cell: &mut Cell) {
    let (start, end) = (cell.start as usize, cell.end as usize);
    if start == 0 || start >= end || bytes[start - 1] != b'"' {
        return;
    }
    let (mut from, mut to) = (start, start);
    while from < end {
        bytes[to] = bytes[from];
        from += 1 + usize::from(bytes[from] == b'"');
        to += 1;
    }
    cell.end = to as u32;
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn text_is_only_ever_cut_between_records() {
        for text in (0..8).map(|_| *b"a,\"\n").multi_cartesian_product() {
            let (mut splitter, mut ends) = (Splitter::new(&text, b','), Vec::new());
            while splitter.next(&mut Vec::new()).is_some() {
                ends.push(splitter.start);
            }
            let expected = ends.into_iter().rfind(|&end| end <= text.len());
            assert_eq!(last_record_end(&text, b','), expected, "{}", text.escape_ascii());
        }
    }
}
