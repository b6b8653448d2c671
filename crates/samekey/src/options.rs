//! Each verb's options. One type serves the command line and the library, so a field has its flag's name.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use samekey_core::report::Code;
use samekey_core::rules::{Assignment, Columns, Formula, Keep, Lookup, Reference};
use samekey_core::values::{DateOrder, DecimalMark, Moment};
use samekey_core::{Error, Result};
use samekey_io::{Format, Scratch};
use samekey_sql::Dialect;

use crate::{DataSets, Filter, Preference, Rule};

const RULES: &str = "Rules, which the table remembers";
const READING: &str = "Reading";
const THIS_LOAD: &str = "This load";
const FETCHING: &str = "Fetching";
const MATCHING: &str = "Matching and profiles, which the folder remembers";
const LAYOUT: &str = "Table layout";

/// How to read dates and numbers, where the data does not show it.
#[derive(Debug, Clone, Copy, Default, Args)]
#[command(about = None, long_about = None)]
pub struct Notation {
    /// How to read a date such as 03/04/2026: dmy, mdy or ymd
    #[arg(long, value_name = "ORDER", help_heading = READING)]
    pub date_order: Option<DateOrder>,
    /// What stands before the decimals in a number such as 1,234: comma or point
    #[arg(long, value_name = "MARK", help_heading = READING)]
    pub decimal: Option<DecimalMark>,
}

/// How to fetch a load's data, a piece at a time.
#[derive(Debug, Clone, Default, PartialEq, Args)]
#[command(about = None, long_about = None)]
pub struct Fetch {
    /// The values of a {placeholder} in the data's address or in the query, as in 'region=[eu, us]'
    #[arg(long, value_name = "NAME=VALUES", help_heading = FETCHING)]
    pub data_sets: Vec<DataSets>,
    /// Fetch only the data sets with this value
    #[arg(long, value_name = "NAME=VALUE", help_heading = FETCHING)]
    pub only: Vec<Assignment>,
    /// The SQL to run in the database that is the data
    #[arg(long, value_name = "SQL", help_heading = FETCHING)]
    pub query: Option<String>,
    /// Keep only the records that pass, as in "status = paid and total > 0"
    #[arg(long = "where", value_name = "COL=VALUE", help_heading = FETCHING)]
    pub filter: Vec<Filter>,
    /// Ask only for what is new since the last run; the first run asks from this version
    #[arg(long, value_name = "VERSION", allow_negative_numbers = true, help_heading = FETCHING)]
    pub since: Option<String>,
    /// How far before the highest version to ask from [default: 10m, or for numbers 1000]
    #[arg(long, value_name = "PERIOD", help_heading = FETCHING)]
    pub overlap: Option<String>,
    /// The JSON pointer to the records of a reply, such as /data [default: its only list]
    #[arg(long, value_name = "POINTER", help_heading = FETCHING)]
    pub records: Option<String>,
    /// How replies go on: link (the default), next=POINTER, cursor=POINTER,param=NAME, page=NAME, offset=NAME or none
    #[arg(long, value_name = "WAY=WHERE", value_delimiter = ',', help_heading = FETCHING)]
    pub paging: Vec<String>,
    /// A header to send, as in 'Authorization=Bearer ${TOKEN}'; samekey reads the variable itself
    #[arg(long, alias = "header", value_name = "NAME=VALUE", help_heading = FETCHING)]
    pub headers: Vec<String>,
    /// The most requests at one time [default: 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..), help_heading = FETCHING)]
    pub concurrency: Option<u8>,
    /// The most requests in a second, or as in 100/m [default: no limit]
    #[arg(long, value_name = "N", value_parser = rate, help_heading = FETCHING)]
    pub rate: Option<f64>,
    /// How long to wait for a server's next bytes [default: 60s]
    #[arg(long, value_name = "PERIOD", value_parser = patience, help_heading = FETCHING)]
    pub timeout: Option<Duration>,
    /// How often to try a failed request again [default: 5]
    #[arg(long, value_name = "N", help_heading = FETCHING)]
    pub retries: Option<u32>,
}

