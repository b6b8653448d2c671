//! CSV and its relatives.

mod header;
mod split;

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::DataType;
use itertools::Itertools;
use samekey_core::report::counted;
use samekey_core::rows::{batch, field};
use samekey_core::values::{Profile, Style, pack};
use samekey_core::{Error, Result, names};

use super::blocks::{BLOCK_BYTES, Block, Blocks, Fault, Parsed, as_text, text_column};
use super::{Chunk, Input, Malformed, Options, Stream, header_fault};
use split::{Cell, NULL, QuoteFault, Record, Splitter};

pub(super) fn read(name: &str, usual_separator: u8, source: Stream<'_>, options: Options<'_>) -> Result<Input> {
    let mut blocks = Blocks::open(name, source)?;
    let mut input = Input { name: name.to_owned(), digest: 0, header: None, chunks: Vec::new(), notes: Vec::new() };
    let header = header::find(&blocks.pending, usual_separator, options.labels);
    if !blocks.at_end && header.as_ref().is_none_or(|header| header.bytes >= blocks.pending.len()) {
        return Err(Error::unreadable(name, Some(1), "has no header that ends in its first MiB, which is the limit"));
    }
    let Some(header) = header else { return Ok(input) };
    as_text(&blocks.pending[..header.bytes]).map_err(|fault| fault.into_error(name, 1))?;
    blocks.pending.drain(..header.bytes);
    let named =
        |(at, name): (usize, &String)| if name.is_empty() { format!("column_{}", at + 1) } else { name.clone() };
    let columns = header.names.iter().enumerate().map(named).collect_vec();
    if let Some(fault) = header_fault(&columns) {
        return Err(Error::unreadable(name, Some(u64::from(header.line) + 1), fault));
    }
    if header.title_lines > 0 {
        input
            .notes
            .push(format!("{name}: passed over {} above the header", counted(header.title_lines as u64, "line")));
    }

    let is_label = columns.iter().map(|name| options.labels.iter().any(|label| names::same(label, name))).collect();
    let parser = Parser { separator: header.separator, columns: &columns, is_label, options };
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
    is_label: Vec<bool>,
    options: Options<'a>,
}

fn bytes_of<'a>(bytes: &'a [u8], cell: &Cell) -> Option<&'a [u8]> {
    bytes.get(cell.start as usize..cell.end as usize)
}

impl Parser<'_> {
    fn parse(&self, Block { mut bytes, .. }: Block) -> Parsed {
        as_text(&bytes)?;
        let width = self.columns.len();
        let mut cells: Vec<Cell> = Vec::with_capacity(bytes.len() / 4);
        let (mut lines, mut malformed, mut escaped) = (Vec::new(), Vec::new(), Vec::new());
        let mut splitter = Splitter::new(&bytes, self.separator);
        while let Some(record) = splitter.next(&mut cells) {
            let first = cells.len() - record.cells;
            let is_blank = |cell: &Cell| bytes_of(&bytes, cell).is_none_or(|text| text.trim_ascii().is_empty());
            if record.fault.is_none() && cells[first..].iter().all(is_blank) {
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
        for null in self.options.null {
            let is_null =
                |cell: &&mut Cell| bytes_of(&bytes, cell).is_some_and(|text| text.trim_ascii() == null.as_bytes());
            cells.iter_mut().filter(is_null).for_each(|cell| *cell = NULL);
        }

        let column = |at: usize| {
            self.column(at, &bytes, cells.chunks_exact(width).map(|row| row[at].start as usize..row[at].end as usize))
        };
        let (arrays, profiles): (Vec<_>, _) = (0..width).map(column).collect::<Result<_>>()?;
        let fields =
            self.columns.iter().zip(&arrays).map(|(name, array)| field(name, array.data_type().clone())).collect_vec();
        let mut chunk = Chunk::hold(batch(&fields, arrays, lines.len())?, Style::Untyped, 0, self.options.spool)?;
        (chunk.profiles, chunk.malformed) = (profiles, malformed);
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

    fn column(
        &self,
        at: usize,
        bytes: &[u8],
        cells: impl ExactSizeIterator<Item = Range<usize>> + Clone,
    ) -> Result<(ArrayRef, Profile)> {
        if self.options.labels_only {
            // A label is text unless all its values are times, which the first one mostly rules out.
            let mut profile = Profile::default();
            let first = cells.clone().find_map(|cell| str::from_utf8(bytes.get(cell)?).ok());
            first.filter(|_| self.is_label[at]).inspect(|cell| profile.add_cell(cell));
            match self.is_label[at] {
                false => return Ok((new_null_array(&DataType::Null, cells.len()), profile)),
                true if profile.has_numbers() => return Ok((text_column(bytes, cells)?, profile)),
                true => {}
            }
        }
        if let Some(packed) = pack(bytes, cells.clone()) {
            let profile = Profile::of(&packed)?;
            return Ok((if self.is_label[at] { text_column(bytes, cells)? } else { packed }, profile));
        }
        let texts = text_column(bytes, cells)?;
        let mut profile = Profile::default();
        texts.as_string::<i32>().iter().flatten().for_each(|cell| profile.add_cell(cell));
        Ok((texts, profile))
    }
}
