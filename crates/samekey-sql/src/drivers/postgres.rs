//! Postgres and Redshift, over their wire protocol.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::Duration;

use arrow::array::{ArrayRef, StringArray};
use itertools::Itertools;
use postgres::error::{Severity, SqlState};
use postgres::{Client, Config, SimpleQueryMessage};
use samekey_core::values::Formatter;

use super::bulk::array_literals;
use super::{Answer, Bulk, Fault, Session, Sink, at_home, copied, tls};
use crate::{Address, Dialect, secrets};

const ROWS_AT_A_TIME: usize = 20_000;
/// Redshift takes statements of up to 16 MB.
const STATEMENT_BYTES: usize = 8 << 20;

pub(super) struct Postgres {
    client: Client,
    dialect: Dialect,
    is_in_transaction: bool,
}

fn fault(error: postgres::Error) -> Fault {
    let Some(said) = error.as_db_error() else {
        return Fault::Lost(
            std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).join(": "),
        );
    };
    // Its detail is left out, since that quotes rows.
    match said.code() {
        &SqlState::T_R_SERIALIZATION_FAILURE | &SqlState::T_R_DEADLOCK_DETECTED => Fault::Overtaken,
        code if matches!(said.parsed_severity(), Some(Severity::Fatal | Severity::Panic))
            && code.code().starts_with("57") =>
        {
            Fault::Lost(said.message().to_owned())
        }
        _ => Fault::Refused(said.message().to_owned()),
    }
}

/// The first password in the user's password file whose line matches the host, port, database and user.
fn from_file(address: &Address, wanted: [&str; 4]) -> Option<String> {
    let path = address.setting("passfile", "PGPASSFILE").map_or_else(|| at_home(".pgpass"), Into::into);
    // libpq ignores a file that others may read.
    path.metadata().ok().filter(|found| found.permissions().mode() & 0o077 == 0)?;
    let fields = |line: &str| {
        let (mut fields, mut letters) = (vec![String::new()], line.chars());
        while let Some(letter) = letters.next() {
            match letter {
                ':' => fields.push(String::new()),
                _ => fields.last_mut()?.push(if letter == '\\' { letters.next()? } else { letter }),
            }
        }
        fields
            .iter()
            .zip(wanted)
            .all(|(field, wanted)| field == "*" || field == wanted)
            .then(|| fields.into_iter().nth(4))?
    };
    std::fs::read_to_string(path).ok()?.lines().find_map(fields).map(secrets::noted)
}

pub(super) fn connect(address: &Address) -> Answer<Postgres> {
    let (url, variable) = (address.url()?, |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty()));
    let usual_port = if address.dialect == Dialect::Redshift { 5439 } else { 5432 };
    let port = url.port().or_else(|| address.setting("port", "PGPORT")?.parse().ok()).unwrap_or(usual_port);
    let socket = ["/var/run/postgresql", "/tmp"]
        .into_iter()
        .find(|folder| std::path::Path::new(&format!("{folder}/.s.PGSQL.{port}")).exists());
    let host = address
        .setting("host", "")
        .or(address.host()?)
        .or_else(|| variable("PGHOST"))
        .unwrap_or(socket.unwrap_or("localhost").to_owned());
    let user = address
        .user()?
        .or_else(|| address.setting("user", "PGUSER"))
        .or_else(|| variable("USER"))
        .or_else(|| variable("LOGNAME"));
    let database =
        address.path()?.into_iter().next().or_else(|| address.setting("dbname", "PGDATABASE")).or(user.clone());
    let wanted = [
        if host.starts_with('/') { "localhost" } else { &host },
        &port.to_string(),
        database.as_deref().unwrap_or_default(),
        user.as_deref().unwrap_or_default(),
    ];
    let password = address.secret("PGPASSWORD").or_else(|| from_file(address, wanted));
    let seconds = address
        .setting("connect_timeout", "PGCONNECT_TIMEOUT")
        .and_then(|seconds| seconds.parse().ok())
        .filter(|&seconds| seconds > 0);

    let (mut config, (insistence, tls)) = (Config::new(), tls::settings(address)?);
    config.host(&host).port(port).connect_timeout(Duration::from_secs(seconds.unwrap_or(30)));
    config.ssl_mode(if host.starts_with('/') { postgres::config::SslMode::Disable } else { insistence });
    config.application_name(&address.setting("application_name", "PGAPPNAME").unwrap_or("samekey".to_owned()));
    user.map(|user| config.user(&user));
    database.map(|database| config.dbname(&database));
    password.map(|password| config.password(password));
    address.setting("options", "PGOPTIONS").map(|options| config.options(&options));
    let mut session =
        Postgres { client: config.connect(tls).map_err(fault)?, dialect: address.dialect, is_in_transaction: false };
    session.execute("SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET extra_float_digits = 2")?;
    if address.dialect == Dialect::Postgres {
        // Compiling a plan takes longer than any of these statements gains by it. The usual cost of a page is
        // that of a spinning disk, at which a batch's few keys are found by reading the whole table.
        session.execute("SET standard_conforming_strings = on; SET jit = off; SET random_page_cost = 1.1")?;
    }
    Ok(session)
}

