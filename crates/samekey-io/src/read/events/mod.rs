//! Debezium's change events, each as a flat record with its position in the log.

mod encoded;
mod message;
mod position;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::{Mutex, PoisonError};

pub use encoded::Encoding;
use encoded::{Placeholder, variable_decimal};
use foldhash::HashMap;
use itertools::Itertools;
use message::{Fields, Message, OLD_KEY, fields, get, opened};
use samekey_core::names;
use samekey_core::report::printable;
use samekey_core::state::{LogPosition, Truncate};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// The columns in which a record has its event's position.
pub const POSITION: [&str; 2] = ["_log_position", "_log_order"];
/// The column that has its database's time.
pub const SOURCE_TIME: &str = "_source_time";
/// The column that is true in a delete.
pub const DELETED: &str = "__deleted";

/// How to read events, and what they have said beside their records.
#[derive(Default)]
pub struct Events {
    /// The fields that make a record's key. A delete's others cannot be trusted.
    pub key: Vec<String>,
    /// Whether records get the [`SOURCE_TIME`].
    pub is_timed: bool,
    /// What stands for a value that did not change, if not the usual.
    pub placeholder: Option<String>,
    /// The only tables whose events count, if any are named.
    pub tables: Vec<String>,
    /// How fields are encoded where there is no schema.
    pub encodings: Vec<(String, Encoding)>,
    /// What was found.
    pub found: Mutex<Found>,
}

/// What events say beside their records.
#[derive(Default)]
pub struct Found {
    /// Each time that the table was emptied.
    pub truncates: BTreeSet<Truncate>,
    /// The key changes, each as a JSON record that `rekey` takes.
    pub notices: BTreeSet<String>,
    /// The tables that the events are of.
    pub tables: BTreeSet<String>,
    /// Whether any event had no schema.
    pub lacks_schema: bool,
    /// Whether the new key of a change lacks a value that only the old one has.
    pub needs_notices: bool,
}

type Encodings = Vec<(String, Encoding)>;

/// Reads the events of one block.
pub(super) struct Flattener<'a> {
    events: &'a Events,
    placeholder: Placeholder,
    /// By the text of a schema.
    schemas: HashMap<String, Encodings>,
    found: Found,
}

impl Drop for Flattener<'_> {
    fn drop(&mut self) {
        let mut all = self.events.found.lock().unwrap_or_else(PoisonError::into_inner);
        all.truncates.append(&mut self.found.truncates);
        all.notices.append(&mut self.found.notices);
        all.tables.append(&mut self.found.tables);
        all.lacks_schema |= self.found.lacks_schema;
        all.needs_notices |= self.found.needs_notices;
    }
}

fn encodings(schema: &str) -> Encodings {
    let schema: Value = serde_json::from_str(schema).unwrap_or_default();
    let row =
        schema["fields"].as_array().into_iter().flatten().find(|field| field["field"] == "after").unwrap_or(&schema);
    let own = |field: &Value| Some((field["field"].as_str()?.to_owned(), Encoding::of(field)?));
    row["fields"].as_array().into_iter().flatten().filter_map(own).collect()
}

fn decoded<'v>(name: &str, raw: &'v RawValue, encodings: &Encodings) -> std::borrow::Cow<'v, str> {
    let own = encodings.iter().find(|(own, _)| names::same(own, name)).and_then(|(_, encoding)| encoding.decode(raw));
    own.or_else(|| variable_decimal(raw)).map_or(raw.get().into(), Into::into)
}

fn time_of(source: &Value) -> Option<String> {
    let micros = source["ts_us"].as_i64().or_else(|| source["ts_ms"].as_i64()?.checked_mul(1000))?;
    Some(format!("{:?}Z", chrono::DateTime::from_timestamp_micros(micros)?.naive_utc()))
}

impl<'a> Flattener<'a> {
    pub fn new(events: &'a Events) -> Self {
        let placeholder = Placeholder::new(events.placeholder.as_deref().unwrap_or(Placeholder::USUAL));
        Self { events, placeholder, schemas: HashMap::default(), found: Found::default() }
    }

