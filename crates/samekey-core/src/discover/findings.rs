//! What discovery reports.

use serde::Serialize;

/// The keys and references of some tables.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Discovery {
    /// In the order given.
    pub tables: Vec<TableKeys>,
    /// By child table.
    pub references: Vec<FoundReference>,
    /// Files that were passed over, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// One table's keys.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TableKeys {
    /// The file's stem.
    pub name: String,
    /// Its size.
    pub rows: u64,
    /// The recommendation, if it has a key.
    pub key: Option<Vec<String>>,
    /// The column that orders the key's records, if they come in versions.
    pub version_by: Option<String>,
    /// Rows that repeat the recommended key.
    pub repeats: Repeats,
    /// The best few, or with `all` every minimal unique combination; the best first.
    pub candidates: Vec<Candidate>,
    /// Combinations that only a few rows break, or only versions.
    pub near_keys: Vec<NearKey>,
    /// Personal columns that are a clue to who a row is about, and no primary key.
    pub match_keys: Vec<String>,
    /// Tables of the same shape in which equal keys hold different things.
    pub needs_source: Vec<String>,
    /// Columns that only number the rows of an export.
    pub row_numbers: Vec<String>,
    /// The four questions, answered in words.
    pub answers: Answers,
    /// False if a limit cut the search short.
    pub complete: bool,
    /// Limits that were met, and other caveats.
    pub notes: Vec<String>,
}

/// Rows beyond the first of their key, by kind.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Repeats {
    /// Sent again, just the same.
    pub copies: u64,
    /// Other versions of a record.
    pub versions: u64,
    /// Different, with nothing to order them.
    pub collisions: u64,
}

/// Columns that are unique together.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Candidate {
    /// In the table's order.
    pub columns: Vec<String>,
    /// Whether any holds personal data.
    pub personal: bool,
    /// How many records changed this value since the older copy, if there is one.
    pub changed: Option<u64>,
    /// What speaks for or against it.
    pub reason: String,
}

/// Columns that are nearly unique together.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct NearKey {
    /// In the table's order.
    pub columns: Vec<String>,
    /// How many rows too many it has, exact copies aside.
    pub surplus: u64,
    /// The column that orders those rows, if one does.
    pub version_by: Option<String>,
    /// A few of them.
    pub examples: Vec<String>,
}

/// What a key must be asked.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Answers {
    /// What makes a row unique?
    pub unique: String,
    /// Can it change?
    pub changes: String,
    /// Is it unique across sources?
    pub across_sources: String,
    /// Is it personal?
    pub personal: String,
}

/// Columns that point at a table's key.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FoundReference {
    /// The child table.
    pub from: String,
    /// Its columns.
    pub columns: Vec<String>,
    /// The parent table.
    pub to: String,
    /// Its columns.
    pub to_columns: Vec<String>,
    /// Rows with a value and no parent.
    pub orphans: u64,
    /// Whether `NA` was taken as missing in counting them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub na_is_null: bool,
    /// The evidence.
    pub reason: String,
    /// The child's columns to join on instead, where it points at this parent twice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join_on: Option<Vec<String>>,
}
