use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::datatypes::{DataType, FieldRef, Int64Type};
use indexmap::IndexMap;
use itertools::Itertools;
use samekey_core::plan::{NoticeKind, Notices};
use samekey_core::report::listed;
use samekey_core::rows::{
    Candidates, Matching, Place, RowSet, Side, Spool, field, fields_named, join_runs, pick, position,
};
use samekey_core::rules::SOURCE;
use samekey_core::rules::added::{DURABLE_KEY, VALID_FROM};
use samekey_core::state::{Logged, State};
use samekey_core::store::Store;
use samekey_core::values::{Formatter, Moment, trim_labels};
use samekey_core::{Error, Result, names};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::Log;
use crate::batch::keys::key_part;
use crate::batch::tokens::tokenizer;
use crate::options::scratch;
use crate::stages::{Linked, spooled};
use crate::stores::{Access, open};

/// Each load back opens one more version of the table.
const MOST_LOADS: usize = 100;

/// A row's values by column, each as JSON.
pub type Record = IndexMap<String, Box<RawValue>>;

/// A table's writes, or one record's story.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Told {
    /// The writes, oldest first. For a key, only those that changed its rows.
    pub loads: Vec<Step>,
    /// What is known of the key, if one was given.
    #[serde(flatten)]
    pub story: Option<Story>,
    /// In a folder of entities, why the record is where it is.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<String>,
    /// What could not be told.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// One write.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Step {
    /// Its line of the log.
    #[serde(flatten)]
    pub logged: Logged,
    /// The key's rows that it changed or removed, as they were.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<Record>,
    /// The key's rows that it wrote.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<Record>,
}

/// One record, under all the keys that it has had.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Story {
    /// Its rows now; in a history, in order of time.
    pub rows: Vec<Record>,
    /// The notices that connect its keys, in order of time.
    pub notices: Vec<KeyChange>,
    /// The durable keys that merges retired, and which now lead to its own.
    pub retired: Vec<i64>,
}

/// A notice.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct KeyChange {
    /// `replace` or `same`.
    pub kind: &'static str,
    /// The old key.
    pub old: Record,
    /// The new key.
    pub new: Record,
    /// When it took effect.
    pub effective: Moment,
}

