//! Files and HTTP replies to and from Arrow batches, and scratch space. Nothing here knows what a key is.

mod limits;
mod location;
pub mod parquet;
pub mod read;
mod scratch;
pub mod web;
pub mod workbook;
pub mod write;

pub use location::{Format, Location, is_delta_table, is_pattern, split_sheet};
pub use scratch::Scratch;