/// The options of [`load`](crate::load). Fill in what you need, and end with `..Load::default()`.
#[derive(Debug, Clone, Default, Args)]
pub struct Load {
    /// Files, folders, globs, tables or an https address to load; - is standard input
    #[arg(required = true)]
    pub data: Vec<PathBuf>,
    /// A Delta table's folder, a database's table such as postgres://host/db#orders, or a folder for master data
    #[arg(long, value_name = "TABLE")]
    pub into: PathBuf,

    /// The columns that identify a record [default: the key that a database declares]
    #[arg(long, value_name = "COLS", value_delimiter = ',', help_heading = RULES)]
    pub key: Vec<String>,
    /// The columns that order a key's records: a time or position, then tie-breakers
    #[arg(long, value_name = "COLS", value_delimiter = ',', help_heading = RULES)]
    pub version_by: Vec<String>,
    /// Keep a row for each key (latest, the default), each key and version (versions), or each key and period (history)
    #[arg(long, value_name = "WHICH", help_heading = RULES)]
    pub keep: Option<Keep>,
    /// In a history, the columns in which a change opens a row [default: all but the version]
    #[arg(long, value_name = "COLS", value_delimiter = ',', help_heading = RULES)]
    pub track: Vec<String>,
    /// Add _durable_key, an integer that stays with a record and is never used again
    #[arg(long, help_heading = RULES)]
    pub durable: bool,
    /// Store keyed hashes in place of these columns' values; the secret is in SAMEKEY_SECRET
    #[arg(long, value_name = "COLS", value_delimiter = ',', help_heading = RULES)]
    pub tokenize: Vec<String>,
    /// Add NAME_key and NAME_durable_key from another table, as in 'account:card=lake/accounts'
    #[arg(long, value_name = "[NAME:]COLS=TABLE", help_heading = RULES)]
    pub lookup: Vec<Lookup>,
    /// The column that has each row's time, for its lookups
    #[arg(long, value_name = "COL", help_heading = RULES)]
    pub as_of: Option<String>,
    /// Records with this value are deletes; the column is not stored
    #[arg(long, value_name = "COL=VALUE", help_heading = RULES)]
    pub delete_when: Vec<Assignment>,
    /// Add a column made of others, as in 'k={day}_{number}'
    #[arg(long, value_name = "FORMULA", help_heading = RULES)]
    pub derive: Vec<Formula>,
    /// A second key, whose values may change
    #[arg(long, value_name = "COLS", help_heading = RULES)]
    pub unique: Vec<Columns>,
    /// Columns that must match a row of a parent, as in 'airport_ref=airports.csv(id)'
    #[arg(long, value_name = "REF", help_heading = RULES)]
    pub references: Vec<Reference>,
    /// Read a column under another name
    #[arg(long, value_name = "THEIRS=OURS", help_heading = RULES)]
    pub rename: Vec<Assignment>,
    /// Leave columns out
    #[arg(long, value_name = "COLS", value_delimiter = ',', help_heading = RULES)]
    pub drop: Vec<String>,

    /// Set or change a column's type: text, int, decimal, decimal(18,2), double, boolean, date, timestamp, ...
    #[arg(long = "type", value_name = "COL=TYPE", help_heading = READING)]
    pub types: Vec<Assignment>,
    /// Text that means null, such as NA
    #[arg(long, value_name = "TEXT", help_heading = READING)]
    pub null: Vec<String>,
    /// The encoding of text that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME", help_heading = READING)]
    pub encoding: Option<String>,
    /// How to read dates and numbers
    #[command(flatten)]
    pub notation: Notation,
    /// A workbook whose second rows hold the markers of a master data workbook's columns
    #[arg(long, value_name = "FILE", help_heading = READING)]
    pub template: Option<PathBuf>,
    /// debezium for change events; or csv, jsonl and so on, where the data does not show it
    #[arg(long, help_heading = READING)]
    pub format: Option<Format>,
    /// Of change events from several tables, those to load
    #[arg(long, value_name = "TABLES", value_delimiter = ',', help_heading = READING)]
    pub events_of: Vec<String>,
    /// What change events have in place of a large value that did not change [default: Debezium's own]
    #[arg(long, value_name = "TEXT", help_heading = READING)]
    pub placeholder: Option<String>,
    /// How to fetch the data
    #[command(flatten)]
    pub fetch: Fetch,

