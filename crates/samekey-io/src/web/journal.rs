//! The pages of one data set on disk, so that memory does not grow with them and an interrupted run can go on.
//!
//! `NAME.log` has a line for each page, written after its bytes. `NAME.N` is the part that starts with page N.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

const SHORTEST_SECRET: usize = 6;

/// What was learned from one page.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Entry {
    /// The page that starts its part.
    pub part: usize,
    /// Whether that holds a record on each line, so that the next page may join it.
    pub is_lines: bool,
    pub is_csv: bool,
    pub bytes: u64,
    /// Of those bytes.
    pub digest: u128,
    pub records: u64,
    pub next: Option<String>,
    /// Seconds since 1970.
    pub asked_at: u64,
}

pub(super) struct Journal {
    stem: PathBuf,
    /// The parts of the first address that may be secrets, which the next ones repeat. The log has their numbers.
    hidden: Vec<String>,
    pub entries: Vec<Entry>,
}

fn digest_of(bytes: &mut impl Read, out: &mut impl Write) -> std::io::Result<(u64, u128)> {
    let (mut digest, mut length, mut block) = (Xxh3Default::new(), 0, Vec::new());
    while bytes.by_ref().take(1 << 20).read_to_end(&mut block)? > 0 {
        digest.update(&block);
        out.write_all(&block)?;
        length += block.len() as u64;
        block.clear();
    }
    Ok((length, digest.digest128()))
}

impl Journal {
    /// Takes up what an earlier run left, as far as that is whole. Nothing is synced, so a crash may have cut it.
    pub fn open(stem: &Path, first: &url::Url) -> std::io::Result<Self> {
        let parts = first[url::Position::BeforeUsername..].split(['/', '?', '&', '=', ':', '@']);
        let hidden = parts.filter(|part| part.len() >= SHORTEST_SECRET).map(str::to_owned).collect();
        let mut journal = Self { stem: stem.into(), hidden, entries: Vec::new() };
        let (log, mut part) = (std::fs::read_to_string(stem.with_extension("log")).unwrap_or_default(), None);
        for entry in log.lines().map_while(|line| serde_json::from_str::<Entry>(line).ok()) {
            if entry.part == journal.entries.len() {
                part = File::open(journal.part(entry.part)).ok();
            }
            let found =
                part.as_mut().and_then(|part| digest_of(&mut part.take(entry.bytes), &mut std::io::sink()).ok());
            if found != Some((entry.bytes, entry.digest)) {
                break;
            }
            let shown = |next: String| {
                journal.hidden.iter().zip(0..).fold(next, |next, (part, at)| next.replace(&format!(" {at} "), part))
            };
            let next = entry.next.clone().map(shown);
            journal.entries.push(Entry { next, ..entry });
        }
        if !log.is_empty() {
            journal.cut(journal.entries.len())?;
        }
        Ok(journal)
    }

    /// Forgets all but the first pages.
    pub fn cut(&mut self, pages: usize) -> std::io::Result<()> {
        self.entries.truncate(pages);
        if let Some(last) = self.entries.last() {
            let length = self.entries[last.part..].iter().map(|entry| entry.bytes).sum();
            File::options().write(true).open(self.part(last.part))?.set_len(length)?;
        }
        let lines = self.entries.iter().map(|entry| self.line(entry));
        std::fs::write(self.stem.with_extension("log"), lines.collect::<Result<String, _>>()?)
    }

    /// No address has a space, so numbers between spaces can stand for its parts.
    fn line(&self, entry: &Entry) -> serde_json::Result<String> {
        let masked = |next: String| {
            self.hidden.iter().zip(0..).fold(next, |next, (part, at)| next.replace(part, &format!(" {at} ")))
        };
        Ok(serde_json::to_string(&Entry { next: entry.next.clone().map(masked), ..entry.clone() })? + "\n")
    }

    pub fn part(&self, number: usize) -> PathBuf {
        self.stem.with_extension(number.to_string())
    }

    /// Writes the bytes of the next page, and fills in where they are.
    pub fn write(&self, entry: &mut Entry, mut bytes: impl Read) -> std::io::Result<()> {
        let joined = self.entries.last().filter(|last| last.is_lines && entry.is_lines);
        entry.part = joined.map_or(self.entries.len(), |last| last.part);
        let mut file = if joined.is_some() {
            File::options().append(true).open(self.part(entry.part))
        } else {
            File::create(self.part(entry.part))
        }?;
        (entry.bytes, entry.digest) = digest_of(&mut bytes, &mut file)?;
        Ok(())
    }

    pub fn add(&mut self, entry: Entry) -> std::io::Result<()> {
        let line = self.line(&entry)?;
        File::options().create(true).append(true).open(self.stem.with_extension("log"))?.write_all(line.as_bytes())?;
        self.entries.push(entry);
        Ok(())
    }
}
