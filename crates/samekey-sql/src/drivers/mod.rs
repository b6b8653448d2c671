//! The ways to reach a database. Each sends statements, takes rows in bulk and gives them back, and knows no rule.

mod adbc;
mod bigquery;
mod bulk;
mod copied;
mod databricks;
mod http;
mod postgres;
mod snowflake;
mod sqlite;
mod tls;

use arrow::array::ArrayRef;
pub(crate) use bulk::Bulk;
use samekey_core::Error;
use samekey_core::values::to_text;

use crate::dialect::Column;
use crate::{Address, Declared, Dialect, TableName};

/// Why a driver gave no answer.
#[derive(Debug)]
pub(crate) enum Fault {
    /// The database said no, so the statement did nothing.
    Refused(String),
    /// No reply came, so the statement may have been carried out.
    Lost(String),
    /// Another writer got in first, and nothing was written.
    Overtaken,
    /// It is not the database's doing.
    Other(Error),
}

impl<E: Into<Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::Other(error.into())
    }
}

pub(crate) type Answer<T> = Result<T, Fault>;

/// Takes some rows of a result, with the names of its columns.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(&[String], Vec<ArrayRef>) -> samekey_core::Result<()>;

/// One step of a transaction.
#[derive(Clone)]
pub(crate) enum Step<'a> {
    Sql(String),
    /// A statement that changes just so many rows, unless another writer has been at them.
    Counted(String, u64),
    /// A query for one number, which is 0 unless another writer got in first.
    Guard(String),
    Copy(Bulk<'a>),
}

pub(crate) trait Session: Send {
    /// Runs a statement, and says how many rows it changed if the driver knows.
    fn execute(&mut self, sql: &str) -> Answer<Option<u64>>;

    /// Runs a query. One that `is_large` comes a little at a time, perhaps with no names.
    fn query(&mut self, sql: &str, is_large: bool, sink: Sink<'_>) -> Answer<()>;

    /// Adds rows to a table.
    fn copy(&mut self, bulk: &Bulk<'_>) -> Answer<()>;

    fn run(&mut self, step: &Step<'_>) -> Answer<()> {
        match step {
            Step::Sql(sql) => self.execute(sql).map(drop),
            Step::Counted(sql, rows) => {
                self.execute(sql)?.is_none_or(|changed| changed == *rows).then_some(()).ok_or(Fault::Overtaken)
            }
            Step::Copy(bulk) => self.copy(bulk),
            Step::Guard(query) => {
                let mut is_zero = false;
                self.query(query, false, &mut |_, columns| {
                    is_zero |= to_text(&columns[0], None)?.iter().next() == Some(Some("0"));
                    Ok(())
                })?;
                is_zero.then_some(()).ok_or(Fault::Overtaken)
            }
        }
    }

    /// Runs all of `steps` or none, if the system has a statement to `begin` with.
    fn transact(&mut self, begin: Option<&str>, steps: &[Step<'_>]) -> Answer<()> {
        begin.map(|begin| self.execute(begin)).transpose()?;
        let done = steps.iter().try_for_each(|step| self.run(step));
        let done = done.and_then(|()| begin.map(|_| self.execute("COMMIT")).transpose().map(drop));
        if begin.is_some() && done.as_ref().is_err_and(|fault| !matches!(fault, Fault::Lost(_))) {
            // The database may have ended the transaction itself.
            drop(self.execute("ROLLBACK"));
        }
        done
    }

    /// For a system whose catalog is not read by query: the tables of one schema, or of all.
    fn tables(&mut self, _schema: Option<&str>) -> Answer<Vec<TableName>> {
        Ok(Vec::new())
    }

    /// The name and type of each column of a query, for a system that tells them without running it.
    fn columns_of(&mut self, _query: &str) -> Answer<Vec<(String, String)>> {
        Ok(Vec::new())
    }

    /// For a system whose catalog is not read by query: a table's columns and keys.
    fn describe(&mut self, _table: &TableName) -> Answer<(Vec<Column>, Vec<Declared>)> {
        Ok(Default::default())
    }
}

pub(crate) fn connect(address: &Address) -> Answer<Box<dyn Session>> {
    Ok(match address.dialect {
        Dialect::Postgres | Dialect::Redshift => Box::new(postgres::connect(address)?),
        Dialect::Sqlite => Box::new(sqlite::connect(address)?),
        Dialect::DuckDb => Box::new(adbc::duckdb(address)?),
        Dialect::Snowflake => Box::new(snowflake::connect(address)?),
        Dialect::BigQuery => Box::new(bigquery::connect(address)?),
        Dialect::Databricks => Box::new(databricks::connect(address)?),
    })
}

/// A file of the user's, such as `.pgpass`.
fn at_home(name: &str) -> std::path::PathBuf {
    std::env::home_dir().unwrap_or_default().join(name)
}