    /// The system that the data comes from; adds _source as the key's first part
    #[arg(long, value_name = "NAME", help_heading = THIS_LOAD)]
    pub source: Option<String>,
    /// The data is everything there is: delete the keys that it lacks
    #[arg(long, help_heading = THIS_LOAD)]
    pub snapshot: bool,
    /// Limit a snapshot to the rows with this value
    #[arg(long, value_name = "COL=VALUE", help_heading = THIS_LOAD)]
    pub scope: Vec<Assignment>,
    /// The time that the data is of, where it has none of its own [default: now]
    #[arg(long, value_name = "TIME", help_heading = THIS_LOAD)]
    pub at: Option<Moment>,
    /// Prove the given rules on the table's rows, and store them. A new --source names the source of those rows
    #[arg(long, help_heading = THIS_LOAD)]
    pub change_rules: bool,
    /// Load each file on its own, in name order, and skip those already loaded
    #[arg(long, help_heading = THIS_LOAD)]
    pub each_file: bool,
    /// Write rows that break a rule here, and load the rest
    #[arg(long, value_name = "FILE", help_heading = THIS_LOAD)]
    pub rejects: Option<PathBuf>,
    /// Write nothing unless exactly this many rows are removed
    #[arg(long, value_name = "N", help_heading = THIS_LOAD)]
    pub expect: Option<u64>,
    /// Accept one kind of finding, such as orphan
    #[arg(long, value_name = "CODE", value_delimiter = ',', help_heading = THIS_LOAD)]
    pub allow: Vec<Code>,
    /// Report what would happen, and write nothing
    #[arg(long, help_heading = THIS_LOAD)]
    pub dry_run: bool,
    /// The most memory to use, such as 1GiB; more work spills to TMPDIR [default: half of what there is]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = THIS_LOAD)]
    pub memory: Option<u64>,

    /// The partition columns of a new table
    #[arg(long, value_name = "COLS", value_delimiter = ',', help_heading = LAYOUT)]
    pub partition_by: Vec<String>,
    /// From now on, mark old rows instead of rewriting their files. Faster, but some readers refuse such tables
    #[arg(long, help_heading = LAYOUT)]
    pub deletion_vectors: bool,
}

/// The options of [`delete`](crate::delete).
#[derive(Debug, Clone, Default, Args)]
pub struct Delete {
    /// Files, folders, globs or tables that list keys, and perhaps versions; - is standard input
    #[arg(required = true)]
    pub data: Vec<PathBuf>,
    /// The table
    #[arg(long, value_name = "TABLE")]
    pub from: PathBuf,
    /// The key, for a table that samekey has not written to yet
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    pub key: Vec<String>,
    /// When the keys were deleted, where the data has no version [default: now]
    #[arg(long, value_name = "TIME")]
    pub at: Option<Moment>,
    /// The system whose keys these are
    #[arg(long, value_name = "NAME")]
    pub source: Option<String>,
    /// Read a column under another name
    #[arg(long, value_name = "THEIRS=OURS")]
    pub rename: Vec<Assignment>,
    /// Text that means null, such as NA
    #[arg(long, value_name = "TEXT", help_heading = READING)]
    pub null: Vec<String>,
    /// The encoding of text that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME", help_heading = READING)]
    pub encoding: Option<String>,
    /// How to read dates and numbers
    #[command(flatten)]
    pub notation: Notation,
    /// Write rows that break a rule here, and delete the rest
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    /// Write nothing unless exactly this many rows are removed
    #[arg(long, value_name = "N")]
    pub expect: Option<u64>,
    /// Accept one kind of finding, such as replay
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    pub allow: Vec<Code>,
    /// Report what would happen, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The most memory to use, such as 1GiB [default: half of what there is]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory: Option<u64>,
}

