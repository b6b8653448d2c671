//! Parquet, read a few rows and columns at a time, and written with whatever can be copied as bytes.

mod bounds;
mod file;
mod footer;
mod groups;
mod source;
mod writer;

pub use file::{ColumnChunk, Encoded, ParquetFile};
pub use groups::RowGroups;
pub use writer::{Encoder, Slice};

/// How our files name their writer.
const WRITER: &str = "samekey";
