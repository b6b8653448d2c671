//! Cuts a stream of text between records, and parses the blocks on all cores.

use std::io::Read;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{ArrayRef, StringArray};
use arrow::buffer::OffsetBuffer;
use rayon::prelude::*;
use samekey_core::{Error, Result};
use xxhash_rust::xxh3::Xxh3Default;

use super::csv::Padding;
use super::{Chunk, Stream};

/// Small enough to stay in a core's cache while each column is picked out of it.
pub(super) const BLOCK_BYTES: usize = 1 << 20;
const MAX_RECORD_BYTES: usize = 128 << 20;

/// Whole records.
pub(super) struct Block {
    pub bytes: Vec<u8>,
    pub is_last: bool,
}

/// Why a block cannot be read. The line counts from the block's first, which is 0.
pub(super) enum Fault {
    At(u64, String),
    Other(Error),
}

impl<E: Into<Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::Other(error.into())
    }
}

/// A block's rows, and how many line breaks it held.
pub(super) type Parsed = Result<(Chunk, u64), Fault>;

pub(super) struct Blocks<'a> {
    name: &'a str,
    source: Stream<'a>,
    /// Read, and not yet in a block.
    pub pending: Vec<u8>,
    pub at_end: bool,
    digest: Xxh3Default,
    padding: Option<Padding>,
}

impl<'a> Blocks<'a> {
    /// Reads far enough to see how the text starts.
    pub fn open(name: &'a str, source: Stream<'a>) -> Result<Self> {
        let mut blocks =
            Self { name, source, pending: Vec::new(), at_end: false, digest: Xxh3Default::new(), padding: None };
        blocks.fill(1 << 14)?;
        blocks.fill(BLOCK_BYTES)?;
        Ok(blocks)
    }

    /// Reads until `size` bytes are pending.
    fn fill(&mut self, size: usize) -> Result<()> {
        let before = self.pending.len();
        if !self.at_end && before < size {
            self.pending.reserve_exact(size - before);
            let read = self.source.by_ref().take((size - before) as u64).read_to_end(&mut self.pending);
            read.map_err(|error| Error::unreadable(self.name, None, format!("cannot be read to its end ({error})")))?;
            self.digest.update(&self.pending[before..]);
            self.at_end = self.pending.len() < size;
            if let Some(padding) = &mut self.padding {
                let padded = self.pending.split_off(before);
                self.pending.extend(padding.strip(&padded));
            }
        }
        Ok(())
    }

    /// Takes the padding out of all the text from `start` on.
    pub fn strip(&mut self, start: usize, mut padding: Padding) {
        let padded = self.pending.split_off(start);
        self.pending.extend(padding.strip(&padded));
        self.padding = Some(padding);
    }

    fn next(&mut self, size: usize, cut: &dyn Fn(&[u8]) -> Option<usize>) -> Result<Block, Fault> {
        self.fill(size)?;
        loop {
            if self.at_end && self.pending.ends_with("\u{fffd}".as_bytes()) {
                return Err(Fault::At(
                    line_breaks(&self.pending),
                    "ends in the middle of a character; get a whole copy".to_owned(),
                ));
            }
            if self.at_end {
                return Ok(Block { bytes: std::mem::take(&mut self.pending), is_last: true });
            }
            if let Some(end) = cut(&self.pending) {
                let rest = self.pending.split_off(end);
                return Ok(Block { bytes: std::mem::replace(&mut self.pending, rest), is_last: false });
            }
            if self.pending.len() >= MAX_RECORD_BYTES {
                let cause = "a record runs past the limit of 128 MiB; look for a quote or bracket that is never closed";
                return Err(Fault::At(0, cause.to_owned()));
            }
            self.fill((self.pending.len() * 2).clamp(size, MAX_RECORD_BYTES))?;
        }
    }

    /// Parses the rest in blocks of about `size`. `cut` finds the end of the last whole record in some bytes.
    /// Returns the chunks and a digest of all the text.
    pub fn parse(
        mut self,
        first_line: u64,
        size: usize,
        cut: impl Fn(&[u8]) -> Option<usize> + Sync,
        parse: impl Fn(usize, Block) -> Parsed + Sync,
    ) -> Result<(Vec<Chunk>, u128)> {
        let (name, is_small) = (self.name, self.at_end);
        let stop = AtomicBool::new(false);
        let blocks = std::iter::from_fn(|| {
            let block = (!stop.load(Relaxed)).then(|| self.next(size, &cut))?;
            stop.fetch_or(!matches!(block, Ok(Block { is_last: false, .. })), Relaxed);
            Some(block)
        });
        let parse = |(at, block): (usize, Result<Block, Fault>)| {
            (at, block.and_then(|block| parse(at, block)).inspect_err(|_| stop.store(true, Relaxed)))
        };
        let mut parsed: Vec<_> = match is_small {
            true => blocks.enumerate().map(parse).collect(),
            false => blocks.enumerate().par_bridge().map(parse).collect(),
        };
        parsed.sort_unstable_by_key(|(at, _)| *at);
        let (mut line, mut chunks) = (first_line, Vec::new());
        for (_, block) in parsed {
            let (mut chunk, breaks) = block.map_err(|fault| fault.into_error(name, line))?;
            chunk.first_line = line;
            line += breaks;
            chunks.push(chunk);
        }
        Ok((chunks, self.digest.digest128()))
    }
}

impl Fault {
    pub fn into_error(self, name: &str, first_line: u64) -> Error {
        match self {
            Self::At(line, cause) => Error::unreadable(name, Some(first_line + line), cause),
            Self::Other(error) => error,
        }
    }
}

pub(super) fn line_breaks(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

pub(super) fn as_text(bytes: &[u8]) -> Result<&str, Fault> {
    simdutf8::compat::from_utf8(bytes).map_err(|error| {
        let cause = "is not UTF-8; name the file's encoding, as in --encoding windows-1252";
        Fault::At(line_breaks(&bytes[..error.valid_up_to()]), cause.to_owned())
    })
}

/// The `cells` of `source` as a text column. A cell that starts after its end is null.
pub(super) fn text_column(
    source: &[u8],
    cells: impl ExactSizeIterator<Item = Range<usize>> + Clone,
) -> Result<ArrayRef> {
    const STRIDE: usize = 32;
    let (mut offsets, mut size, mut has_nulls) = (vec![0; cells.len() + 1], 0, false);
    for (offset, cell) in offsets[1..].iter_mut().zip(cells.clone()) {
        size += cell.end.saturating_sub(cell.start);
        (*offset, has_nulls) = (size as i32, has_nulls | (cell.start > cell.end));
    }
    let mut bytes = vec![0; size + STRIDE];
    for (&offset, cell) in offsets.iter().zip(cells.clone()) {
        let (from, to) = (&source[cell.start.min(source.len())..], &mut bytes[offset as usize..]);
        // Copying a fixed length, which the next cell then overwrites, is quicker than a call for each short cell.
        match (from.first_chunk::<STRIDE>(), to.first_chunk_mut(), cell.end.saturating_sub(cell.start)) {
            (Some(from), Some(to), ..=STRIDE) => *to = *from,
            (.., length) => to[..length].copy_from_slice(&from[..length]),
        }
    }
    bytes.truncate(size);
    let nulls = has_nulls.then(|| cells.map(|cell| cell.start <= cell.end).collect());
    Ok(std::sync::Arc::new(StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls)?))
}
