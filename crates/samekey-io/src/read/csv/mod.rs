//! CSV and its relatives.

mod header;
mod padding;
mod split;

use itertools::Itertools;
use samekey_core::report::counted;
use samekey_core::{Error, Result};

use super::blocks::{BLOCK_BYTES, Block, Blocks, Fault, Parsed, as_text};
use super::grid::{self, NULL, Span, bytes_of};
use super::{Input, Layout, Malformed, Options, Stream, header_fault};
pub(super) use padding::Padding;
use split::{QuoteFault, Record, Splitter};

pub(super) fn read(name: &str, usual_separator: u8, source: Stream<'_>, options: Options<'_>) -> Result<Input> {
    let mut blocks = Blocks::open(name, source)?;
    let mut input = Input::empty(name);
    let mut header = header::find(&blocks.pending, usual_separator, options.labels);
    let padding = header.as_ref().and_then(|found| {
        Some((found.start, Padding::of(&blocks.pending[found.start..found.bytes], found.separator)?))
    });
    if let Some((start, padding)) = padding {
        blocks.strip(start, padding);
        header = header::find(&blocks.pending, usual_separator, options.labels);
    }
    if !blocks.at_end && header.as_ref().is_none_or(|header| header.bytes >= blocks.pending.len()) {
        return Err(Error::unreadable(name, Some(1), "has no header that ends in its first MiB, which is the limit"));
    }
    let Some(header) = header else { return Ok(input) };
    as_text(&blocks.pending[..header.bytes]).map_err(|fault| fault.into_error(name, 1))?;
    blocks.pending.drain(..header.bytes);
    let columns = header.names.iter().enumerate().map(|(at, name)| grid::column_name(at, name)).collect_vec();
    if let Some(fault) = header_fault(&columns) {
        return Err(Error::unreadable(name, Some(u64::from(header.line) + 1), fault));
    }
    input.notes.extend(grid::title_note(name, header.title_lines, "line"));

    let parser = Parser { separator: header.separator, columns: &columns, options };
    // A wide file gets larger blocks, so that each column of a chunk is worth an array.
    let size = BLOCK_BYTES.max(columns.len() << 12);
    let cut = |bytes: &[u8]| split::last_record_end(bytes, header.separator);
    (input.chunks, input.digest) =
        blocks.parse(u64::from(header.lines) + 1, size, cut, |_, block| parser.parse(block))?;

    // A spreadsheet's spare columns have neither name nor values.
    let is_used =
        |at: usize| !header.names[at].is_empty() || input.chunks.iter().any(|chunk| !chunk.profiles[at].is_empty());
    input.header = Some((0..columns.len()).filter(|&at| is_used(at)).map(|at| columns[at].clone()).collect());
    Ok(input)
}

struct Parser<'a> {
    separator: u8,
    columns: &'a [String],
    options: Options<'a>,
}

impl Parser<'_> {
    fn parse(&self, Block { mut bytes, .. }: Block) -> Parsed {
        as_text(&bytes)?;
        let width = self.columns.len();
        let mut cells: Vec<Span> = Vec::with_capacity(bytes.len() / 4);
        let (mut lines, mut malformed, mut escaped) = (Vec::new(), Vec::new(), Vec::new());
        let mut splitter = Splitter::new(&bytes, self.separator);
        while let Some(record) = splitter.next(&mut cells) {
            let first = cells.len() - record.cells;
            let is_blank = |cell: &Span| bytes_of(&bytes, cell).is_none_or(|text| text.trim_ascii().is_empty());
            // Files that were joined end to end have their header again.
            let is_name = |(cell, name): (&Span, &String)| {
                bytes_of(&bytes, cell)
                    .is_some_and(|text| text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text) == name.as_bytes())
            };
            let is_header = width > 1 && record.cells == width && cells[first..].iter().zip(self.columns).all(is_name);
            if record.fault.is_none() && (cells[first..].iter().all(is_blank) || is_header) {
                cells.truncate(first);
                continue;
            }
            if record.cells != width || record.fault.is_some() {
                let text = String::from_utf8_lossy(&bytes[record.span.clone()]).into_owned();
                malformed.push(Malformed { row: lines.len() as u32, cause: self.cause(&record)?, text });
                // Any later cell may have slid into the wrong column, and a lone cell may have been cut short.
                let is_first_sound = record.fault.is_none() && record.cells > 1 && record.breaks == 0;
                cells.truncate(first + usize::from(is_first_sound));
                cells.resize(first + width, NULL);
            }
            escaped.extend(record.has_escapes.then_some(first));
            lines.push(record.line);
        }
        let breaks = splitter.line;
        for first in escaped {
            cells[first..first + width].iter_mut().for_each(|cell| split::unescape(&mut bytes, cell));
        }
        // A field written as ="007" keeps its zeros in Excel.
        if memchr::memmem::find(&bytes, b"=\"").is_some() {
            let is_quoted = |cell: &Span| cell.start > 0 && bytes[cell.start as usize - 1] == b'"';
            let is_wrapped = |cell: &&mut Span| {
                matches!(bytes_of(&bytes, cell), Some([b'=', b'"', inner @ .., b'"']) if !inner.contains(&b'"'))
                    && !is_quoted(cell)
            };
            cells.iter_mut().filter(is_wrapped).for_each(|cell| *cell = cell.start + 2..cell.end - 1);
        }
        let mut chunk = grid::chunk(self.columns, &bytes, &mut cells, self.options)?;
        (chunk.layout, chunk.malformed) = (Layout::Delimited(self.separator), malformed);
        Ok((chunk.on_lines(lines), breaks.into()))
    }

    /// What is wrong with a record. A quote that swallowed other rows leaves no telling where they are.
    fn cause(&self, record: &Record) -> Result<String, Fault> {
        const HOW: &str = "close it, and write a quote inside a quoted field as \"\"";
        match record.fault {
            Some(fault) if fault == QuoteFault::NeverClosed || record.breaks > 0 => {
                Err(Fault::At(record.line.into(), format!("a quote opens a field and is never closed; {HOW}")))
            }
            Some(_) => Ok("text follows a closing quote; write a quote inside a quoted field as \"\"".to_owned()),
            None => {
                Ok(format!("has {}, and the header has {}", counted(record.cells as u64, "field"), self.columns.len()))
            }
        }
    }
}
