//! What a table remembers, in immutable files under `_samekey/`.
//!
//! A commit's `txn` action holds one number: the table's version in its upper half, and a checksum of the state file
//! in its lower half. That number is also the file's name, so rows and state change together or not at all.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use samekey_core::store::{Receipt, State};
use samekey_core::{Error, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::log::Add;
use crate::write::Draft;

pub(crate) const STATES: &str = "_samekey/state";
pub(crate) const LEDGERS: &str = "_samekey/ledger";
pub(crate) const DELETES: &str = "_samekey/deletes";
const UNCHANGED: &str = "_samekey/unchanged";
const FORMAT: u32 = 1;
/// The most receipts in a state file. Older ones move to the ledger.
const RECENT: usize = 32;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Memory {
    format: u32,
    /// Tells apart the states of writers that race.
    nonce: u64,
    /// The `txn` number before this one.
    pub previous: Option<i64>,
    /// Whether samekey made the table, and so may raise its protocol.
    pub is_ours: bool,
    /// The last version at which the rules were known to hold.
    pub proved_at: u64,
    /// The last version that may have changed a row.
    pub changed_at: u64,
    pub load_digest: Option<String>,
    pub state: State,
    /// The files of remembered deletes.
    pub deletes: Vec<Add>,
    /// Files of older receipts, each named by its checksum, with how many it holds.
    pub ledger: Vec<(String, usize)>,
    recent: Vec<Entry>,
    #[serde(skip)]
    ledger_text: OnceLock<String>,
}

/// An input, and the table's version just after it was taken.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    #[serde(flatten)]
    pub receipt: Receipt,
    pub version: u64,
}

pub(crate) fn state_name(txn: i64) -> String {
    format!("{STATES}/{txn}.json")
}

fn lines(entries: &[Entry]) -> String {
    entries.iter().map(|entry| format!("{}\n", serde_json::json!(entry))).collect()
}

fn entries_of<'a>(text: &'a str, digest: &'a str) -> impl Iterator<Item = Entry> + 'a {
    let line_at = |(at, _)| text[text[..at].rfind('\n').map_or(0, |end| end + 1)..].lines().next();
    let entries =
        text.match_indices(digest).filter_map(line_at).filter_map(|line| serde_json::from_str::<Entry>(line).ok());
    entries.filter(move |entry| entry.receipt.digest == digest)
}

fn read_kept(path: &Path, is_whole: impl Fn(&[u8]) -> bool) -> Result<String> {
    match std::fs::read(path) {
        Ok(bytes) if is_whole(&bytes) => String::from_utf8(bytes).map_err(|error| Error::damaged(path, error)),
        Ok(_) => Err(Error::damaged(path, "its checksum is wrong")),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(Error::damaged(path, "it is missing")),
        Err(error) => Err(Error::io("read", path)(error)),
    }
}

fn ledger_name(text: &[u8]) -> String {
    format!("{LEDGERS}/{:032x}.jsonl", xxh3_128(text))
}

impl Memory {
    pub fn read(root: &Path, txn: i64) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = root.join(state_name(txn));
        let text = read_kept(&path, |bytes| xxh3_64(bytes) as u32 == txn as u32)?;
        if serde_json::from_str::<Versioned>(&text).is_ok_and(|found| found.format > FORMAT) {
            let reason = "was written by a newer samekey; upgrade this one".to_owned();
            return Err(Error::UnsupportedTable { table: root.display().to_string(), reason });
        }
        serde_json::from_str(&text).map_err(|error| Error::damaged(&path, error))
    }

    /// Writes this state for a commit at `version`, and returns its `txn` number.
    pub fn write(mut self, version: u64, receipts: &[Receipt], draft: &Draft<'_>) -> Result<i64> {
        self.recent.extend(receipts.iter().map(|receipt| Entry { receipt: receipt.clone(), version }));
        if self.recent.len() > RECENT {
            // Merging files of like size keeps them few, and copies each receipt only a few times.
            let (mut text, mut count) =
                (format!("\"{}\"\n{}", fastrand::u64(..), lines(&self.recent)), self.recent.len());
            while let Some((name, held)) = self.ledger.pop_if(|(_, held)| *held <= count) {
                text.insert_str(0, &read_kept(&draft.root().join(&name), |bytes| ledger_name(bytes) == name)?);
                count += held;
            }
            let name = ledger_name(text.as_bytes());
            draft.put(&name, text.as_bytes())?;
            self.ledger.push((name, count));
            self.recent.clear();
        }
        (self.format, self.nonce) = (FORMAT, fastrand::u64(..));
        let text = serde_json::json!(self).to_string();
        let txn = (version << 32 | u64::from(xxh3_64(text.as_bytes()) as u32)) as i64;
        draft.put(&state_name(txn), text.as_bytes())?;
        Ok(txn)
    }

    /// Each time that the table with this `id` took an input with this digest.
    pub fn taken(&self, root: &Path, id: &str, digest: &str) -> Result<Vec<Entry>> {
        if self.ledger_text.get().is_none() {
            let read = |(name, _): &(String, usize)| read_kept(&root.join(name), |bytes| ledger_name(bytes) == *name);
            drop(self.ledger_text.set(self.ledger.iter().map(read).collect::<Result<_>>()?));
        }
        let unchanged = std::fs::read_to_string(unchanged_path(root, id, digest)).unwrap_or_default();
        let older = self.ledger_text.get().into_iter().chain([&unchanged]).flat_map(|text| entries_of(text, digest));
        Ok(older.chain(self.recent.iter().filter(|entry| entry.receipt.digest == digest).cloned()).collect())
    }
}

fn unchanged_path(root: &Path, id: &str, digest: &str) -> PathBuf {
    root.join(UNCHANGED).join(format!("{:032x}.jsonl", xxh3_128(format!("{id} {digest}").as_bytes())))
}

/// Keeps the receipt of an input that changed nothing, and so has no commit to ride on.
pub(crate) fn note_unchanged(root: &Path, id: &str, entry: Entry) -> Result<()> {
    let (path, folder) = (unchanged_path(root, id, &entry.receipt.digest), root.join(UNCHANGED));
    let append = || {
        std::fs::create_dir_all(&folder)?;
        let mut file = File::options().create(true).append(true).open(&path)?;
        // The leading break ends any line that a crash cut short.
        file.write_all(format!("\n{}", lines(&[entry])).as_bytes())?;
        file.sync_data()?;
        File::open(&folder)?.sync_all()
    };
    append().map_err(Error::io("write", &path))
}