/// The options of [`discover`](crate::discover).
#[derive(Debug, Clone, Default, Args)]
pub struct Discover {
    /// Files and tables, or folders, globs and databases of them; each is a table of its own
    #[arg(required = true)]
    pub data: Vec<PathBuf>,
    /// An earlier copy of the data, against which to measure how keys change
    #[arg(long, value_name = "DATA")]
    pub older: Vec<PathBuf>,
    /// List every minimal unique combination of columns
    #[arg(long)]
    pub all: bool,
    /// Write a contract that `samekey run` loads
    #[arg(long, value_name = "FILE")]
    pub contract: Option<PathBuf>,
    /// Write a page with a diagram and the evidence
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Write the keys and references as dbt tests
    #[arg(long, value_name = "FILE")]
    pub dbt: Option<PathBuf>,
    /// Text that means null, such as NA
    #[arg(long, value_name = "TEXT", help_heading = READING)]
    pub null: Vec<String>,
    /// The encoding of text that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME", help_heading = READING)]
    pub encoding: Option<String>,
    /// How to read dates and numbers
    #[command(flatten)]
    pub notation: Notation,
    /// Report what would happen, and write nothing
    #[arg(long)]
    pub dry_run: bool,
}

/// The options of [`check`](crate::check).
#[derive(Debug, Clone, Default, Args)]
pub struct Check {
    /// Files, folders, globs or a table, checked as one, or a whole database; - is standard input
    #[arg(required = true)]
    pub data: Vec<PathBuf>,
    /// The columns that should identify a row [default: the table's own key]
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    pub key: Vec<String>,
    /// Further columns that should be unique
    #[arg(long, value_name = "COLS")]
    pub unique: Vec<Columns>,
    /// Columns that should match a row of a parent, as in 'airport_ref=airports.csv(id)'
    #[arg(long, value_name = "REF")]
    pub references: Vec<Reference>,
    /// Accept null-key or orphan
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    pub allow: Vec<Code>,
    /// Text that means null, such as NA
    #[arg(long, value_name = "TEXT", help_heading = READING)]
    pub null: Vec<String>,
    /// The encoding of text that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME", help_heading = READING)]
    pub encoding: Option<String>,
    /// How to read dates and numbers
    #[command(flatten)]
    pub notation: Notation,
    /// The most memory to use, such as 1GiB [default: half of what there is]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory: Option<u64>,
    /// In a database, check the uniqueness and relationship tests of this dbt manifest too
    #[arg(long, value_name = "MANIFEST")]
    pub dbt: Option<PathBuf>,
    /// Once the key is proved, declare it on a table that lacks it
    #[arg(long)]
    pub declare: bool,
    /// On Snowflake and Databricks, set RELY on each declared key that holds, and withdraw it from each that does not
    #[arg(long)]
    pub rely: bool,
    /// Leave out the sums unless the key is broken, so that a sound key is proved from its own columns alone.
    #[arg(skip)]
    pub skip_sums: bool,
}

/// The options of [`dedupe`](crate::dedupe).
#[derive(Debug, Clone, Default, Args)]
pub struct Dedupe {
    /// Files, folders, globs or a table; - is standard input
    #[arg(required = true)]
    pub data: Vec<PathBuf>,
    /// The columns that identify a record [default: the table's own key]
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    pub key: Vec<String>,
    /// The columns that order a key's records; the highest wins
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    pub version_by: Vec<String>,
    /// The clean file to write. Without it, a table is repaired in place
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Write nothing unless exactly this many rows are removed; needed for a repair in place
    #[arg(long, value_name = "N")]
    pub expect: Option<u64>,
    /// Write rows that differ with nothing to order them here, and remove them all
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    /// Accept one kind of finding, such as collision
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    pub allow: Vec<Code>,
    /// Set a column's type
    #[arg(long = "type", value_name = "COL=TYPE")]
    pub types: Vec<Assignment>,
    /// Text that means null, such as NA
    #[arg(long, value_name = "TEXT", help_heading = READING)]
    pub null: Vec<String>,
    /// The encoding of text that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME", help_heading = READING)]
    pub encoding: Option<String>,
    /// How to read dates and numbers
    #[command(flatten)]
    pub notation: Notation,
    /// Report what would happen, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The most memory to use, such as 1GiB [default: half of what there is]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory: Option<u64>,
}

