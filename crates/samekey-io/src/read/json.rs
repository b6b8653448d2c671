//! JSON Lines, and JSON that is an array of records or records one after another.

use std::ops::Range;

use arrow::array::{Array, BooleanBufferBuilder};
use foldhash::HashMap;
use itertools::Itertools;
use samekey_core::report::printable;
use samekey_core::rows::{batch, field};
use samekey_core::values::{JsonFields, JsonText, Profile, Style, pack};
use samekey_core::{Result, names};

use super::blocks::{BLOCK_BYTES, Block, Blocks, Fault, Parsed, as_text, line_breaks, text_column};
use super::events::Flattener;
use super::{Chunk, Input, MAX_COLUMNS, Malformed, Options, Stream, header_fault};
use crate::Format;

const NO_RECORD: &str = "is not a record: each must be a JSON object";
const MOST_LEVELS: usize = 1000;

pub(super) fn read(name: &str, format: Format, source: Stream<'_>, options: Options<'_>) -> Result<Input> {
    let blocks = Blocks::open(name, source)?;
    let start = blocks.pending.trim_ascii_start();
    let is_array = start.starts_with(b"[");
    let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let is_lines = serde_json::from_slice::<JsonFields<'_>>(first_line).is_ok()
        || (format != Format::Json && !is_array && first_line.trim_ascii() != b"{");
    let (chunks, digest) = if is_lines {
        let cut = |bytes: &[u8]| memchr::memrchr(b'\n', bytes).map(|at| at + 1);
        blocks.parse(1, BLOCK_BYTES, cut, |_, block| parse_lines(&block, options))?
    } else {
        blocks.parse(1, BLOCK_BYTES, last_record_end, |at, block| parse_run(&block, is_array, at == 0, options))?
    };
    Ok(Input { name: name.to_owned(), digest, header: None, chunks, notes: Vec::new() })
}

/// Each bracket outside a string, with its position.
fn brackets(bytes: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let (mut in_string, mut escaped) = (false, usize::MAX);
    bytes.iter().copied().enumerate().filter(move |&(at, byte)| {
        match byte {
            b'\\' if at != escaped => escaped = at + 1,
            b'"' if at != escaped => in_string = !in_string,
            b'{' | b'}' | b'[' | b']' => return !in_string,
            _ => {}
        }
        false
    })
}

/// The end of the last outermost object.
fn last_record_end(bytes: &[u8]) -> Option<usize> {
    let mut depth = 0i64;
    let ends = brackets(bytes).filter(|&(_, byte)| {
        depth += i64::from(byte == b'{') - i64::from(byte == b'}');
        byte == b'}' && depth <= 0
    });
    ends.last().map(|(at, _)| at + 1)
}

fn is_too_deep(record: &str) -> bool {
    let mut depth = 0usize;
    record.len() > MOST_LEVELS
        && memchr::memchr2_iter(b'[', b'{', record.as_bytes()).nth(MOST_LEVELS).is_some()
        && brackets(record.as_bytes()).any(|(_, byte)| {
            depth = if matches!(byte, b'{' | b'[') { depth + 1 } else { depth.saturating_sub(1) };
            depth > MOST_LEVELS
        })
}

/// What serde found wrong, without its position or the value that it met.
pub(super) fn cause(error: &serde_json::Error) -> String {
    if error.is_data() {
        return NO_RECORD.to_owned();
    }
    format!("is not valid JSON ({})", error.to_string().split(" at line ").next().unwrap_or_default())
}

fn parse_lines(block: &Block, options: Options<'_>) -> Parsed {
    let lines = (0..).zip(as_text(&block.bytes)?.lines()).filter(|(_, text)| !text.trim_ascii().is_empty());
    parse_each(lines, line_breaks(&block.bytes), options)
}

/// The chunk of some records or change events, each with its line.
fn parse_each<'a>(texts: impl Iterator<Item = (u32, &'a str)>, breaks: u64, options: Options<'a>) -> Parsed {
    let parsed = |text| serde_json::from_str(text).map_err(|error| cause(&error));
    let Some(mut events) = options.events.map(Flattener::new) else {
        let mut records = Records::new(options);
        texts.into_iter().try_for_each(|(line, text)| records.add(line, text, parsed(text)))?;
        return records.finish(breaks);
    };
    let flattened = texts.map(|(line, text)| (line, text, events.flatten(text))).collect_vec();
    let mut records = Records::new(options);
    for (line, text, flat) in &flattened {
        match flat {
            Ok(flat) => flat.iter().try_for_each(|flat| {
                records.add(*line, flat, serde_json::from_str(flat).map_err(|error| cause(&error)))
            })?,
            Err(cause) => records.add(*line, text, Err(cause.clone()))?,
        }
    }
    records.finish(breaks)
}