/// Lists a table's writes with their inputs and counts, or tells one record's story across its key changes.
pub fn log(options: &Log) -> Result<Told> {
    if let Some(asked) = &options.key
        && let Some(reasons) = crate::entities::reasons(&options.table, asked, options.source.as_deref())?
    {
        return Ok(Told { reasons, ..Told::default() });
    }
    let store = open(&options.table, Access::Read)?;
    let (mut told, log) = (Told::default(), store.log()?);
    let Some(asked) = &options.key else {
        told.loads = log.into_iter().map(|logged| Step { logged, before: Vec::new(), after: Vec::new() }).collect();
        return Ok(told);
    };
    let state = store
        .state()
        .ok_or_else(|| Error::usage("KEY", "needs a table that has a key; load into it with --key first"))?;
    let (spool, fields) = (&scratch(None)?, store.fields().cloned().unwrap_or_default());
    let (key, retired) = (&fields_named(&fields, &state.rules.full_key()), Notices::retired(store.notices())?);
    let own = match asked.strip_prefix(&format!("{DURABLE_KEY}=")).and_then(|id| id.trim().parse::<i64>().ok()) {
        Some(id) if state.rules.has_durable_keys() => {
            let id = retired.iter().find(|pair| pair.0 == id).map_or(id, |pair| pair.1);
            holders(&*store, &[field(DURABLE_KEY, DataType::Int64)], &[Arc::new(Int64Array::from(vec![id]))], spool)?
                .read(key)?
        }
        _ => parse_key(asked, options.source.as_deref(), state, &fields)?,
    };
    let linked = Linked::find(Side { rows: &spooled(key, &own, spool)?, key }, &*store, key, &[], spool)?;
    let links = &linked.notices.links;
    let family = join_runs(key, &[own.clone(), links.keys.clone()])?;

    // A key's family may hold other things, which have swapped keys with it or taken one that it left.
    let ids_of = |rows: &Candidates<'_>| {
        Ok::<_, Error>(
            rows.read(&[field(DURABLE_KEY, DataType::Int64)])?[0].as_primitive::<Int64Type>().iter().collect_vec(),
        )
    };
    let (mut ids, rows) = (ids_of(&holders(&*store, key, &own, spool)?)?, holders(&*store, key, &family, spool)?);
    let all_ids = ids_of(&rows)?;
    if ids.is_empty() || !state.rules.keeps_history() {
        ids.clone_from(&all_ids);
    }
    let columns =
        pick(&rows.read(&fields)?, all_ids.iter().positions(|id| ids.contains(id)).map(|row| row as u32).collect())?;
    let starts = position(&fields, VALID_FROM).map(|at| Moment::read(&columns[at])).transpose()?;
    let rows = records(&fields, &columns)?
        .into_iter()
        .enumerate()
        .sorted_by_key(|(at, _)| starts.as_ref().map(|starts| starts[*at]));
    let keys = records(key, &links.keys)?;
    let notices = links.notices.iter().map(|notice| KeyChange {
        kind: if notice.kind == NoticeKind::Same { "same" } else { "replace" },
        old: keys[notice.old].clone(),
        new: keys[notice.new].clone(),
        effective: notice.at,
    });
    let retired = retired.into_iter().filter(|pair| ids.contains(&Some(pair.1))).map(|pair| pair.0).collect();
    told.story = Some(Story { rows: rows.map(|(_, row)| row).collect(), notices: notices.collect(), retired });
    trace(&*store, log, (key, &family), spool, &mut told)?;
    Ok(told)
}

/// Goes back through the table's versions, and notes each write that changed a row of these keys.
fn trace(
    store: &dyn Store,
    log: Vec<Logged>,
    (key, family): (&[FieldRef], &[ArrayRef]),
    spool: &dyn Spool,
    told: &mut Told,
) -> Result<()> {
    let rows_in = |version: &dyn Store| {
        let fields = version.fields().cloned().unwrap_or_default();
        // Before the table had sources, a row is known by the rest of its key.
        let (key, family): (Vec<_>, Vec<_>) = key
            .iter()
            .cloned()
            .zip(family.iter().cloned())
            .filter(|(part, _)| position(&fields, part.name()).is_some())
            .unzip();
        if key.is_empty() {
            Ok(Vec::new())
        } else {
            records(&fields, &holders(version, &key, &family, spool)?.read(&fields)?)
        }
    };
    let spelled = |record: &Record| {
        record.iter().filter(|(_, value)| value.get() != "null").map(|(name, value)| format!("{name}{value}")).join(",")
    };
    let lacking = |from: &[Record], rows: &[Record]| {
        let known: foldhash::HashSet<String> = from.iter().map(spelled).collect();
        rows.iter().filter(|row| !known.contains(&spelled(row))).cloned().collect_vec()
    };
    let mut later = rows_in(store)?;
    for (steps, logged) in log.into_iter().rev().enumerate() {
        let Some(earlier) = (steps < MOST_LOADS).then(|| store.before(logged.version)).transpose()?.flatten() else {
            let why = if steps < MOST_LOADS {
                "the table as it was then is no longer kept".to_owned()
            } else {
                format!("only the last {MOST_LOADS} are")
            };
            told.notes.push(format!("loads up to version {} were not searched, since {why}", logged.version));
            break;
        };
        let mut earlier = rows_in(&*earlier)?;
        // An older version may hold what has been tokenized since.
        let is_hidden = |name: &str| {
            store.state().is_some_and(|state| {
                state.rules.with_formula_inputs(vec![name.to_owned()]).iter().any(|name| state.rules.tokenizes(name))
            })
        };
        let raw = earlier
            .iter_mut()
            .flatten()
            .filter(|(name, value)| is_hidden(name) && value.get() != "null" && !value.get().contains("tok_"));
        raw.for_each(|(_, value)| *value = serde_json::value::to_raw_value("***").unwrap_or_default());
        let step = Step { logged, before: lacking(&later, &earlier), after: lacking(&earlier, &later) };
        told.loads.extend(Some(step).filter(|step| !step.before.is_empty() || !step.after.is_empty()));
        later = earlier;
    }
    told.loads.reverse();
    Ok(())
}

