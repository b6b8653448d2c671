//! Rows in the text format of Postgres's COPY.

use std::io::BufRead;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, StringArray};

use super::{Answer, Fault, Sink};

const BLOCK_BYTES: usize = 4 << 20;

/// The server escapes a tab or line break inside a value, so each one that is left ends a value.
fn columns(block: &[u8]) -> Answer<Vec<ArrayRef>> {
    let first = &block[..memchr::memchr(b'\n', block).unwrap_or(0)];
    let (width, rows) = (memchr::memchr_iter(b'\t', first).count() + 1, memchr::memchr_iter(b'\n', block).count());
    let mut builders: Vec<_> = (0..width).map(|_| BinaryBuilder::with_capacity(rows, block.len() / width)).collect();
    let (has_escapes, mut start, mut plain) = (memchr::memchr(b'\\', block).is_some(), 0, Vec::new());
    for (end, column) in memchr::memchr2_iter(b'\t', b'\n', block).zip((0..width).cycle()) {
        match &block[std::mem::replace(&mut start, end + 1)..end] {
            b"\\N" => builders[column].append_null(),
            value if has_escapes && value.contains(&b'\\') => {
                let mut bytes = value.iter().copied();
                plain.clear();
                while let Some(byte) = bytes.next() {
                    let escaped = if byte == b'\\' { bytes.next() } else { None };
                    let control =
                        |letter: u8| b"btnvfr".iter().position(|&own| own == letter).map_or(letter, |at| 8 + at as u8);
                    plain.push(escaped.map_or(byte, control));
                }
                builders[column].append_value(&plain);
            }
            value => builders[column].append_value(value),
        }
    }
    builders
        .iter_mut()
        .map(|builder| Ok(Arc::new(StringArray::try_from_binary(builder.finish())?) as ArrayRef))
        .collect()
}

/// The server sends each row as a message of its own.
pub(super) fn read(mut rows: impl BufRead, sink: Sink<'_>, lost: fn(std::io::Error) -> Fault) -> Answer<()> {
    let mut block = Vec::with_capacity(BLOCK_BYTES);
    loop {
        let row = rows.fill_buf().map_err(lost)?;
        let length = row.len();
        block.extend_from_slice(row);
        rows.consume(length);
        if (length == 0 || block.len() >= BLOCK_BYTES) && block.ends_with(b"\n") {
            sink(&[], columns(&block)?)?;
            block.clear();
        }
        if length == 0 {
            return Ok(());
        }
    }
}
