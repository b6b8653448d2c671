use std::path::Path;

use indexmap::IndexMap;
use samekey_core::report::{Finding, Status, counted, thousands};
use samekey_core::resolve::Kind;
use samekey_core::{Error, Result};
use serde::Serialize;

use crate::options::scratch;
use crate::stores::{check_is_path, is_table, without_secrets};
use crate::{Format, Resolve, entities};

/// The rest of what is held between steps spills, since the records themselves must be in memory.
const SCRATCH_BYTES: u64 = 512 << 20;

/// What became of a folder of entities.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[must_use = "a refusal is a report, not an error: check its status"]
#[non_exhaustive]
pub struct Resolved {
    /// Whether it was done.
    pub status: Status,
    /// The records that the folder has now.
    pub records: u64,
    /// The entities that they make.
    pub entities: u64,
    /// The records that it did not have.
    pub new_records: u64,
    /// The ids that were given out.
    pub new_entities: u64,
    /// The ids that merges retired.
    pub merged: u64,
    /// The entities that came apart.
    pub split: u64,
    /// What each column was taken for.
    pub kinds: IndexMap<String, Kind>,
    /// The commonest of the values that too many records share.
    pub ignored: Vec<SharedValue>,
    /// With `apply`, the notices that the table took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied: Option<u64>,
    /// What is wrong with the data.
    pub findings: Vec<Finding>,
    /// In a contract, the error that stopped it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Advice that is not about the data.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// A value that was no evidence, since too many records have it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SharedValue {
    /// Its column.
    pub column: String,
    /// Masked, unless it stands for no value.
    pub value: String,
    /// How many have it.
    pub records: u64,
    /// One of them.
    pub example: String,
}

impl std::fmt::Display for Resolved {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let entities = if self.entities == 1 { "entity" } else { "entities" };
        write!(f, "{} in {} {entities}", counted(self.records, "record"), thousands(self.entities))?;
        let changes = [
            (self.new_records, "new record"),
            (self.new_entities, "new id"),
            (self.merged, "merge"),
            (self.split, "split"),
        ];
        changes
            .iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, what)| write!(f, ", {}", counted(*count, what)))?;
        self.applied.map_or(Ok(()), |notices| write!(f, ", {} applied", counted(notices, "notice")))
    }
}

/// Links the records that are one entity, and gives each entity an id that lasts.
pub fn resolve(options: &Resolve) -> Result<Resolved> {
    let data = options.data.iter().map(|path| without_secrets(path)).collect();
    let options = &Resolve { data, apply: options.apply.as_deref().map(without_secrets), ..options.clone() };
    if is_table(&options.into) || options.into.is_file() {
        return Err(Error::usage("--into", "needs a folder, for the tables records, links and profiles"));
    }
    check_is_path("--into", &options.into)?;
    if options.html.as_ref().is_some_and(|path| Format::of(path).is_some() || path.is_dir()) {
        return Err(Error::usage("--html", "is named like data; choose another name"));
    }
    let spool = &scratch(Some(SCRATCH_BYTES))?;
    if !options.dry_run {
        return entities::resolve(options, &options.into, spool);
    }
    // Each step reads what the one before wrote, so a rehearsal needs somewhere to write.
    let copy = tempfile::tempdir().map_err(Error::io("make a folder in", &std::env::temp_dir()))?;
    for entry in walkdir::WalkDir::new(&options.into).min_depth(1).into_iter().filter(|_| options.into.exists()) {
        let entry = entry.map_err(|cause| Error::io("list", &options.into)(cause.into()))?;
        let to = copy.path().join(entry.path().strip_prefix(&options.into).unwrap_or(Path::new("")));
        let copied = if entry.file_type().is_dir() {
            std::fs::create_dir(&to)
        } else {
            std::fs::copy(entry.path(), &to).map(drop)
        };
        copied.map_err(Error::io("copy", entry.path()))?;
    }
    entities::resolve(options, copy.path(), spool)
}
