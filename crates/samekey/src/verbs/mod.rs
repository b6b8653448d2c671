//! The public verbs, a file each.

mod delete;
mod export;
mod load;
mod vacuum;

pub use delete::{delete, delete_with_progress};
pub use export::{Exported, export};
pub use load::{load, load_with_progress};
pub use vacuum::vacuum;

pub(crate) use load::run;

/// Which verb a batch was given to. A delete is a load in which every record is a delete.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Load,
    Delete,
}
