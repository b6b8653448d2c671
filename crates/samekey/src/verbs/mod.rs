//! The public verbs, a file each.

mod check;
mod dedupe;
mod delete;
mod discover;
mod export;
mod load;
mod loader;
mod log;
mod rekey;
mod resolve;
mod run;
mod sql;
mod undo;
mod vacuum;

pub use check::{Checked, check};
pub use dedupe::dedupe;
pub use delete::{delete, delete_with_progress};
pub use discover::discover;
pub use export::{Exported, export};
pub(crate) use load::add_placeholders;
pub use load::{load, load_with_progress};
pub(crate) use loader::{Loader, open_to_load, until_committed};
pub use log::{KeyChange, Record, Step, Story, Told, log};
pub use rekey::rekey;
pub use resolve::{Resolved, SharedValue, resolve};
pub use run::{Ran, run, run_with_progress};
pub use sql::sql;
pub use undo::{Undone, undo};
pub use vacuum::vacuum;

/// Which verb a batch was given to. Each is a kind of load, and takes its options as a [`Load`](crate::Load).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Load,
    /// Every record is a delete.
    Delete,
    /// Into no table.
    Check,
    /// Into a file.
    Dedupe,
    /// A table into itself: `dedupe` in place.
    Repair,
    /// The inputs are notices, and the batch is empty.
    Rekey,
    /// Every record is a key that a lookup did not find.
    Placeholders,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Load => "load",
            Self::Delete => "delete",
            Self::Check => "check",
            Self::Dedupe | Self::Repair => "dedupe",
            Self::Rekey => "rekey",
            Self::Placeholders => "placeholders",
        }
    }
}
