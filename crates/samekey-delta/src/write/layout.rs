//! How large files are, and when small ones are folded together.

use itertools::Itertools;
use samekey_core::rows::{MAX_PART_ROWS, PART_BYTES, PART_ROWS};
use samekey_io::parquet::Slice;

use crate::data::DataFile;

/// An update rewrites whole files, which argues for small ones; a lookup asks every file's index, which argues for
/// few. A table aims for this many, within the bounds of a part.
const FILES_IN_A_TABLE: u64 = 48;
const MOST_BYTES_IN_MEMORY: usize = 5 * PART_BYTES;

const SMALL_ROWS: u64 = PART_ROWS as u64 / 2;
const SMALL_BYTES: u64 = 8 << 20;
/// Files up to this size cost about the same to fold whatever they hold.
const TINY_ROWS: u64 = 512;
const FEWEST_TO_FOLD: usize = 4;

/// The rows of a new file, in a table of `table_rows`.
pub(crate) fn file_rows(table_rows: u64) -> u64 {
    (table_rows / FILES_IN_A_TABLE).clamp(PART_ROWS as u64, MAX_PART_ROWS as u64)
}

/// Cuts rows into files. A slice is split only if it must be, since a whole one may be copied as bytes.
pub(crate) fn files<'a>(slices: Vec<Slice<'a>>, file_rows: u64) -> Vec<Vec<Slice<'a>>> {
    let most_rows = (file_rows + file_rows / 4).min(MAX_PART_ROWS as u64);
    let mut files: Vec<Vec<Slice<'a>>> = Vec::new();
    let (mut rows, mut bytes) = (0, 0);
    for slice in slices.into_iter().filter(|slice| !slice.rows.is_empty()) {
        let pieces =
            if slice.bytes() > MOST_BYTES_IN_MEMORY { slice.pieces(PART_BYTES).collect() } else { vec![slice] };
        for piece in pieces {
            (rows, bytes) = (rows + piece.rows.len(), bytes + piece.bytes());
            match files.last_mut().filter(|_| rows <= most_rows && bytes <= MOST_BYTES_IN_MEMORY) {
                Some(file) => file.push(piece),
                None => {
                    (rows, bytes) = (piece.rows.len(), piece.bytes());
                    files.push(vec![piece]);
                }
            }
        }
    }
    files
}

pub(crate) fn is_small(file: &DataFile) -> bool {
    file.live_rows() < SMALL_ROWS && file.add.size < SMALL_BYTES
}

/// Whether a file with so many dead rows should be rewritten without them.
pub(super) fn is_worth_rewriting(file: &DataFile, dead_rows: u64) -> bool {
    dead_rows * 4 > file.rows || file.rows <= TINY_ROWS
}

/// Which of a partition's files a load folds together. A file joins only those that are about as large in sum, so
/// a row is copied just a few times however many loads there are.
pub(super) fn to_fold(files: Vec<&DataFile>) -> Vec<&DataFile> {
    let by_size = files.into_iter().filter(|file| is_small(file)).sorted_by_key(|file| file.live_rows()).collect_vec();
    let (mut rows, mut count) = (0, 0);
    for (at, file) in by_size.iter().enumerate() {
        if file.live_rows() <= rows.max(TINY_ROWS) {
            count = at + 1;
        }
        rows += file.live_rows();
    }
    let chosen = by_size.into_iter().take(if count < FEWEST_TO_FOLD { 0 } else { count });
    chosen.sorted_by_key(|file| file.parts.start).collect()
}
