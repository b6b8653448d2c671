//! Keys, rules and the planner of samekey.
//!
//! Nothing here touches a file, a socket, a clock or the system's randomness. Rows come in through
//! [`rows::Rows`], scratch space through [`rows::Spool`], and changes go out through [`store::Store`].

pub mod discover;
mod error;
pub mod key;
pub mod names;
pub mod plan;
pub mod report;
pub mod resolve;
pub mod rows;
pub mod rules;
pub mod schema;
pub mod state;
pub mod store;
pub mod totals;
pub mod values;

pub use error::{Error, ErrorKind, Result};
