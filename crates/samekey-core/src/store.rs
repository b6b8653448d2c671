//! What every store offers the planner. A store never decides which record wins.

use std::collections::BTreeMap;

use arrow::datatypes::{DataType, FieldRef, Fields};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::rows::{RowSet, Rows, Spool, Spooled, field};
use crate::rules::{Reading, Rules};

/// The column that a remembered delete has beside its key and version: whether it falls just after that version.
/// It is null in a table's own rows.
pub fn after_field() -> FieldRef {
    field("_samekey_after", DataType::Boolean)
}

/// What a table remembers, apart from its rows and deletes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// Its rules.
    pub rules: Rules,
    /// How each source is read. A table without sources has one, named by the empty string.
    pub readings: BTreeMap<String, Reading>,
    /// What is known of each column beyond its type.
    pub columns: BTreeMap<String, ColumnNote>,
}

/// What is known of a column beyond its type.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnNote {
    /// It has held only nulls, so its type means nothing yet.
    pub open: bool,
    /// Its type was given with `--type`.
    pub declared: bool,
    /// The fewest decimals to write: 2 where the source wrote 12.50, and 0 where it never ended one in zero.
    pub decimals: Option<u8>,
}

/// An input that a table has taken.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// A digest of its content, source and verb.
    pub digest: String,
    /// Its file name.
    pub name: String,
}

/// When a table took an input.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Taken {
    /// The name that it had.
    pub name: String,
    /// Whether the table's rows may have changed since.
    pub changed_since: bool,
}

/// New values for some rows of one stored part.
pub struct Patch {
    /// The stored part.
    pub part: usize,
    /// Its rows. The new rows stand in the same order.
    pub rows: RowSet,
    /// For each column of the schema, whether any of these rows may differ in it.
    pub changed: Vec<bool>,
}

/// Everything that one load changes.
pub struct Changes<'a> {
    /// The table's columns afterwards.
    pub fields: &'a Fields,
    /// The partition columns of a new table.
    pub partition_by: &'a [String],
    /// Whether to turn deletion vectors on.
    pub deletion_vectors: bool,
    /// The key's columns.
    pub key: &'a [FieldRef],
    /// New rows.
    pub inserts: &'a dyn Rows,
    /// The stored rows that change.
    pub patches: &'a [Patch],
    /// Their new values, whole: a part for each patch.
    pub patched: &'a Spooled,
    /// The stored rows that go, by part.
    pub removed: &'a [RowSet],
    /// Deletes to remember.
    pub deletes: &'a dyn Rows,
    /// Their columns: the key, the version and [`after_field`].
    pub delete_fields: &'a Fields,
    /// What the table remembers afterwards. `None` leaves that as it is, and the next load proves the rules again.
    pub state: Option<&'a State>,
    /// The inputs taken.
    pub receipts: &'a [Receipt],
    /// Names this load, inputs and options together, if the table then holds every value of every row that won.
    pub load_digest: Option<&'a str>,
    /// Scratch space.
    pub spool: &'a dyn Spool,
}

/// How a commit ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub enum Commit {
    /// The changes are durable. Holds any advice for the user.
    Done(Vec<String>),
    /// Another writer got in first and nothing was written: begin again.
    Conflict,
}

/// One consistent view of a table, from which one commit can be made.
pub trait Store: Sync {
    /// Its columns, or `None` if there is no table yet.
    fn fields(&self) -> Option<&Fields>;

    /// Its partition columns.
    fn partition_by(&self) -> &[String];

    /// What it remembers, or `None` if samekey has never written to it.
    fn state(&self) -> Option<&State>;

    /// Whether the last write was samekey's, so that the rules are known to hold.
    fn is_proved(&self) -> bool;

    /// Whether it can take a new column of this type.
    fn accepts(&self, data_type: &DataType) -> bool;

    /// Whether an update sets old rows aside instead of rewriting them. If not, it pays to know which columns changed.
    fn has_deletion_vectors(&self) -> bool;

    /// Its rows.
    fn rows(&self) -> &dyn Rows;

    /// How many rows it has.
    fn row_count(&self) -> u64;

    /// Its remembered deletes.
    fn deletes(&self) -> &dyn Rows;

    /// Each time that it took an input with this digest.
    fn taken(&self, digest: &str) -> Result<Vec<Taken>>;

    /// The [`Changes::load_digest`] of its last write.
    fn last_load_digest(&self) -> Option<&str>;

    /// Remembers inputs that changed nothing, without a commit.
    fn note_unchanged(&self, receipts: &[Receipt]) -> Result<()>;

    /// Refuses changes that it cannot take. It writes nothing, and comes before every commit.
    fn check(&self, changes: &Changes<'_>) -> Result<()>;

    /// Writes rows and state together, if nothing has changed since this view was taken.
    fn commit(&self, changes: &Changes<'_>) -> Result<Commit>;
}

/// An empty place that takes no commit, for planning a batch by itself.
#[derive(Default)]
pub struct NoTable(Spooled);

impl Store for NoTable {
    fn fields(&self) -> Option<&Fields> {
        None
    }

    fn partition_by(&self) -> &[String] {
        &[]
    }

    fn state(&self) -> Option<&State> {
        None
    }

    fn is_proved(&self) -> bool {
        true
    }

    fn accepts(&self, _: &DataType) -> bool {
        true
    }

    fn has_deletion_vectors(&self) -> bool {
        false
    }

    fn rows(&self) -> &dyn Rows {
        &self.0
    }

    fn row_count(&self) -> u64 {
        0
    }

    fn deletes(&self) -> &dyn Rows {
        &self.0
    }

    fn taken(&self, _: &str) -> Result<Vec<Taken>> {
        Ok(Vec::new())
    }

    fn last_load_digest(&self) -> Option<&str> {
        None
    }

    fn note_unchanged(&self, _: &[Receipt]) -> Result<()> {
        Ok(())
    }

    fn check(&self, _: &Changes<'_>) -> Result<()> {
        Err(crate::Error::usage("--into", "needs the folder of a table"))
    }

    fn commit(&self, changes: &Changes<'_>) -> Result<Commit> {
        self.check(changes).map(|()| Commit::Conflict)
    }
}
