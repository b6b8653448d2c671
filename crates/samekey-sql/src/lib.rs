//! The database store. It finds, reads and writes the rows that it is told to, and never decides which record wins.

mod address;
pub mod audit;
mod database;
mod dialect;
mod drivers;
mod query;
mod script;
mod secrets;
mod source;
mod store;

pub use address::Address;
pub use database::Database;
pub use dialect::{Declared, Dialect, KeyKind, TableName};
pub use query::Value;
pub use script::Script;
pub use secrets::without_secrets;
pub use source::{Bound, Relation, Source};
pub use store::{Purpose, SqlTable};