/// The store's rows that have any of these values.
fn holders<'a>(
    store: &'a dyn Store,
    key: &[FieldRef],
    values: &[ArrayRef],
    spool: &dyn Spool,
) -> Result<Candidates<'a>> {
    let found =
        Matching::of(Side { rows: &spooled(key, values, spool)?, key }, Side { rows: store.rows(), key }, spool)?;
    Ok(Candidates::new(store.rows(), found.stored.iter().collect::<Vec<Place>>()))
}

fn records(fields: &[FieldRef], columns: &[ArrayRef]) -> Result<Vec<Record>> {
    let formatters: Vec<_> = columns.iter().map(|column| Formatter::new(column, None)).try_collect()?;
    let value = |formatter: &Formatter<'_>, row: usize| {
        let mut json = Vec::new();
        formatter.write_json(row, &mut json);
        RawValue::from_string(String::from_utf8_lossy(&json).into_owned()).unwrap_or_default()
    };
    let record = |row| {
        fields.iter().zip(&formatters).map(|(field, formatter)| (field.name().clone(), value(formatter, row))).collect()
    };
    Ok((0..columns.first().map_or(0, |column| column.len())).map(record).collect())
}

/// A key written `7`, `7,2`, `crm|7` or `order=7,line=2`, as one row of the key's columns.
fn parse_key(asked: &str, source: Option<&str>, state: &State, fields: &[FieldRef]) -> Result<Vec<ArrayRef>> {
    let (rules, tokenizer) = (&state.rules, tokenizer(state)?);
    let mut key = rules.full_key();
    let (source, asked) = match asked.split_once('|').filter(|_| rules.has_sources() && source.is_none()) {
        Some((source, rest)) => (Some(source), rest),
        None => (source, asked),
    };
    key.retain(|name| name != SOURCE || source.is_none());
    let named =
        asked.split(',').map(|pair| pair.split_once('=').filter(|(name, _)| position(fields, name.trim()).is_some()));
    let mut given = named
        .collect::<Option<Vec<_>>>()
        .unwrap_or_else(|| key.iter().map(String::as_str).zip(asked.splitn(key.len(), ',')).collect());
    given.extend(source.map(|source| (SOURCE, source)));
    let value = |name: &str| {
        let Some((_, text)) = given.iter().find(|(given, _)| names::same(given.trim(), name)) else { return Ok(None) };
        let text: ArrayRef = Arc::new(trim_labels(&StringArray::from(vec![*text])));
        match tokenizer.as_ref().filter(|_| rules.tokenizes(name)) {
            Some(tokenizer) => Ok(Some(Arc::new(tokenizer.tokens(name, &text)?) as ArrayRef)),
            None => Ok(Some(text)),
        }
    };
    let mut misfits = RowSet::new();
    let parts: Vec<_> =
        rules.full_key().iter().map(|name| key_part(name, rules, fields, &value, &mut misfits)).try_collect()?;
    let wrong = || {
        Error::usage(
            "KEY",
            format!("needs a value that fits each of {}, with commas between", listed(rules.full_key())),
        )
    };
    parts.into_iter().collect::<Option<Vec<_>>>().filter(|_| misfits.is_empty()).ok_or_else(wrong)
}
