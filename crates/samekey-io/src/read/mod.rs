//! Reads a file into chunks of columns, on all cores. Values stay as the file spelled them: types are settled later.

mod blocks;
mod chunk;
mod csv;
pub mod events;
mod grid;
mod json;
mod sheet;
mod title;
mod typed;
pub(crate) mod uuid;

use std::fs::File;
use std::io::{Cursor, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use chunk::{Chunk, Layout, Malformed, SheetCells};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use itertools::Itertools;
use samekey_core::report::{printable, thousands};
use samekey_core::rows::Spool;
use samekey_core::{Error, Result, names};
pub use sheet::SheetTable;
pub use title::ROWS_SEEN;

use crate::limits::Unpacked;
use crate::workbook::{Workbook, is_workbook};
use crate::{Format, Location};

/// The most columns that an input may have.
pub const MAX_COLUMNS: usize = 10_000;

/// How to read.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// Text that means null.
    pub null: &'a [String],
    /// The encoding of text that has no byte-order mark, if not UTF-8.
    pub encoding: Option<&'a str>,
    /// The format, if neither a name nor the first bytes are to decide it.
    pub format: Option<Format>,
    /// For change events, how to read them.
    pub events: Option<&'a events::Events>,
    /// Columns that the caller expects and will want as text. They tell a header from a title above it.
    pub labels: &'a [String],
    /// Whether only the `labels` will be read. Other columns may then be null, and the digest means nothing.
    pub labels_only: bool,
    /// Where the chunks go.
    pub spool: &'a dyn Spool,
    /// Told of bytes as they are read.
    pub progress: &'a (dyn Fn(u64) + Sync),
}

/// All of one file or table.
pub struct Input {
    /// What messages call it.
    pub name: String,
    /// A digest of its content.
    pub digest: u128,
    /// Its columns, if it lists them apart from its rows, as all but JSON does.
    pub header: Option<Vec<String>>,
    /// Its rows.
    pub chunks: Vec<Chunk>,
    /// What was passed over, for the user to know.
    pub notes: Vec<String>,
}

type Stream<'a> = Box<dyn Read + Send + 'a>;

impl Input {
    /// With no rows and no header.
    pub fn empty(name: &str) -> Self {
        Self { name: name.to_owned(), digest: 0, header: None, chunks: Vec::new(), notes: Vec::new() }
    }

    /// Gives a column another name.
    pub fn rename(&mut self, theirs: &str, ours: &str) {
        self.header
            .iter_mut()
            .flatten()
            .filter(|name| names::same(name, theirs))
            .for_each(|name| ours.clone_into(name));
        self.chunks.iter_mut().for_each(|chunk| chunk.rename(theirs, ours));
    }

    /// Gives one value of a column to all the rows that lack the column.
    pub fn add_constant(&mut self, name: &str, value: Option<&str>) {
        let is_named = |theirs: &String| names::same(theirs, name);
        self.header
            .iter_mut()
            .filter(|header| !header.iter().any(is_named))
            .for_each(|header| header.push(name.to_owned()));
        let lacking = self.chunks.iter_mut().filter(|chunk| !chunk.fields.iter().any(|field| is_named(field.name())));
        lacking.for_each(|chunk| chunk.add_constant(name, value));
        let named = serde_json::json!([format!("{:x}", self.digest), name, value]);
        self.digest = xxhash_rust::xxh3::xxh3_128(named.to_string().as_bytes());
    }
}

/// Reads a file, an address or standard input.
pub fn read(location: &Location, options: Options<'_>) -> Result<Input> {
    if let Location::Address(address) = location {
        return crate::web::read_plainly(&address.to_string_lossy(), options);
    }
    let mut input = read_content(location, location.name(), options)?;
    if let Location::File(_, values) = location {
        values.iter().for_each(|(name, value)| input.add_constant(name, value.as_deref()));
    }
    Ok(input)
}

/// Reads a file that messages call by another name.
pub(crate) fn read_as(path: &std::path::Path, name: &str, options: Options<'_>) -> Result<Input> {
    read_content(&Location::File(path.into(), Vec::new()), name.to_owned(), options)
}

/// Reads JSON Lines that are in memory.
pub fn read_lines(name: &str, lines: &str, options: Options<'_>) -> Result<Input> {
    json::read(name, Format::Jsonl, Box::new(lines.as_bytes()), options)
}