fn parse_run(block: &Block, is_array: bool, is_first: bool, options: Options<'_>) -> Parsed {
    let text = as_text(&block.bytes)?;
    let line_of = |rest: &str| line_breaks(&block.bytes[..text.len() - rest.len()]);
    let (mut records, mut events) = (Records::new(options), Vec::new());
    let (mut rest, mut counted, mut line) = (text.trim_ascii_start(), 0, 0);
    let mut lead = if is_first { "[" } else { "," };
    loop {
        if is_array {
            let is_empty = lead == "[" && rest.get(1..).is_some_and(|inside| inside.trim_ascii() == "]");
            if is_empty || (block.is_last && rest.trim_ascii_end() == "]") || (!block.is_last && rest.is_empty()) {
                break;
            }
            let cause = "is not valid JSON (expected `,` or a closing `]` and nothing after it)";
            rest =
                rest.strip_prefix(lead).ok_or_else(|| Fault::At(line_of(rest), cause.to_owned()))?.trim_ascii_start();
            lead = ",";
        }
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<Option<JsonFields<'_>>>();
        let Some(parsed) = stream.next() else {
            if is_array {
                return Err(Fault::At(line_of(rest), "ends before its closing `]`; get a whole copy".to_owned()));
            }
            break;
        };
        let start = text.len() - rest.len();
        line += line_breaks(&block.bytes[std::mem::replace(&mut counted, start)..start]);
        let fields = parsed.map_err(|error| Fault::At(line + error.line().saturating_sub(1) as u64, cause(&error)))?;
        let (record, after) = rest.split_at(stream.byte_offset());
        match options.events {
            Some(_) => events.push((line as u32, record)),
            None => records.add(line as u32, record, fields.ok_or_else(|| NO_RECORD.to_owned()))?,
        }
        rest = after.trim_ascii_start();
    }
    let breaks = line_breaks(&block.bytes);
    if events.is_empty() { records.finish(breaks) } else { parse_each(events.into_iter(), breaks, options) }
}

struct Column<'a> {
    name: String,
    /// The records that have the field.
    cells: Vec<(u32, JsonText<'a>)>,
}

struct Records<'a> {
    options: Options<'a>,
    columns: Vec<Column<'a>>,
    by_name: HashMap<String, usize>,
    lines: Vec<u32>,
    malformed: Vec<Malformed>,
}

impl<'a> Records<'a> {
    fn new(options: Options<'a>) -> Self {
        Self { options, columns: Vec::new(), by_name: HashMap::default(), lines: Vec::new(), malformed: Vec::new() }
    }

    fn add(&mut self, line: u32, text: &str, fields: Result<JsonFields<'a>, String>) -> Result<(), Fault> {
        if is_too_deep(text) {
            return Err(Fault::At(line.into(), "is nested more than 1,000 levels deep, which is the limit".to_owned()));
        }
        let row = self.lines.len() as u32;
        self.lines.push(line);
        if let Err(cause) = fields.and_then(|fields| self.add_fields(row, fields)) {
            self.columns.iter_mut().for_each(|column| drop(column.cells.pop_if(|cell| cell.0 == row)));
            self.malformed.push(Malformed { row, cause, text: text.to_owned() });
        }
        match (self.columns.len() > MAX_COLUMNS)
            .then(|| self.columns.iter().map(|column| column.name.clone()).collect_vec())
        {
            Some(names) => Err(Fault::At(line.into(), header_fault(&names).unwrap_or_default())),
            None => Ok(()),
        }
    }

    fn add_fields(&mut self, row: u32, JsonFields(fields): JsonFields<'a>) -> Result<(), String> {
        let mut next = 0;
        for (name, raw) in fields {
            // Fields usually come in the same order in every record.
            if self.columns.get(next).is_none_or(|column| column.name != name) {
                if name.is_empty() || name.contains('\0') {
                    return Err("has a field whose name is empty or holds a NUL".to_owned());
                }
                next = *self.by_name.entry(names::fold(&name)).or_insert_with(|| {
                    self.columns.push(Column { name: name.to_string(), cells: Vec::new() });
                    self.columns.len() - 1
                });
            }
            let cells = &mut self.columns[next].cells;
            if cells.last().is_some_and(|cell| cell.0 == row) {
                return Err(format!("has the field `{}` twice (letter case aside)", printable(&name)));
            }
            cells.push(match JsonText::new(raw).map_err(|error| cause(&error))? {
                JsonText::String(text) if self.options.null.iter().any(|null| *null == text) => (row, JsonText::Null),
                value => (row, value),
            });
            next += 1;
        }
        Ok(())
    }

    fn finish(self, breaks: u64) -> Parsed {
        let rows = self.lines.len();
        let (mut fields, mut arrays, mut profiles, mut present) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for Column { name, cells } in self.columns.iter().filter(|column| !column.cells.is_empty()) {
            let (mut bytes, mut has) = (Vec::new(), BooleanBufferBuilder::new(rows));
            let mut spans = vec![Range { start: 1, end: 0 }; rows];
            has.append_n(rows, false);
            for (row, value) in cells {
                has.set_bit(*row as usize, true);
                if let Some(text) = value.text() {
                    spans[*row as usize] = bytes.len()..bytes.len() + text.len();
                    bytes.extend_from_slice(text.as_bytes());
                }
            }
            let array =
                pack(&bytes, spans.iter().cloned()).map_or_else(|| text_column(&bytes, spans.iter().cloned()), Ok)?;
            // Packing has looked at every value, unless it took a string for a number.
            let has_strings = || cells.iter().any(|(_, value)| matches!(value, JsonText::String(_)));
            let is_known = array.data_type().is_temporal() || (array.data_type().is_numeric() && !has_strings());
            let mut profile = if is_known { Profile::of(&array)? } else { Profile::default() };
            cells.iter().filter(|_| !is_known).for_each(|(_, value)| profile.add_json(value));
            fields.push(field(name, array.data_type().clone()));
            arrays.push(array);
            profiles.push(profile);
            present.push((cells.len() < rows).then(|| has.finish()));
        }
        let mut chunk = Chunk::hold(batch(&fields, arrays, rows)?, Style::Json, 0, self.options.spool)?;
        (chunk.profiles, chunk.present, chunk.malformed) = (profiles, present, self.malformed);
        Ok((chunk.on_lines(self.lines), breaks))
    }
}
