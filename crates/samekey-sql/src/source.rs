//! A database as a source: pieces of its tables and the results of queries, all as of one moment where it can be.

use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};
use itertools::Itertools;
use samekey_core::rows::{Spool, Spooled};
use samekey_core::{Result, names};

use crate::database::by_name;
use crate::dialect::Column;
use crate::store::{Opened, fetch};
use crate::{Address, Database, Dialect, Purpose, TableName, Value};

/// One connection, which only reads.
pub struct Source {
    database: Arc<Database>,
    /// Whether all that it reads is of one moment.
    pub is_consistent: bool,
}

/// Rows to read, and their columns.
pub struct Relation {
    from: String,
    columns: Vec<Column>,
}

/// A test of a column.
#[derive(Debug, Clone)]
pub enum Bound {
    /// It has this value.
    Is(Value),
    /// It has this or more.
    From(Value),
    /// It has less than this, or with `true` perhaps null.
    Below(Value, bool),
}

impl Relation {
    /// Its columns.
    pub fn fields(&self) -> Fields {
        self.columns.iter().map(|column| column.field.clone()).collect()
    }

    /// Whether it has a column.
    pub fn has(&self, name: &str) -> bool {
        self.columns.iter().any(|column| names::same(&column.name, name))
    }

    /// The columns of text for which the database names no exact type.
    pub fn untyped(&self) -> Vec<usize> {
        let is_untyped = |column: &Column| {
            *column.field.data_type() == DataType::Utf8 && matches!(column.sql_type.as_str(), "" | "numeric")
        };
        self.columns.iter().positions(is_untyped).collect()
    }
}

impl Source {
    /// Connects, and takes its snapshot.
    pub fn open(address: &Address) -> Result<Self> {
        let database = Arc::new(Database::new(address));
        if database.is_missing() {
            return Err(database.trouble("there is no such file"));
        }
        let begin = match address.dialect {
            Dialect::Postgres => Some("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"),
            Dialect::Redshift => Some("BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY"),
            Dialect::Sqlite => Some("PRAGMA query_only = ON; BEGIN"),
            Dialect::DuckDb => Some("BEGIN TRANSACTION READ ONLY"),
            _ => None,
        };
        begin.map(|begin| database.execute(begin)).transpose()?;
        Ok(Self { database, is_consistent: begin.is_some() })
    }

    /// The tables of a schema, or of the usual one.
    pub fn tables(&self, schema: Option<&str>) -> Result<Vec<TableName>> {
        let schema = schema.map_or_else(|| self.database.default_schema(), |schema| Ok(schema.to_owned()))?;
        let mut tables = self.database.all_tables(Some(&schema))?;
        // A partition's rows are also those of its parent.
        let parts = match self.database.dialect {
            Dialect::Postgres => self.named("WHERE c.relispartition")?,
            _ => Vec::new(),
        };
        tables.retain(|table| !table.name.to_lowercase().starts_with(crate::database::OWN) && !parts.contains(table));
        Ok(tables)
    }

    fn named(&self, chosen: &str) -> Result<Vec<TableName>> {
        let query = format!(
            "SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace {chosen} ORDER BY 1, 2"
        );
        Ok(self
            .database
            .texts(&query)?
            .into_iter()
            .map(|row| TableName { schema: row[0].clone(), name: row[1].clone() })
            .collect())
    }

    /// The partitions of a Postgres table that hold its rows.
    pub fn partitions(&self, table: &Address) -> Result<Vec<TableName>> {
        let dialect = self.database.dialect;
        if dialect != Dialect::Postgres {
            return Err(self.database.trouble("has no partitions that samekey can list; only Postgres has"));
        }
        let name =
            self.database.find(table)?.ok_or_else(|| samekey_core::Error::NoTable { path: table.to_string() })?;
        let leaves = self.named(&format!(
            "JOIN pg_partition_tree({}) AS p ON p.relid = c.oid WHERE isleaf",
            dialect.literal(&dialect.table(&name))
        ))?;
        if leaves.is_empty() {
            return Err(self.database.trouble(format!("has no partitions of {name}; read the table itself")));
        }
        Ok(leaves)
    }