fn read_content(location: &Location, name: String, options: Options<'_>) -> Result<Input> {
    let path = location.path();
    let unreadable = |error: std::io::Error| Error::unreadable(&name, None, error);
    let (source, is_seekable): (Stream<'_>, bool) = match location {
        Location::Stdin => (Box::new(std::io::stdin()), false),
        Location::Drained(file) => (Box::new(&**file), false),
        _ => (Box::new(File::open(path).map_err(Error::io("read", path))?), path.is_file()),
    };
    let size = &AtomicU64::new(0);
    let progress = &|bytes| {
        size.fetch_add(bytes, Relaxed);
        (options.progress)(bytes);
    };
    let (start, source) = peek(Box::new(Counted { source, progress })).map_err(unreadable)?;
    let (plain, is_seekable): (Stream<'_>, bool) = match start.as_slice() {
        [0x1F, 0x8B, ..] => {
            (Box::new(Unpacked { source: flate2::read::MultiGzDecoder::new(source), size, grown: 0 }), false)
        }
        [0x28, 0xB5, 0x2F, 0xFD, ..] => {
            (Box::new(Unpacked { source: zstd::Decoder::new(source).map_err(unreadable)?, size, grown: 0 }), false)
        }
        _ => (source, is_seekable),
    };
    let (start, mut plain) = peek(plain).map_err(unreadable)?;
    let sheet = location.sheet();
    let format = match (start.as_slice(), options.format.or_else(|| Format::of(path))) {
        _ if is_workbook(&start) || sheet.is_some() => Format::Xlsx,
        // Many programs give this ending to text, so that Excel opens it.
        (_, Some(Format::Xls)) if start.trim_ascii_start().starts_with(b"<") => {
            return Err(Error::unreadable(
                &name,
                None,
                "is a web page or XML under a workbook's name; open it, and save it as .xlsx",
            ));
        }
        (_, Some(Format::Xls)) => Format::Tsv,
        (_, Some(named)) => named,
        ([b'P', b'A', b'R', b'1', ..], _) => Format::Parquet,
        ([b'A', b'R', b'R', b'O', b'W', b'1', ..] | [0xFF, 0xFF, 0xFF, 0xFF, ..], _) => Format::Arrow,
        _ if matches!(start.trim_ascii_start(), [b'{' | b'[', ..]) => Format::Json,
        _ => Format::Csv,
    };
    match format {
        Format::Parquet | Format::Arrow => typed::read(&name, format, is_seekable.then_some(path), plain, options),
        Format::Csv => csv::read(&name, b',', decoded(plain, options)?, options),
        Format::Tsv => csv::read(&name, b'\t', decoded(plain, options)?, options),
        Format::Json | Format::Jsonl | Format::Debezium => json::read(&name, format, decoded(plain, options)?, options),
        Format::Xlsx | Format::Xls | Format::Ods if !is_workbook(&start) => Err(damaged(&name, "it is no workbook")),
        Format::Xlsx | Format::Xls | Format::Ods => {
            let mut bytes = Vec::new();
            plain.read_to_end(&mut bytes).map_err(unreadable)?;
            sheet::read(&name, Workbook::new(&name, bytes.into())?, sheet, options)
        }
    }
}

fn decoded<'a>(bytes: Stream<'a>, options: Options<'_>) -> Result<Stream<'a>> {
    let named = |label: &str| {
        let unknown =
            || Error::usage("--encoding", format!("does not know `{label}`; try utf-8, utf-16 or windows-1252"));
        Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(unknown)
    };
    // UTF-8 is passed through and checked later, since a decoder would replace bad bytes in silence.
    let encoding = options.encoding.map(named).transpose()?.filter(|encoding| *encoding != encoding_rs::UTF_8);
    let mut decoder = DecodeReaderBytesBuilder::new();
    Ok(Box::new(decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true).build(bytes)))
}

fn peek(mut source: Stream<'_>) -> std::io::Result<(Vec<u8>, Stream<'_>)> {
    let mut start = Vec::with_capacity(16);
    source.by_ref().take(16).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(source))))
}

struct Counted<'a> {
    source: Stream<'a>,
    progress: &'a (dyn Fn(u64) + Sync),
}

impl Read for Counted<'_> {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        self.source.read(into).inspect(|&bytes| (self.progress)(bytes as u64))
    }
}

/// Why a list of column names cannot be used, if it cannot.
fn header_fault(columns: &[String]) -> Option<String> {
    if columns.len() > MAX_COLUMNS {
        return Some(format!("has more than {} columns, which is the limit", thousands(MAX_COLUMNS as u64)));
    }
    if columns.iter().any(|name| name.contains('\0')) {
        return Some("has a NUL in a column name; if this is UTF-16 text, say so with --encoding utf-16".to_owned());
    }
    let twice = columns.iter().duplicates_by(|name| names::fold(name)).next()?;
    Some(format!("has two columns named `{}` (letter case aside); rename one in the file", printable(twice)))
}

/// Runs a decoder that may panic on a damaged file.
pub(crate) fn guarded<T, E: ToString>(name: &str, decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
    let cause = match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "its content contradicts itself".to_owned(),
    };
    Err(damaged(name, &cause))
}

pub(crate) fn damaged(name: &str, cause: &str) -> Error {
    Error::unreadable(name, None, format!("is damaged or incomplete ({cause}); get a whole copy"))
}
