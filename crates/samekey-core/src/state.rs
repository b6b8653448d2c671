//! What a table remembers, apart from rows.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::report::Counts;
use crate::rules::{Assignment, Reading, Rules, SOURCE, Scope};
use crate::values::Moment;

/// What a table remembers, apart from its rows, deletes, sightings and notices.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// Its rules.
    pub rules: Rules,
    /// How each source is read. A table without sources has one, named by the empty string.
    pub readings: BTreeMap<String, Reading>,
    /// What is known of each column beyond its type.
    pub columns: BTreeMap<String, ColumnNote>,
    /// The ids that it has given out.
    pub issued: Issued,
    /// When its loads were.
    pub timeline: Timeline,
    /// The [`sign`](crate::values::Tokenizer::sign) of the secret behind its tokens.
    pub secret: Option<String>,
    /// Whether a lookup has ever added a member to it.
    pub has_placeholders: bool,
    /// What it holds, if it is a table of master data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entity: Option<Entity>,
    /// How far it has come with each source that it fetches, by a digest of that source's settings.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub feeds: BTreeMap<String, Progress>,
    /// For each `--source`, the truncates among its change events.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub truncates: BTreeMap<String, BTreeSet<Truncate>>,
    /// For each `--source`, the tables that its change events are of.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub events_of: BTreeMap<String, Vec<String>>,
    /// What `resolve` remembers, if it made the table.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolution: Option<serde_json::Value>,
}

/// What a table has had of a source, by data set.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The version up to which it has all records.
    pub marks: BTreeMap<String, Moment>,
    /// What the last reply said of itself.
    pub validators: BTreeMap<String, Validator>,
    /// The table's count of loads then. After another load, an unchanged reply may differ from the table.
    pub loads: i64,
    /// If that load was a snapshot, a digest of its data sets.
    pub snapshot: Option<String>,
}

/// What a server can be asked whether a reply has changed by.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Validator {
    /// Its ETag.
    pub tag: Option<String>,
    /// Its Last-Modified.
    pub modified: Option<String>,
}

/// A place in a database's log, and an event's order there.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogPosition(pub u128, pub u128);

impl std::fmt::Display for LogPosition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.0, self.1)
    }
}

impl std::str::FromStr for LogPosition {
    type Err = crate::Error;

    fn from_str(given: &str) -> crate::Result<Self> {
        let parsed =
            given.split_once(':').and_then(|(major, minor)| Some(Self(major.parse().ok()?, minor.parse().ok()?)));
        parsed.ok_or_else(|| crate::Error::Syntax {
            given: given.to_owned(),
            expected: "two numbers with a colon between",
        })
    }
}

crate::rules::serde_as_text!(LogPosition);

/// The event that emptied a source's table.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Truncate {
    /// Where it stands.
    pub position: LogPosition,
    /// Its database's time in ISO 8601, or empty.
    pub time: String,
}

/// A type of entity in master data.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entity {
    /// As its markers spell it: `Site` for `_opSite`.
    pub name: String,
    /// A random name for its table, which tells its ids from those of any other.
    pub origin: String,
    /// The properties that store its business key.
    pub key: Vec<String>,
    /// The types that it refers to.
    pub parents: Vec<String>,
}

impl State {
    /// Whether `later` adds nothing that is worth a commit of its own.
    pub fn says_as_much_as(&self, later: &Self) -> bool {
        let declared = |state: &'_ Self| {
            state.columns.iter().filter(|(_, note)| note.declared).map(|(name, _)| name.clone()).collect::<Vec<_>>()
        };
        let (ours, theirs) = (&self.timeline, &later.timeline);
        (&self.rules, &self.readings, self.issued, declared(self))
            == (&later.rules, &later.readings, later.issued, declared(later))
            && (&self.entity, &self.truncates, &self.resolution) == (&later.entity, &later.truncates, &later.resolution)
            && (ours.stated, &ours.snapshots) == (theirs.stated, &theirs.snapshots)
    }

    /// Makes all that the table has taken so far that of one source.
    pub fn gain_source(&mut self, source: &str) {
        let reading = self.readings.remove("");
        self.readings.extend(reading.map(|reading| (source.to_owned(), reading)));
        let truncates = self.truncates.remove("");
        self.truncates.extend(truncates.map(|truncates| (source.to_owned(), truncates)));
        for (scope, _) in &mut self.timeline.snapshots {
            scope.0.push(Assignment { column: SOURCE.to_owned(), value: source.to_owned() });
        }
    }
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

/// The highest ids given out so far. They only ever rise, even through an undo.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Issued {
    /// Surrogate keys.
    pub keys: i64,
    /// Durable keys.
    pub durable_keys: i64,
}

/// When a table's loads were.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline {
    /// How many loads have changed it. Of two things remembered for one time, the later load's counts.
    pub loads: i64,
    /// The clock's time at the last of them.
    pub clock: Option<Moment>,
    /// The latest `--at` of any.
    pub stated: Option<Moment>,
    /// For each scope, the times of its snapshots, ascending.
    pub snapshots: Vec<(Scope, Vec<Moment>)>,
}

impl Timeline {
    /// The time of the latest snapshot that may share rows with `scope`.
    pub fn last_snapshot(&self, scope: &Scope) -> Option<Moment> {
        self.snapshots
            .iter()
            .filter(|(other, _)| other.overlaps(scope))
            .filter_map(|(_, times)| times.last())
            .max()
            .copied()
    }

    /// Adds a snapshot, no earlier than the last of its scope. The earlier ones stay if the table `keeps_all`.
    pub fn add_snapshot(&mut self, scope: &Scope, at: Moment, keeps_all: bool) {
        match self.snapshots.iter_mut().find(|(known, _)| known == scope) {
            Some((_, times)) => {
                times.retain(|&time| keeps_all && time != at);
                times.push(at);
            }
            None => self.snapshots.push((scope.clone(), vec![at])),
        }
    }
}

/// One write to a table, as its log tells it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Logged {
    /// The table's version just after it.
    pub version: u64,
    /// `load`, `delete`, `rekey`, `dedupe`, `placeholders` or `undo`.
    pub verb: String,
    /// The clock's time.
    pub time: Option<Moment>,
    /// The names of its inputs.
    pub inputs: Vec<String>,
    /// Its `--source`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// Its `--at`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<Moment>,
    /// What became of its rows.
    #[serde(flatten)]
    pub counts: Option<Counts>,
    /// The table's size afterwards.
    pub rows: Option<u64>,
    /// For an undo, the version that it took back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undoes: Option<u64>,
}

impl Logged {
    /// The last of `log` that is no undo, and has not been undone.
    pub fn last_standing(log: &[Self]) -> Option<&Self> {
        let mut before = u64::MAX;
        log.iter().rev().find(|entry| {
            before = entry.undoes.map_or(before, |undone| undone.min(before));
            entry.undoes.is_none() && entry.version < before
        })
    }
}