    /// Fails if a table that was read is no longer the snapshot's: Postgres shows one that was truncated since as empty.
    pub fn check_unchanged(&self) -> Result<()> {
        const REWRITTEN: &str = "WHERE c.oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()) \
            AND relkind IN ('r', 'm') AND relfilenode NOT IN (0, pg_relation_filenode(c.oid))";
        let rewritten = if self.database.dialect == Dialect::Postgres { self.named(REWRITTEN)? } else { Vec::new() };
        rewritten.first().map_or(Ok(()), |table| {
            Err(self.database.trouble(format!("truncated or rewrote {table} during this run; run it again")))
        })
    }

    /// The table at an address of this database.
    pub fn table(&self, address: &Address) -> Result<Relation> {
        let opened = Opened::new(self.database.clone(), address, Purpose::Read)?;
        Ok(Relation { from: opened.table(), columns: opened.columns })
    }

    /// The result of a query.
    pub fn query(&self, query: &str) -> Result<Relation> {
        let (database, dialect, from) = (&self.database, self.database.dialect, format!("({query}\n)"));
        let empty = format!("SELECT * FROM {from} AS t WHERE 1 = 0");
        let pairs =
            |rows: Vec<Vec<String>>| rows.into_iter().filter_map(|row| row.into_iter().next_tuple()).collect_vec();
        let described = match dialect {
            Dialect::DuckDb => pairs(database.texts(&format!("DESCRIBE {empty}"))?),
            Dialect::Postgres | Dialect::Redshift | Dialect::Sqlite => {
                database.with_session(|session| session.columns_of(&empty))?
            }
            _ => return Err(database.trouble("cannot be read by a query; make a view of it there, and name that")),
        };
        if let Some((twice, _)) = described.iter().duplicates_by(|(name, _)| names::fold(name)).next() {
            return Err(
                database.trouble(format!("gives two columns named {twice} for the query; name one otherwise, with AS"))
            );
        }
        Ok(Relation {
            from,
            columns: described.iter().map(|(name, sql_type)| dialect.column(name, sql_type)).collect(),
        })
    }

    fn column(&self, relation: &Relation, name: &str) -> Result<String> {
        let known = || relation.columns.iter().map(|column| column.name.as_str()).collect_vec();
        let found = by_name(&relation.columns, name, |column| &column.name);
        let found = found.ok_or_else(|| {
            samekey_core::Error::unknown_column(
                "a data set or version",
                name,
                &self.database.address.to_string(),
                &known(),
            )
        })?;
        Ok(self.database.dialect.of("t", found))
    }

    /// The lowest and highest value of a column, unless it has none.
    pub fn extent(&self, relation: &Relation, column: &str) -> Result<Option<(String, String)>> {
        let (column, dialect) = (self.column(relation, column)?, self.database.dialect);
        let [low, high] = ["MIN", "MAX"].map(|end| dialect.to_text(&format!("{end}({column})")));
        let row =
            self.database.rows(&format!("SELECT {low}, {high} FROM {} AS t", relation.from))?.into_iter().flatten();
        Ok(row.flatten().collect_tuple())
    }

    /// The rows that pass every test.
    pub fn read(&self, relation: &Relation, tests: &[(&str, Bound)], spool: &dyn Spool) -> Result<Spooled> {
        let dialect = self.database.dialect;
        let test = |(name, bound): &(&str, Bound)| {
            let column = self.column(relation, name)?;
            Ok(match bound {
                Bound::Is(value) => format!("{column} = {}", dialect.value(value)),
                Bound::From(value) => format!("{column} >= {}", dialect.value(value)),
                Bound::Below(value, false) => format!("{column} < {}", dialect.value(value)),
                Bound::Below(value, true) => format!("({column} < {} OR {column} IS NULL)", dialect.value(value)),
            })
        };
        let tests = tests.iter().map(test).collect::<Result<Vec<_>>>()?;
        let from =
            format!("{} AS t{}{}", relation.from, if tests.is_empty() { "" } else { " WHERE " }, tests.join(" AND "));
        fetch::scan_into(&self.database, &relation.columns, &from, None, spool)
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        // DuckDB's file outlives the connection while a table in it is open.
        if self.database.dialect == Dialect::DuckDb {
            drop(self.database.execute("ROLLBACK"));
        }
    }
}