/// Some rows in the text format of COPY.
fn lines(bulk: &Bulk<'_>, columns: &[ArrayRef]) -> samekey_core::Result<Vec<u8>> {
    let spelled = columns
        .iter()
        .zip(&bulk.columns)
        .map(|(values, column)| if column.is_array() { array_literals(values) } else { Ok(values.clone()) });
    let columns: Vec<ArrayRef> = spelled.try_collect()?;
    let formatters: Vec<Formatter<'_>> = columns.iter().map(|column| Formatter::new(column, None)).try_collect()?;
    let mut out = Vec::new();
    for row in 0..columns.first().map_or(0, |column| column.len()) {
        for (formatter, column) in formatters.iter().zip(&bulk.columns) {
            if formatter.is_null(row) {
                out.extend_from_slice(b"\\N\t");
                continue;
            }
            out.extend_from_slice(if column.is_bytes() { b"\\\\x" } else { b"" });
            let start = out.len();
            formatter.write(row, &mut out);
            if out[start..].iter().fold(false, |any, &byte| any | (byte < b' ') | (byte == b'\\')) {
                for byte in out.split_off(start) {
                    match b"\t\n\r\\".iter().position(|&special| special == byte) {
                        Some(at) => out.extend_from_slice(&[b'\\', b"tnr\\"[at]]),
                        None => out.push(byte),
                    }
                }
            }
            out.push(b'\t');
        }
        out.last_mut().into_iter().for_each(|last| *last = b'\n');
    }
    Ok(out)
}

impl Postgres {
    /// Runs a query, and says whether it gave any rows.
    fn fetch(&mut self, sql: &str, sink: Sink<'_>) -> Answer<bool> {
        let messages = self.client.simple_query(sql).map_err(fault)?;
        let rows = messages
            .iter()
            .filter_map(|message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None })
            .collect_vec();
        let Some(first) = rows.first() else { return Ok(false) };
        let column = |at: usize| Arc::new(rows.iter().map(|row| row.get(at)).collect::<StringArray>()) as ArrayRef;
        sink(
            &first.columns().iter().map(|column| column.name().to_owned()).collect_vec(),
            (0..first.len()).map(column).collect(),
        )?;
        Ok(true)
    }
}

impl Session for Postgres {
    fn execute(&mut self, sql: &str) -> Answer<Option<u64>> {
        self.is_in_transaction =
            sql.starts_with("BEGIN") || (self.is_in_transaction && !matches!(sql, "COMMIT" | "ROLLBACK"));
        let count = |message| if let SimpleQueryMessage::CommandComplete(rows) = message { Some(rows) } else { None };
        Ok(self.client.simple_query(sql).map_err(fault)?.into_iter().filter_map(count).next_back())
    }

    fn query(&mut self, sql: &str, is_large: bool, sink: Sink<'_>) -> Answer<()> {
        if !is_large {
            return self.fetch(sql, sink).map(drop);
        }
        if self.dialect == Dialect::Postgres {
            let rows = self.client.copy_out(&format!("COPY ({sql}) TO STDOUT")).map_err(fault)?;
            return copied::read(rows, sink, |error| {
                error.downcast().map_or_else(|error| Fault::Lost(error.to_string()), fault)
            });
        }
        let (begin, end) = if self.is_in_transaction { ("", "CLOSE samekey") } else { ("BEGIN; ", "ROLLBACK") };
        let mut scan = || {
            self.execute(&format!("{begin}DECLARE samekey CURSOR FOR {sql}"))?;
            while self.fetch(&format!("FETCH FORWARD {ROWS_AT_A_TIME} FROM samekey"), sink)? {}
            Ok(())
        };
        let scanned = scan();
        scanned.and(self.execute(end).map(drop))
    }

    fn columns_of(&mut self, query: &str) -> Answer<Vec<(String, String)>> {
        let statement = self.client.prepare(query).map_err(fault)?;
        let types = statement
            .columns()
            .iter()
            .map(|column| format!("format_type({}, {})", column.type_().oid(), column.type_modifier()));
        let named = self.client.simple_query(&format!("SELECT {}", types.format(", "))).map_err(fault)?;
        let row =
            named.iter().find_map(|message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None });
        let column = |(at, column): (usize, &postgres::Column)| {
            (column.name().to_owned(), row.and_then(|row| row.get(at)).unwrap_or_default().to_owned())
        };
        Ok(statement.columns().iter().enumerate().map(column).collect())
    }

    fn copy(&mut self, bulk: &Bulk<'_>) -> Answer<()> {
        if self.dialect == Dialect::Redshift {
            return bulk.insert_values(self.dialect, STATEMENT_BYTES, |sql| self.execute(sql));
        }
        let mut writer = self
            .client
            .copy_in(&format!("COPY {} ({}) FROM STDIN", bulk.table, bulk.names(self.dialect)))
            .map_err(fault)?;
        let (made, ready) = sync_channel(4);
        // The next rows are spelled while the server takes the last.
        std::thread::scope(|scope| {
            scope.spawn(move || match bulk.pieces() {
                Ok(mut pieces) => {
                    drop(pieces.try_for_each(|piece| made.send(piece.and_then(|columns| lines(bulk, &columns)))))
                }
                Err(error) => drop(made.send(Err(error))),
            });
            ready.into_iter().try_for_each(|lines| {
                writer
                    .write_all(&lines?)
                    .map_err(|error| error.downcast().map_or_else(|error| Fault::Lost(error.to_string()), fault))
            })
        })?;
        bulk.check_taken(writer.finish().map_err(fault)?)
    }
}
