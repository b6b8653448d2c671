//! SQLite, which is built in.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray, StringBuilder};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use itertools::Itertools;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, params_from_iter};
use samekey_core::values::to_text;

use super::{Answer, Bulk, Fault, Session, Sink};
use crate::{Address, Dialect};

const ROWS_AT_A_TIME: usize = 20_000;

pub(super) struct Sqlite(Connection);

fn fault(error: rusqlite::Error) -> Fault {
    Fault::Refused(error.to_string())
}

pub(super) fn connect(address: &Address) -> Answer<Sqlite> {
    let connection =
        Connection::open(std::path::Path::new(".").join(address.file().unwrap_or_default())).map_err(fault)?;
    connection.busy_timeout(Duration::from_secs(600)).map_err(fault)?;
    Ok(Sqlite(connection))
}

/// A column in one of SQLite's own four types.
fn bound(column: &ArrayRef) -> samekey_core::Result<ArrayRef> {
    Ok(match column.data_type() {
        whole if whole.is_integer() || *whole == DataType::Boolean => cast(column, &DataType::Int64)?,
        DataType::Float32 | DataType::Float64 => cast(column, &DataType::Float64)?,
        DataType::Binary => column.clone(),
        _ => Arc::new(to_text(column, None)?),
    })
}

fn value(column: &ArrayRef, row: usize) -> ValueRef<'_> {
    match column.data_type() {
        _ if column.is_null(row) => ValueRef::Null,
        DataType::Int64 => ValueRef::Integer(column.as_primitive::<Int64Type>().value(row)),
        // SQLite would store NaN as null.
        DataType::Float64 => Some(column.as_primitive::<Float64Type>().value(row))
            .filter(|real| !real.is_nan())
            .map_or(ValueRef::Text(b"NaN"), ValueRef::Real),
        DataType::Binary => ValueRef::Blob(column.as_binary::<i32>().value(row)),
        _ => ValueRef::Text(column.as_string::<i32>().value(row).as_bytes()),
    }
}

impl Session for Sqlite {
    fn execute(&mut self, sql: &str) -> Answer<Option<u64>> {
        self.0.execute_batch(sql).map(|()| Some(self.0.changes())).map_err(fault)
    }

    fn query(&mut self, sql: &str, _: bool, sink: Sink<'_>) -> Answer<()> {
        let mut statement = self.0.prepare(sql).map_err(fault)?;
        let names = statement.column_names().map(str::to_owned).collect_vec();
        let (mut rows, mut columns) =
            (statement.query([]).map_err(fault)?, names.iter().map(|_| StringBuilder::new()).collect_vec());
        loop {
            let mut count = 0;
            while let Some(row) = (count < ROWS_AT_A_TIME).then(|| rows.next()).transpose().map_err(fault)?.flatten() {
                count += 1;
                for (at, column) in columns.iter_mut().enumerate() {
                    match row.get_ref(at).map_err(fault)? {
                        ValueRef::Null => column.append_null(),
                        ValueRef::Integer(whole) => column.append_value(whole.to_string()),
                        ValueRef::Real(real) => column.append_value(format!("{real:?}")),
                        ValueRef::Text(text) => column.append_value(
                            str::from_utf8(text)
                                .map_err(|_| Fault::Refused(format!("has text in {} that is not UTF-8", names[at])))?,
                        ),
                        ValueRef::Blob(bytes) => column.append_value(format!("{:02x}", bytes.iter().format(""))),
                    }
                }
            }
            if count == 0 {
                return Ok(());
            }
            sink(&names, columns.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef).collect())?;
        }
    }

    fn columns_of(&mut self, query: &str) -> Answer<Vec<(String, String)>> {
        let statement = self.0.prepare(query).map_err(fault)?;
        Ok(statement
            .columns()
            .map(|column| (column.name().to_owned(), column.decl_type().unwrap_or_default().to_owned()))
            .collect())
    }

    fn copy(&mut self, bulk: &Bulk<'_>) -> Answer<()> {
        // The table's own way with a conflict, such as REPLACE, would lose a row in silence.
        let sql = format!(
            "INSERT OR ABORT INTO {} ({}) VALUES ({})",
            bulk.table,
            bulk.names(Dialect::Sqlite),
            vec!["?"; bulk.columns.len()].join(", ")
        );
        let all = self.0.savepoint().map_err(fault)?;
        let (mut insert, mut taken) = (all.prepare(&sql).map_err(fault)?, 0);
        for piece in bulk.pieces()? {
            let columns: Vec<ArrayRef> = piece?.iter().map(bound).try_collect()?;
            for row in 0..columns.first().map_or(0, |column| column.len()) {
                taken +=
                    insert.execute(params_from_iter(columns.iter().map(|column| value(column, row)))).map_err(fault)?;
            }
        }
        drop(insert);
        bulk.check_taken(taken as u64)?;
        all.commit().map_err(fault)
    }
}