/// The options of [`run`](crate::run).
#[derive(Debug, Clone, Default, Args)]
pub struct Run {
    /// The contract [default: samekey.yml]
    pub contract: Option<PathBuf>,
    /// Load only this table, or as in orders:region=eu only this data set of it
    #[arg(long, value_name = "TABLE[:NAME=VALUE]")]
    pub only: Vec<String>,
    /// Report what would happen, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The most memory to use, such as 1GiB [default: half of what there is]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory: Option<u64>,
}

/// The options of [`export`](crate::export).
#[derive(Debug, Clone, Default, Args)]
pub struct Export {
    /// A table, a folder of master data, or any data that load takes
    pub table: PathBuf,
    /// The file to write, whose ending gives the format [default: standard output]
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// csv (the default), tsv, jsonl, json, parquet, arrow or xlsx
    #[arg(long)]
    pub format: Option<Format>,
    /// Write a history's records as they were at this time, without the columns that history adds
    #[arg(long, value_name = "TIME")]
    pub as_of: Option<Moment>,
    /// With --as-of, keep those columns
    #[arg(long, requires = "as_of")]
    pub with_keys: bool,
    /// In place of the rows, write each durable key that a merge retired, with the one that it leads to
    #[arg(long, conflicts_with = "as_of")]
    pub retired: bool,
    /// Text that means null, such as NA
    #[arg(long, value_name = "TEXT", help_heading = READING)]
    pub null: Vec<String>,
    /// The encoding of text that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME", help_heading = READING)]
    pub encoding: Option<String>,
    /// How to read dates and numbers
    #[command(flatten)]
    pub notation: Notation,
    /// Count the rows, and write nothing
    #[arg(long)]
    pub dry_run: bool,
}

/// The options of [`rekey`](crate::rekey).
#[derive(Debug, Clone, Default, Args)]
pub struct Rekey {
    /// Files with the columns old, new and effective, and perhaps kind, old_source and new_source; - is standard input
    #[arg(required = true)]
    pub notices: Vec<PathBuf>,
    /// The table
    #[arg(long = "in", value_name = "TABLE")]
    pub table: PathBuf,
    /// The system whose keys these are, where the notices do not say
    #[arg(long, value_name = "NAME")]
    pub source: Option<String>,
    /// When the notices take effect, where they do not say
    #[arg(long, value_name = "TIME")]
    pub at: Option<Moment>,
    /// Text that means null, such as NA
    #[arg(long, value_name = "TEXT", help_heading = READING)]
    pub null: Vec<String>,
    /// The encoding of text that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME", help_heading = READING)]
    pub encoding: Option<String>,
    /// How to read dates and numbers
    #[command(flatten)]
    pub notation: Notation,
    /// Accept one kind of finding, such as orphan
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    pub allow: Vec<Code>,
    /// Report what would happen, and write nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The most memory to use, such as 1GiB [default: half of what there is]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory: Option<u64>,
}

