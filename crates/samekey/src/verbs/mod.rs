//! The public verbs, a file each.

mod check;
mod dedupe;
mod delete;
mod discover;
mod export;
mod load;
mod run;
mod vacuum;

pub use check::{Checked, check};
pub use dedupe::dedupe;
pub use delete::{delete, delete_with_progress};
pub use discover::discover;
pub use export::{Exported, export};
pub use load::{load, load_with_progress};
pub use run::{Ran, run, run_with_progress};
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
}