    /// The records of one message, as JSON: none for a tombstone, and two for an update of the key.
    pub fn flatten(&mut self, text: &str) -> Result<Vec<String>, String> {
        let message = Message::parse(text)?;
        let (mut event, schema) = opened(&message.value)?;
        // Heartbeats, and the messages about transactions and schemas, have no operation.
        let is_about_no_row = ["ts_ms", "status", "ddl"].iter().any(|name| get(&event, name).is_some());
        let value = |name: &str| {
            get(&event, name).and_then(|raw| serde_json::from_str::<Value>(raw.get()).ok()).unwrap_or_default()
        };
        let (operation, source, before, after) = match (value("op"), value("__op"), value(DELETED)) {
            (Value::String(operation), ..) => {
                let row = |name: &str| get(&event, name).map_or(Ok(Vec::new()), |row| fields(row.get()));
                (operation, value("source"), row("before")?, row("after")?)
            }
            (_, Value::Null, Value::Null)
                if event.is_empty() || (is_about_no_row && get(&event, "after").is_none()) =>
            {
                return Ok(Vec::new());
            }
            (_, Value::Null, Value::Null) => return Err("is no change event, since it has no `op`".to_owned()),
            // Debezium's own flattening adds what it is asked to as fields that start with two underscores.
            (_, operation, deleted) => {
                let added = event.iter().filter(|(name, _)| name.starts_with("__") && name != "__ts_ms");
                let source =
                    added.map(|(name, _)| (name[2..].trim_start_matches("source_").to_owned(), value(name))).collect();
                let operation =
                    if deleted == "true" || deleted == true { "d" } else { operation.as_str().unwrap_or("u") }
                        .to_owned();
                event.retain(|(name, _)| !name.starts_with("__"));
                (operation, Value::Object(source), event.clone(), event)
            }
        };
        let table = ["db", "schema", "table"].iter().filter_map(|part| source[part].as_str()).collect_vec();
        let whole = table.join(".");
        let is_wanted = |wanted: &String| (0..table.len()).any(|start| names::same(wanted, &table[start..].join(".")));
        if operation == "m" || !(self.events.tables.is_empty() || self.events.tables.iter().any(is_wanted)) {
            return Ok(Vec::new());
        }
        self.found.tables.extend(source["table"].is_string().then_some(whole));
        let lacks = "has no position in its log: `lsn` for Postgres, `file` and `pos` for MySQL, or `commit_lsn` for SQL Server";
        let (position, time) = (position::of(&source, operation == "r").ok_or(lacks)?, time_of(&source));
        let time = time
            .or_else(|| (!self.events.is_timed).then(String::new))
            .ok_or("has no `ts_ms` in its source, which a history needs")?;

        self.found.lacks_schema |= schema.is_none();
        if let Some(schema) = schema.filter(|schema| !self.schemas.contains_key(schema.get())) {
            self.schemas.insert(schema.get().to_owned(), encodings(schema.get()));
        }
        let encodings = schema.and_then(|schema| self.schemas.get(schema.get())).unwrap_or(&self.events.encodings);
        let key_of = |row: &Fields<'_>| {
            let parts = row.iter().filter(|(name, raw)| {
                raw.get() != "null" && self.events.key.iter().any(|part| names::same(part, name))
            });
            parts
                .map(|(name, raw)| (name.to_string(), decoded(name, raw, encodings).into_owned()))
                .sorted()
                .collect_vec()
        };
        let named = |json: Option<&str>| {
            json.and_then(|json| opened(json).ok()).map(|(key, _)| key_of(&key)).unwrap_or_default()
        };
        let record = |values: &mut dyn Iterator<Item = (&str, &str)>, is_delete: bool| {
            let LogPosition(major, minor) = position;
            let mut out =
                values.fold("{".to_owned(), |out, (name, value)| out + &json!(name).to_string() + ":" + value + ",");
            let _ = write!(out, "\"{}\":{major},\"{}\":{minor},", POSITION[0], POSITION[1]);
            let _ = self.events.is_timed.then(|| write!(out, "\"{SOURCE_TIME}\":\"{time}\","));
            out + &format!("\"{DELETED}\":{is_delete}}}")
        };
        let delete = |key: &[(String, String)]| {
            record(&mut key.iter().map(|(name, value)| (name.as_str(), value.as_str())), true)
        };
        let (mut old, mut new, mut records) = (key_of(&before), key_of(&after), Vec::new());
        let given = after
            .iter()
            .filter(|(_, raw)| !self.placeholder.is(raw))
            .map(|(name, raw)| (name, decoded(name, raw, encodings)))
            .collect_vec();
        match operation.as_str() {
            "t" => self.found.truncates.extend([Truncate { position, time: time.clone() }]),
            "d" => {
                old = if old.is_empty() { named(message.key.as_deref()) } else { old };
                new.clear();
                records.push(delete(&old));
            }
            "c" if given.len() < after.len() && message.link.is_none() => {
                let cause = "is the new key of a change, and lacks a large value that only the old key has; print the events with their headers";
                return Err(cause.to_owned());
            }
            "c" | "r" | "u" if !after.is_empty() => {
                if operation != "u" || old.len() != new.len() || old == new {
                    old.clear();
                }
                records.extend((!old.is_empty()).then(|| delete(&old)));
                records.push(record(&mut given.iter().map(|(name, value)| (&***name, &**value)), false));
            }
            "c" | "r" | "u" => return Err("has no `after`, so it has no record".to_owned()),
            other => {
                return Err(format!("has the operation `{}`, which is none of c, r, u, d, t and m", printable(other)));
            }
        }
        if let Some((header, other)) = &message.link {
            *if *header == OLD_KEY { &mut old } else { &mut new } = named(Some(other));
        }
        if !old.is_empty() && old.len() == new.len() && old != new {
            let sides = [("old", &old), ("new", &new)].into_iter().flat_map(|(side, key)| {
                key.iter().map(move |(name, value)| format!("{}:{value}", json!(format!("{side}_{name}"))))
            });
            let effective = if self.events.is_timed { json!(time).to_string() } else { position.0.to_string() };
            self.found.notices.insert(format!("{{{},\"effective\":{effective}}}", sides.into_iter().join(",")));
            self.found.needs_notices |= given.len() < after.len();
        }
        Ok(records)
    }
}
