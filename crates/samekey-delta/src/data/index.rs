//! The key index of one part of a data file. It is a cache: one that is missing or damaged is built again.
//!
//! ```text
//! file      = checksum of the directory, directory, blocks      (all little-endian u64)
//! directory = for each block: its first entry, its checksum
//! block     = up to 256 entries, ascending through the file
//! entry     = the top 44 bits of a key's hash, then 20 bits of its row
//! ```
//!
//! Its name holds digests of the data file's path and size, and of the key's names, types and hash scheme, so an
//! index is never read for anything but what it was built from.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use arrow::buffer::MutableBuffer;
use arrow::datatypes::{FieldRef, ToByteSlice};
use itertools::Itertools;
use samekey_core::key::hash_scheme;
use samekey_core::names;
use samekey_core::rows::{MAX_PART_ROWS, Wanted};
use samekey_core::values::type_name;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::log::Add;

pub(crate) const INDEXES: &str = "_samekey/index";
const FORMAT: u32 = 1;
const ROW: u64 = MAX_PART_ROWS as u64 - 1;
const BLOCK: usize = 256;
const BLOCKS_AT_ONCE: usize = 64;
/// Below this, reading the key itself is as quick.
const FEWEST_ROWS: u32 = 2048;

pub(crate) struct Index {
    path: PathBuf,
    rows: usize,
}

/// How the names of a data file's indexes start.
pub(crate) fn stem(file: &Add) -> String {
    format!("{:032x}", xxh3_128(format!("{} {}", file.path, file.size).as_bytes()))
}

impl Index {
    /// The index of the `rows` rows from `first` on, if they are enough to have one.
    pub fn of(root: &Path, file: &Add, first: u64, rows: u32, key: &[FieldRef]) -> Option<Self> {
        if rows < FEWEST_ROWS || key.is_empty() || cfg!(target_endian = "big") {
            return None;
        }
        let key = key.iter().map(|part| (names::fold(part.name()), type_name(part.data_type()))).collect_vec();
        let signature = xxh3_64(serde_json::json!([FORMAT, hash_scheme(), key]).to_string().as_bytes());
        Some(Self {
            path: root.join(INDEXES).join(format!("{}-{first}-{signature:016x}", stem(file))),
            rows: rows as usize,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Saves the index of rows with these hashes, if it can.
    pub fn write(&self, hashes: &[u64]) {
        let entries = sorted_entries(hashes);
        let directory =
            entries.chunks(BLOCK).flat_map(|block| [block[0], xxh3_64(block.to_byte_slice())]).collect_vec();
        let head = [&[xxh3_64(directory.to_byte_slice())], directory.as_slice()].concat();
        // A reader that meets half a file sees a wrong checksum, so it needs neither a rename nor a sync.
        let written = self.path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| {
            let mut file = File::create(&self.path)?;
            file.write_all(head.to_byte_slice())?;
            file.write_all(entries.to_byte_slice())
        });
        if written.is_err() {
            drop(std::fs::remove_file(&self.path));
        }
    }

    /// Shares the index of a file that has the same keys in the same rows.
    pub fn share(&self, other: &Self) -> bool {
        std::fs::hard_link(&other.path, &self.path).is_ok()
    }

    /// The rows that may have a wanted hash, each with its position; or `None` if the index is missing or damaged.
    pub fn find(&self, wanted: &Wanted) -> Option<Vec<(u32, u32)>> {
        let file = File::open(&self.path).ok()?;
        let blocks = self.rows.div_ceil(BLOCK);
        let mut head = MutableBuffer::from_len_zeroed(8 + 16 * blocks);
        file.read_exact_at(&mut head, 0).ok()?;
        let (checksum, directory) = head.typed_data::<u64>().split_first()?;
        if xxh3_64(directory.to_byte_slice()) != *checksum {
            return None;
        }
        let wanted_in = |block: usize| {
            wanted
                .between(directory[2 * block] & !ROW, directory.get(2 * block + 2).map_or(u64::MAX, |next| next | ROW))
        };
        let needed =
            (0..blocks).map(|block| (block, wanted_in(block))).filter(|(_, among)| !among.is_empty()).collect_vec();
        let mut bytes = MutableBuffer::from_len_zeroed(8 * BLOCK * BLOCKS_AT_ONCE.min(needed.len()));
        let mut found = Vec::new();
        for run in needed.chunk_by(|a, b| a.0 + 1 == b.0).flat_map(|run| run.chunks(BLOCKS_AT_ONCE)) {
            let first = run[0].0 * BLOCK;
            let count = (run.len() * BLOCK).min(self.rows - first);
            file.read_exact_at(&mut bytes[..8 * count], (head.len() + 8 * first) as u64).ok()?;
            for (entries, (block, among)) in bytes.typed_data::<u64>()[..count].chunks(BLOCK).zip(run) {
                if xxh3_64(entries.to_byte_slice()) != directory[2 * block + 1] {
                    return None;
                }
                search(entries, wanted, among.clone(), &mut found);
            }
        }
        Some(found)
    }
}

/// Looks up the shorter list in the longer.
fn search(entries: &[u64], wanted: &Wanted, among: std::ops::Range<u32>, found: &mut Vec<(u32, u32)>) {
    if among.len() * 32 > entries.len() {
        for entry in entries.iter().filter(|&&entry| wanted.may_have(entry)) {
            found.extend(wanted.between(entry & !ROW, entry | ROW).map(|at| ((entry & ROW) as u32, at)));
        }
        return;
    }
    for at in among {
        let hash = wanted.hashes()[at as usize] & !ROW;
        let from = &entries[entries.partition_point(|&entry| entry < hash)..];
        found.extend(from.iter().take_while(|&&entry| entry & !ROW == hash).map(|entry| ((entry & ROW) as u32, at)));
    }
}

fn sorted_entries(hashes: &[u64]) -> Vec<u64> {
    let mut entries = hashes.iter().zip(0..).map(|(hash, row)| hash & !ROW | row).collect_vec();
    samekey_core::key::sort_by_hash(&mut entries, |&entry| entry);
    entries
}