/// The options of [`resolve`](crate::resolve).
#[derive(Debug, Clone, Default, Args)]
pub struct Resolve {
    /// Files, folders or tables. Each is a source, named by its stem or its _source column
    #[arg(required = true)]
    pub data: Vec<PathBuf>,
    /// The folder for the tables records, links and profiles
    #[arg(long, value_name = "FOLDER")]
    pub into: PathBuf,
    /// The columns that identify a record within its source. They are never evidence
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    pub key: Vec<String>,
    /// The column that says which record is more recent
    #[arg(long, value_name = "COL")]
    pub version_by: Option<String>,
    /// The name of the source, in place of the data's own
    #[arg(long, value_name = "NAME")]
    pub source: Option<String>,
    /// Merge this table's records by the links, as rekey would
    #[arg(long, value_name = "TABLE")]
    pub apply: Option<PathBuf>,
    /// When those merges take effect [default: now]
    #[arg(long, value_name = "TIME", requires = "apply")]
    pub at: Option<Moment>,
    /// Write a page with the weights, the sizes of entities and the doubtful pairs
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// A rule in place of the model, as in email or name:fuzzy,birth_date. Any one suffices
    #[arg(long = "match", value_name = "RULE", help_heading = MATCHING)]
    pub rules: Vec<Rule>,
    /// Use the model.json of another folder, and learn none
    #[arg(long, value_name = "FILE", conflicts_with = "rules", help_heading = MATCHING)]
    pub model: Option<PathBuf>,
    /// Forget the model, --match, --kind, --no-duplicates and --most-shared, and match all records again
    #[arg(long, help_heading = MATCHING)]
    pub relearn: bool,
    /// What a column holds, such as surname, phone, id or ignore
    #[arg(long = "kind", value_name = "COL=KIND", help_heading = MATCHING)]
    pub kinds: Vec<Assignment>,
    /// Take a source's column for one of another name
    #[arg(long, value_name = "THEIRS=OURS", help_heading = MATCHING)]
    pub rename: Vec<Assignment>,
    /// The sources that have each entity at most once
    #[arg(long, value_name = "SOURCES", value_delimiter = ',', help_heading = MATCHING)]
    pub no_duplicates: Vec<String>,
    /// Ignore an email, phone or id that more records share [default: judged by their names]
    #[arg(long, value_name = "N", help_heading = MATCHING)]
    pub most_shared: Option<usize>,
    /// A file with the columns left, right and decision, as in crm|7,shop|12,must-link
    #[arg(long, value_name = "FILE", help_heading = MATCHING)]
    pub decisions: Option<PathBuf>,
    /// A profile's values: frequent (the default), recent or priority. With columns, they come from one record
    #[arg(long, value_name = "[COLS=]CHOICE", help_heading = MATCHING)]
    pub prefer: Vec<Preference>,
    /// The sources, the most trusted first
    #[arg(long, value_name = "SOURCES", value_delimiter = ',', help_heading = MATCHING)]
    pub priority: Vec<String>,
    /// Text that means null, such as NA
    #[arg(long, value_name = "TEXT", help_heading = READING)]
    pub null: Vec<String>,
    /// The encoding of text that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME", help_heading = READING)]
    pub encoding: Option<String>,
    /// How to read dates and numbers
    #[command(flatten)]
    pub notation: Notation,
    /// The data is everything there is: remove the records that it lacks
    #[arg(long, help_heading = THIS_LOAD)]
    pub snapshot: bool,
    /// Limit a snapshot, as in _source=crm
    #[arg(long, value_name = "COL=VALUE", requires = "snapshot", help_heading = THIS_LOAD)]
    pub scope: Vec<Assignment>,
    /// Write nothing unless exactly this many records are removed
    #[arg(long, value_name = "N", help_heading = THIS_LOAD)]
    pub expect: Option<u64>,
    /// Accept one kind of finding, such as personal-key
    #[arg(long, value_name = "CODE", value_delimiter = ',', help_heading = THIS_LOAD)]
    pub allow: Vec<Code>,
    /// Report what would happen, and write nothing
    #[arg(long, help_heading = THIS_LOAD)]
    pub dry_run: bool,
}

/// The options of [`log`](crate::log).
#[derive(Debug, Clone, Default, Args)]
pub struct Log {
    /// The table
    pub table: PathBuf,
    /// One record: 7, or 7,2 or order=7,line=2 for a key of several parts, or _durable_key=5
    #[arg(allow_negative_numbers = true)]
    pub key: Option<String>,
    /// The system whose key it is
    #[arg(long, value_name = "NAME", requires = "key")]
    pub source: Option<String>,
}

/// The options of [`undo`](crate::undo).
#[derive(Debug, Clone, Default, Args)]
pub struct Undo {
    /// The table
    pub table: PathBuf,
    /// Report what would happen, and write nothing
    #[arg(long)]
    pub dry_run: bool,
}

