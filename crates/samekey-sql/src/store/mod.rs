//! One version of a database's table, as a [`Store`].
//!
//! Nothing is locked while a load plans. Its commit replaces the head of the table's [`memory`] in the same
//! transaction as the rows, so of two loads that planned from one version, one must plan again.

mod commit;
mod edit;
pub(crate) mod fetch;
mod memory;
mod narrow;
mod repair;
mod staging;
mod write;

use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, FieldRef, Fields};
use fetch::Lazy;
use itertools::Itertools;
use memory::{Entry, FORMAT, Head, Ledger, Memory, PENDING, type_from_json};
use samekey_core::rows::{Rows, Side, Spooled, count};
use samekey_core::state::{Issued, Logged, State};
use samekey_core::store::{Changes, Commit, NO_ROWS, Receipt, Store, Taken};
use samekey_core::{Error, Result, names};

use crate::database::by_name;
use crate::dialect::Column;
use crate::drivers::Fault;
use crate::{Address, Database, Declared, Dialect, KeyKind, TableName};

/// What a table is opened for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It must be there, and nothing is written.
    Read,
    /// To plan a write that is not made.
    Rehearse,
    /// To write.
    Write,
}

/// What was known of a table when it was opened.
pub(crate) struct Opened {
    pub database: Arc<Database>,
    purpose: Purpose,
    pub name: TableName,
    /// The tables of its schema.
    neighbours: Vec<TableName>,
    /// None if it is not there yet.
    pub columns: Vec<Column>,
    fields: Fields,
    keys: Vec<Declared>,
    row_count: Option<u64>,
    ledger: Ledger,
    head: Head,
    memory: Option<Memory>,
    entries: OnceLock<Vec<(String, Entry)>>,
    seen: OnceLock<memory::Texts>,
}

/// One version of a database's table, or the place for a new one. It may show only some of the rows.
pub struct SqlTable {
    pub(crate) opened: Arc<Opened>,
    rows: Lazy,
    /// The key whose repeated rows it shows, if it is for a repair.
    repeated: Vec<Column>,
    sightings: Lazy,
    notices: Lazy,
}

impl Opened {
    pub fn new(database: Arc<Database>, address: &Address, purpose: Purpose) -> Result<Self> {
        let (neighbours, name) = database.neighbours(address)?;
        let (ledger, exists) = (Ledger::of(database.dialect, &name), neighbours.contains(&name));
        let (head, states) =
            if neighbours.contains(&ledger.name) { ledger.read(&database, "state", 0)? } else { Default::default() };
        if purpose == Purpose::Write && head.data.starts_with(PENDING) {
            commit::wait_for(&database, &ledger, &head)?;
            return Self::new(database, address, purpose);
        }
        // Another writer may have made the table since the listing, and then it must not be taken for dropped.
        if !exists && head.version > 0 && database.find(address)?.is_some() {
            return Self::new(database, address, purpose);
        }
        if purpose == Purpose::Read && !exists {
            return Err(Error::NoTable { path: address.to_string() });
        }
        let memory = (head.version > 0)
            .then(|| ledger.parse::<serde_json::Value>(&states, head.version, &head.tag))
            .transpose()?;
        if memory.as_ref().is_some_and(|memory| memory["format"].as_u64() > Some(FORMAT.into())) {
            return Err(Error::UnsupportedTable {
                table: address.to_string(),
                reason: "was written by a newer samekey; upgrade this one".to_owned(),
            });
        }
        let memory: Option<Memory> =
            memory.map(serde_json::from_value).transpose().map_err(|error| ledger.damaged(error))?;
        // Of a table that was dropped, only its ids are remembered.
        let forgotten = |memory: Memory| Memory {
            state: State { issued: memory.state.issued, ..State::default() },
            born_at: head.version + 1,
            ..Memory::default()
        };
        let memory = memory.map(|memory| if exists { memory } else { forgotten(memory) });

        let (fields, columns, keys, row_count, entries, seen) = Default::default();
        let mut opened = Self {
            database,
            purpose,
            name,
            neighbours,
            columns,
            fields,
            keys,
            row_count,
            ledger,
            head,
            memory,
            entries,
            seen,
        };
        if exists {
            opened.describe()?;
        }
        Ok(opened)
    }

