//! What a verb says about the data: counts and findings.

use std::fmt;
use std::ops::AddAssign;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::Error;

/// A kind of finding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Code {
    /// A new table and no key.
    NoKey,
    /// A file lacks a stored column and has a new one.
    RenamedColumn,
    /// A row that cannot be split into its fields. Only reported for rows that were set aside.
    Malformed,
    /// A value does not fit its column without loss.
    Type,
    /// A key part is null or blank.
    NullKey,
    /// A version is null.
    NullVersion,
    /// One key, different values, no version.
    Collision,
    /// One key and version, different values.
    Tie,
    /// A key holds personal data.
    PersonalKey,
    /// A new key looks like a stored one that was damaged on the way.
    DamagedKey,
    /// The table holds a key twice, or a unique column would repeat.
    RepeatedKey,
    /// A reference has no parent.
    Orphan,
    /// An earlier file would undo later loads.
    Replay,
    /// A snapshot would delete much of the table.
    MassDelete,
    /// Much of the batch would be set aside.
    MassReject,
    /// The number of rows removed is not the expected one.
    UnexpectedCount,
    /// Notices of key changes cannot all be true.
    Contradiction,
    /// A fact no longer has the keys that its lookup gives.
    StaleLookup,
    /// One key arrives in two data sets of a source.
    Overlap,
}

impl Code {
    /// The findings that `--allow` can accept.
    pub const ALLOWABLE: [Self; 12] = [
        Self::Collision,
        Self::Tie,
        Self::NullKey,
        Self::NullVersion,
        Self::PersonalKey,
        Self::DamagedKey,
        Self::RenamedColumn,
        Self::Replay,
        Self::Orphan,
        Self::MassDelete,
        Self::MassReject,
        Self::Overlap,
    ];

    /// Whether allowing this once allows it for every later load.
    pub fn is_remembered(self) -> bool {
        matches!(self, Self::NullKey | Self::PersonalKey)
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Code {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self, Error> {
        Self::ALLOWABLE.into_iter().find(|code| code.to_string() == given).ok_or_else(|| {
            Error::usage("--allow", format!("takes one of {}, not `{given}`", Self::ALLOWABLE.iter().join(", ")))
        })
    }
}

/// An answer about the data, with its evidence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The kind.
    pub code: Code,
    /// How many rows it concerns. For a collision or tie, how many would be lost.
    pub rows: u64,
    /// The cause, then a few examples, one to a line.
    pub message: String,
    /// The command to run next.
    pub suggestion: String,
}

impl Finding {
    /// A finding whose message is `cause` and then the `examples`.
    pub fn new(code: Code, rows: u64, cause: String, examples: &[String], suggestion: String) -> Self {
        Self { code, rows, message: std::iter::once(&cause).chain(examples).join("\n"), suggestion }
    }
}

/// What became of the rows read. Each is counted once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// Rows read: the sum of the next eight counts.
    pub read: u64,
    /// Rows whose key was new.
    pub inserted: u64,
    /// Rows that changed a stored row.
    pub updated: u64,
    /// Rows that the table already held.
    pub unchanged: u64,
    /// Rows that lost to the table.
    pub stale: u64,
    /// Exact repeats inside the batch.
    pub copies: u64,
    /// Rows that lost to another row of the batch.
    pub superseded: u64,
    /// Delete records that won.
    pub deletes: u64,
    /// Rows set aside.
    pub rejected: u64,
    /// Stored rows that went.
    pub removed: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.inserted += other.inserted;
        self.updated += other.updated;
        self.unchanged += other.unchanged;
        self.stale += other.stale;
        self.copies += other.copies;
        self.superseded += other.superseded;
        self.deletes += other.deletes;
        self.rejected += other.rejected;
        self.removed += other.removed;
    }
}

/// How a verb ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Done.
    #[default]
    Ok,
    /// The data breaks a rule, and nothing was written.
    Refused,
    /// There is no answer.
    Error,
}

