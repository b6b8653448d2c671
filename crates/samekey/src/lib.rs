//! Load data by its key, so that no record is lost or doubled.
//!
//! Each verb of the `samekey` command is a function here, and its flags are the fields of its options. A load that
//! the data does not allow is a [`Report`] with findings; an [`Error`] means that there is no answer.
//!
//! ```
//! use samekey::{Code, Load, Status};
//!
//! let folder = tempfile::tempdir()?;
//! let orders = folder.path().join("orders.csv");
//! std::fs::write(&orders, "id,version,state\n1,1,open\n1,2,paid\n2,1,open\n")?;
//! let mut options =
//!     Load { data: vec![orders], into: folder.path().join("orders"), key: vec!["id".into()], ..Load::default() };
//!
//! let refused = samekey::load(&options)?;
//! assert_eq!((refused.status, refused.findings[0].code), (Status::Refused, Code::Collision));
//!
//! options.version_by = vec!["version".into()];
//! let report = samekey::load(&options)?;
//! assert_eq!((report.counts.inserted, report.counts.superseded, report.rows), (2, 1, 2));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch;
mod catalog;
mod contract;
mod documents;
mod entities;
mod events;
mod explain;
mod master;
mod options;
mod progress;
mod source;
mod stages;
mod stores;
mod verbs;

pub use catalog::Claim;
pub use contract::contract_schema;
pub use options::{
    Check, Dedupe, Delete, Discover, Export, Fetch, Load, Log, Notation, Rekey, Resolve, Run, Sql, Undo, Vacuum,
};
pub use progress::Progress;
pub use samekey_core::discover::{Answers, Candidate, Discovery, FoundReference, NearKey, Repeats, TableKeys};
pub use samekey_core::report::{Code, Counts, Finding, Grade, Report, Share, Status};
pub use samekey_core::resolve::{Choice, Kind, Preference, Rule};
pub use samekey_core::rules::{Assignment, Columns, Formula, Keep, Lookup, Reference};
pub use samekey_core::state::Logged;
pub use samekey_core::totals::Total;
pub use samekey_core::values::{DateOrder, DecimalMark, Moment};
pub use samekey_core::{Error, ErrorKind, Result};
pub use samekey_delta::Vacuumed;
pub use samekey_io::Format;
pub use samekey_sql::{Dialect, KeyKind, Script, without_secrets};
pub use source::{DataSets, Filter};
pub use verbs::*;