    fn describe(&mut self) -> Result<()> {
        let (database, dialect, table) = (&self.database, self.dialect(), self.table());
        let mut columns = database.columns(&self.name)?;
        let (remembered, identity) = self
            .memory
            .as_ref()
            .map(|memory| (memory.columns.as_slice(), memory.state.rules.identity()))
            .unwrap_or_default();
        for column in &mut columns {
            let mut field = column.field.as_ref().clone();
            if let Some((name, spelled)) = by_name(remembered, &column.name, |(name, _)| name) {
                // Our type holds for as long as the column has the type that we would give it.
                let is_as_made = |ours: &DataType| {
                    dialect.column("", &dialect.sql_type(ours)).field.data_type() == field.data_type()
                };
                let data_type = type_from_json(spelled).filter(is_as_made).unwrap_or(field.data_type().clone());
                field = field.with_name(name).with_data_type(data_type);
            } else if dialect == Dialect::Postgres && column.sql_type == "numeric" && self.purpose == Purpose::Read {
                let name = dialect.quote(&column.name);
                let size = database.numbers(&format!("SELECT MAX(scale({name})), MAX(length(CAST(trunc(abs({name})) AS text))), COUNT({name}) - COUNT(scale({name})) FROM {table}"))?;
                if let &[scale @ 0..=38, whole, 0] = size.as_slice()
                    && scale + whole <= 38
                {
                    field = field.with_data_type(DataType::Decimal128(38, scale as i8));
                }
            }
            // A null in a key is found as such, and a default stands in for one.
            let is_filled = column.default.is_some()
                || column.is_generated
                || identity.iter().any(|name| names::same(name, &column.name));
            column.field = Arc::new(field.with_nullable(column.is_nullable || is_filled));
        }
        if let Some(twice) = columns.iter().duplicates_by(|column| names::fold(&column.name)).next() {
            return Err(
                database.trouble(format!("has two columns named {}, letter case aside; rename one", twice.name))
            );
        }
        self.keys = database.declared(std::slice::from_ref(&self.name))?;
        self.row_count = (self.purpose != Purpose::Read).then(|| database.count(&table)).transpose()?;
        (self.fields, self.columns) = (columns.iter().map(|column| column.field.clone()).collect(), columns);
        Ok(())
    }

    pub fn dialect(&self) -> Dialect {
        self.database.dialect
    }

    /// As SQL spells it.
    pub fn table(&self) -> String {
        self.dialect().table(&self.name)
    }

    fn exists(&self) -> bool {
        !self.columns.is_empty()
    }

    fn is_ours(&self) -> bool {
        !self.exists() || self.memory.as_ref().is_some_and(|memory| memory.is_ours)
    }

    /// The columns with these names.
    pub fn named(&self, flag: &'static str, wanted: &[String]) -> Result<Vec<&Column>> {
        let known = || self.columns.iter().map(|column| column.field.name().as_str()).collect_vec();
        let find = |name: &String| {
            by_name(&self.columns, name.trim(), |column| &column.name)
                .ok_or_else(|| Error::unknown_column(flag, name, &self.name.to_string(), &known()))
        };
        wanted.iter().map(find).collect()
    }

    /// Whether the database itself keeps two rows from having one value of `key`.
    fn enforces(&self, key: &[&Column]) -> bool {
        let is_part = |name: &String| key.iter().any(|part| part.name == *name);
        self.dialect().enforces_keys()
            && self
                .keys
                .iter()
                .any(|declared| declared.kind != KeyKind::Foreign && declared.columns.iter().all(is_part))
    }

    fn entries(&self) -> Result<&[(String, Entry)]> {
        if let Some(memory) = self.memory.as_ref().filter(|_| self.entries.get().is_none()) {
            drop(self.entries.set(self.ledger.entries(&self.database, &self.head, memory.born_at)?));
        }
        Ok(self.entries.get().map_or(&[], Vec::as_slice))
    }