/// The outcome of a load, a delete or a dedupe.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[must_use = "a refused load is a report, not an error: check its status"]
#[non_exhaustive]
pub struct Report {
    /// How it ended.
    pub status: Status,
    /// What became of the rows. A refused load counts only `read`.
    #[serde(flatten)]
    pub counts: Counts,
    /// The table's size afterwards.
    pub rows: u64,
    /// Why it was refused, or what was set aside or allowed.
    pub findings: Vec<Finding>,
    /// With `each_file`, how many files had been loaded before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped_files: Option<u64>,
    /// For a repair in place, each numeric column's total before it, and how much of that goes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sums: Vec<crate::totals::Total>,
    /// For one table of a contract, the error that stopped it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// How well the key of a source's data sets serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_sets: Option<Grade>,
    /// For a workbook of master data, the report of each table. The counts above are then their sums.
    #[serde(skip_serializing_if = "indexmap::IndexMap::is_empty")]
    pub tables: indexmap::IndexMap<String, Report>,
    /// Advice that is not about the data.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// The evidence on a data set key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Grade {
    /// The placeholders that name a data set.
    pub key: Vec<String>,
    /// How many data sets there were.
    pub count: u64,
    /// The pages, files or queries that they took, apart from retries and any second pass.
    pub requests: u64,
    /// Those of a second pass.
    pub second_pass_requests: u64,
    /// The records that arrived in more than one data set.
    pub overlapping_keys: u64,
    /// The records that arrived.
    pub fetched: u64,
    /// The share of them that passed the filter.
    pub kept: Share,
    /// Whether some of what names a piece of the source is known only by reading a reply.
    pub known_only_from_reply: bool,
    /// What would make a better key.
    pub advice: Vec<String>,
}

/// A number from 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Share(f64);

impl Eq for Share {}

impl Share {
    /// Of nothing, all is kept.
    pub fn of(part: u64, whole: u64) -> Self {
        Self(if whole == 0 { 1.0 } else { part as f64 / whole as f64 })
    }

    /// The number.
    pub fn get(self) -> f64 {
        self.0
    }
}

impl Report {
    /// The report of a load that gave no answer.
    pub fn of_error(error: &Error) -> Self {
        Self { status: Status::Error, message: Some(error.to_string()), ..Self::default() }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = &self.counts;
        for (count, one, many) in [
            (counts.inserted, "inserted", "inserted"),
            (counts.updated, "updated", "updated"),
            (counts.unchanged, "unchanged", "unchanged"),
            (counts.stale, "stale", "stale"),
            (counts.copies, "copy", "copies"),
            (counts.superseded, "superseded", "superseded"),
            (counts.deletes, "delete", "deletes"),
            (counts.rejected, "rejected", "rejected"),
            (counts.removed, "removed", "removed"),
            (self.skipped_files.unwrap_or(0), "file skipped", "files skipped"),
        ] {
            if count > 0 {
                write!(f, "{} {}, ", thousands(count), if count == 1 { one } else { many })?;
            }
        }
        f.write_str(&counted(self.rows, "row"))
    }
}

/// `48011` as `48,011`.
pub fn thousands(count: u64) -> String {
    count.to_string().as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

/// `1 row`, `7,091 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", thousands(count), if count == 1 { "" } else { "s" })
}

/// `a`, `a and b`, `a, b and c`.
pub fn listed(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    let items = items.into_iter().collect_vec();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.iter().join(", ")),
        _ => items.iter().join(""),
    }
}

/// A user's text made short and safe for a terminal.
pub fn printable(text: &str) -> String {
    const LONGEST: usize = 60;
    let mut shown = String::new();
    for letter in text.chars().take(LONGEST) {
        if letter.is_control() { shown.extend(letter.escape_default()) } else { shown.push(letter) }
    }
    if text.chars().nth(LONGEST).is_some() {
        shown.push_str("...");
    }
    shown
}