/// The options of [`sql`](crate::sql).
#[derive(Debug, Clone, Default, Args)]
pub struct Sql {
    /// A file or table that has the columns
    pub data: PathBuf,
    /// The table to load, such as orders or shop.orders; each batch goes in NAME_staging first
    #[arg(long, value_name = "NAME")]
    pub into: String,
    /// The columns that identify a record
    #[arg(long, value_name = "COLS", value_delimiter = ',', required = true)]
    pub key: Vec<String>,
    /// The columns that order a key's records; the highest wins
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    pub version_by: Vec<String>,
    /// postgres, sqlite, duckdb, snowflake, bigquery, redshift or databricks
    #[arg(long, value_name = "NAME", required = true)]
    pub dialect: Option<Dialect>,
    /// Text that means null, such as NA
    #[arg(long, value_name = "TEXT", help_heading = READING)]
    pub null: Vec<String>,
    /// The encoding of text that is not UTF-8, such as windows-1252
    #[arg(long, value_name = "NAME", help_heading = READING)]
    pub encoding: Option<String>,
    /// How to read dates and numbers
    #[command(flatten)]
    pub notation: Notation,
}

impl Load {
    /// The same options with no password in any address.
    pub(crate) fn without_secrets(&self) -> Self {
        let mut options = self.clone();
        options
            .data
            .iter_mut()
            .chain([&mut options.into])
            .for_each(|path| *path = crate::stores::without_secrets(path));
        let parents = options
            .references
            .iter_mut()
            .map(|rule| &mut rule.parent)
            .chain(options.lookup.iter_mut().map(|rule| &mut rule.table));
        parents.for_each(|parent| *parent = samekey_sql::without_secrets(parent));
        options
    }
}

/// The options of [`vacuum`](crate::vacuum).
#[derive(Debug, Clone, Default, Args)]
pub struct Vacuum {
    /// The Delta table's folder
    pub table: PathBuf,
    /// How long old data is kept, such as 12h, 30d or 0 [default: the table's own setting, or 7d]
    #[arg(long, value_name = "TIME", value_parser = period, alias = "retention")]
    pub retain: Option<Duration>,
    /// Report what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

fn period(given: &str) -> Result<Duration> {
    humantime::parse_duration(given)
        .map_err(|_| Error::Syntax { given: given.to_owned(), expected: "a period such as 12h or 30d" })
}

fn patience(given: &str) -> Result<Duration> {
    let period = given.parse().map_or_else(|_| period(given), |seconds| Ok(Duration::from_secs(seconds)))?;
    let is_sound = !period.is_zero() && period.as_secs() <= 86_400;
    is_sound
        .then_some(period)
        .ok_or_else(|| Error::Syntax { given: given.to_owned(), expected: "a period of up to a day, such as 30s" })
}

fn rate(given: &str) -> Result<f64> {
    let (count, unit) = given.split_once('/').unwrap_or((given, "s"));
    let rate = count
        .trim()
        .parse::<f64>()
        .ok()
        .zip(period(&format!("1{}", unit.trim())).ok())
        .map(|(count, unit)| count / unit.as_secs_f64());
    rate.filter(|rate| rate.is_normal() && *rate > 0.0).ok_or_else(|| Error::Syntax {
        given: given.to_owned(),
        expected: "requests in a second, such as 5, or as in 100/m",
    })
}

fn size(given: &str) -> Result<u64> {
    parse_size::parse_size(given)
        .map_err(|_| Error::Syntax { given: given.to_owned(), expected: "a size such as 512MiB or 4GiB" })
}

/// Scratch space for a process that may use `memory`.
pub(crate) fn scratch(memory: Option<u64>) -> Result<Scratch> {
    const LEAST: u64 = 16_000_000;
    if memory.is_some_and(|memory| memory < LEAST) {
        return Err(Error::usage("--memory", "must be at least 16MB, and have a unit"));
    }
    let half_of_all = || {
        let mut system = sysinfo::System::new();
        system.refresh_memory();
        let total = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory());
        (total / 2).max(LEAST)
    };
    Ok(Scratch::new(usize::try_from(memory.unwrap_or_else(half_of_all)).unwrap_or(usize::MAX)))
}