    /// What was `read`, unless a writer's view has been overtaken: it would mix two versions, or fail for that reason.
    fn while_current<T>(&self, read: Result<T>) -> Result<T> {
        let has_ledger = self.neighbours.contains(&self.ledger.name);
        if self.purpose != Purpose::Read && has_ledger && self.ledger.head(&self.database)?.version != self.head.version
        {
            return Err(self.database.error(Fault::Overtaken));
        }
        read
    }

    fn remembered(&self, kind: &str, has_any: fn(&Memory) -> bool) -> Result<Spooled> {
        let Some(memory) = self.memory.as_ref().filter(|memory| has_any(memory)) else { return Ok(Spooled::default()) };
        let texts = self.while_current(self.ledger.read(&self.database, kind, memory.remembers_from))?.1;
        let standing =
            self.entries()?.iter().filter_map(|(tag, entry)| texts.get(&(entry.logged.version, tag.clone())));
        fetch::unpacked(standing.flat_map(|texts| texts.values()))?
            .ok_or_else(|| self.ledger.damaged(format!("its {kind} cannot be read")))
    }
}

impl SqlTable {
    /// Opens the table as it is now. A writer first waits for, or finishes, a write that is under way.
    pub fn open(address: &Address, purpose: Purpose) -> Result<Self> {
        Self::open_in(Arc::new(Database::new(address)), address, purpose)
    }

    /// The same, on a connection that is already there.
    pub fn open_in(database: Arc<Database>, address: &Address, purpose: Purpose) -> Result<Self> {
        let opened = Arc::new(Opened::new(database, address, purpose)?);
        let scan = |opened: &Opened| match opened.exists() {
            true => opened.while_current(fetch::scan(
                &opened.database,
                &opened.columns,
                &format!("{} AS t", opened.table()),
                None,
            )),
            false => Ok(Spooled::default()),
        };
        Ok(Self::showing(&opened, scan))
    }

    fn showing(opened: &Arc<Opened>, rows: impl Fn(&Opened) -> Result<Spooled> + Send + Sync + 'static) -> Self {
        let [own, for_sightings, for_notices] = [(); 3].map(|()| opened.clone());
        Self {
            opened: opened.clone(),
            rows: Lazy::new(move || rows(&own)),
            repeated: Vec::new(),
            sightings: Lazy::new(move || for_sightings.remembered("sightings", |memory| memory.has_sightings)),
            notices: Lazy::new(move || for_notices.remembered("notices", |memory| memory.has_notices)),
        }
    }

    /// Its name in its database.
    pub fn name(&self) -> &TableName {
        &self.opened.name
    }

    /// The keys that its catalog declares.
    pub fn keys(&self) -> &[Declared] {
        &self.opened.keys
    }
}

impl Store for SqlTable {
    fn fields(&self) -> Option<&Fields> {
        Some(&self.opened.fields).filter(|fields| !fields.is_empty())
    }

    fn state(&self) -> Option<&State> {
        self.opened.memory.as_ref().map(|memory| &memory.state).filter(|state| !state.rules.key.is_empty())
    }

    fn issued(&self) -> Issued {
        self.opened.memory.as_ref().map(|memory| memory.state.issued).unwrap_or_default()
    }

    /// Any application may have written to it since.
    fn is_proved(&self) -> bool {
        !self.opened.exists()
    }

    /// Nothing short of its rows tells, so it never counts as an input that came before.
    fn content(&self) -> String {
        fastrand::u128(..).to_string()
    }

    fn declared_key(&self) -> Vec<String> {
        let keys = &self.opened.keys;
        let primary = keys.iter().find(|key| key.kind == KeyKind::Primary);
        primary
            .or_else(|| keys.iter().filter(|key| key.kind == KeyKind::Unique).exactly_one().ok())
            .map(|key| key.columns.clone())
            .unwrap_or_default()
    }

    fn keeps_its_types(&self) -> bool {
        !self.opened.is_ours()
    }

    fn highest(&self, name: &str) -> Result<(i64, bool)> {
        let Some(column) = by_name(&self.opened.columns, name, |column| &column.name) else {
            return Ok((0, self.row_count() > 0));
        };
        let name = self.opened.dialect().quote(&column.name);
        let found = self
            .opened
            .database
            .numbers(&format!("SELECT MAX({name}), COUNT(*) - COUNT({name}) FROM {}", self.opened.table()))?;
        Ok((found.first().copied().unwrap_or(0), found.last() > Some(&0)))
    }

    fn rows(&self) -> &dyn Rows {
        if self.opened.exists() { &self.rows } else { &NO_ROWS }
    }

    fn row_count(&self) -> u64 {
        self.opened.row_count.unwrap_or_else(|| count(self.rows()).unwrap_or(0))
    }

    fn narrowed(&self, new: Side<'_>, identity: &[String]) -> Result<Option<Arc<dyn Store>>> {
        let rows = self.opened.rows_of_keys(new, identity)?;
        Ok(rows.map(|rows| Arc::new(Self::showing(&self.opened, move |_| Ok(rows.clone()))) as _))
    }

    fn repeats(&self, key: &[String]) -> Result<Option<Arc<dyn Store>>> {
        let repeated = self.opened.named("--key", key)?.into_iter().cloned().collect_vec();
        let key = repeated.clone();
        Ok(Some(Arc::new(Self { repeated, ..Self::showing(&self.opened, move |opened| opened.repeated_rows(&key)) })))
    }

    fn sums(&self, fields: &[FieldRef]) -> Result<Option<Vec<String>>> {
        let columns = self.opened.named("a sum", &fields.iter().map(|field| field.name().clone()).collect_vec())?;
        Ok(Some(self.opened.totals(&columns, &[], &[])?.into_iter().map(|total| total.total).collect()))
    }

    fn sightings(&self) -> &dyn Rows {
        &self.sightings
    }

    fn notices(&self) -> &dyn Rows {
        &self.notices
    }

    fn taken(&self, digest: &str) -> Result<Vec<Taken>> {
        let Opened { database, ledger, memory: Some(memory), seen, .. } = &*self.opened else { return Ok(Vec::new()) };
        if seen.get().is_none() {
            drop(seen.set(ledger.read(database, "seen", memory.born_at)?.1));
        }
        let seen = seen
            .get()
            .into_iter()
            .flatten()
            .filter(|((_, tag), _)| tag == digest)
            .flat_map(|((version, _), names)| names.values().map(move |name| (*version, name)));
        let receipts = self
            .opened
            .entries()?
            .iter()
            .flat_map(|(_, entry)| entry.receipts.iter().map(|receipt| (entry.logged.version, receipt)));
        let all = receipts
            .filter(|(_, receipt)| receipt.digest == digest)
            .map(|(version, receipt)| (version, &receipt.name))
            .chain(seen);
        Ok(all
            .map(|(version, name)| Taken { name: name.clone(), changed_since: memory.changed_at > version })
            .collect())
    }

    fn last_load_digest(&self) -> Option<&str> {
        self.opened.memory.as_ref()?.load_digest.as_deref()
    }

    fn note_unchanged(&self, receipts: &[Receipt]) -> Result<()> {
        let Opened { database, ledger, head, .. } = &*self.opened;
        for receipt in receipts {
            if !self.taken(&receipt.digest)?.iter().any(|taken| taken.name == receipt.name) {
                let rows = ledger.insert(
                    head.version,
                    &receipt.digest,
                    [("seen", fastrand::i64(0..1 << 40), receipt.name.as_str())],
                );
                rows.iter().try_for_each(|rows| database.execute(rows))?;
            }
        }
        self.opened.drop_leftovers(head.version);
        Ok(())
    }

    fn log(&self) -> Result<Vec<Logged>> {
        let logged = |(_, entry): &(String, Entry)| Logged {
            inputs: entry.receipts.iter().map(|receipt| receipt.name.clone()).collect(),
            ..entry.logged.clone()
        };
        Ok(self.opened.entries()?.iter().map(logged).collect())
    }

    fn check(&self, changes: &Changes<'_>) -> Result<()> {
        write::Shape::new(self, changes).map(drop)
    }

    fn commit(&self, changes: &Changes<'_>) -> Result<Commit> {
        if self.repeated.is_empty() { write::commit(self, changes) } else { repair::commit(self, changes) }
    }

    fn undo(&self, logged: &mut Logged, dry_run: bool) -> Result<Commit> {
        repair::undo(&self.opened, logged, dry_run)
    }
}
