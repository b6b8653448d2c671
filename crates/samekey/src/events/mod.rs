//! A load of change events: an ordinary versioned load, once truncates have become deletes and key changes notices.

mod stories;

use std::collections::BTreeSet;
use std::sync::{Arc, PoisonError};

use arrow::datatypes::DataType;
use itertools::Itertools;
use samekey_core::report::{Code, Report, Status, counted, listed, printable};
use samekey_core::rows::all;
use samekey_core::rules::{Assignment, Keep, SOURCE};
use samekey_core::state::Truncate;
use samekey_core::store::Store;
use samekey_core::values::parse_type;
use samekey_core::{Error, Result, names};
use samekey_io::Format;
use samekey_io::read::events::{DELETED, Encoding, Events, POSITION, SOURCE_TIME};
use samekey_io::read::{Input, read_lines};

use crate::Load;
use crate::batch::Manner;
use crate::stages::{state_after, with_settled};
use crate::verbs::{Loader, Verb};

fn is_history(options: &Load, table: &dyn Store) -> bool {
    options
        .keep
        .map_or_else(|| table.state().is_some_and(|state| state.rules.keeps_history()), |keep| keep == Keep::History)
}

/// The options with the rules that change events bring, if the data is such.
pub(crate) fn with_rules(options: &Load) -> Result<Load> {
    let is_events = options.format == Some(Format::Debezium);
    if !is_events {
        let is_misused = options.placeholder.is_some() || !options.events_of.is_empty();
        return if is_misused {
            Err(Error::usage("--format", "must be debezium, for --placeholder and --events-of"))
        } else {
            Ok(options.clone())
        };
    }
    let table = crate::stores::open(&options.into, crate::stores::Access::Rehearse)?;
    let version_by = is_history(options, &*table)
        .then_some(SOURCE_TIME)
        .into_iter()
        .chain(POSITION)
        .map(str::to_owned)
        .collect_vec();
    if options.snapshot || !(options.version_by.is_empty() || options.version_by == version_by) {
        return Err(Error::usage(
            "--format",
            "debezium takes its versions and its deletes from the log, so leave out --version-by and --snapshot",
        ));
    }
    let delete_when = options
        .delete_when
        .iter()
        .cloned()
        .chain([Assignment { column: DELETED.to_owned(), value: "true".to_owned() }])
        .unique_by(ToString::to_string)
        .collect();
    // At one position, the log's own order is that of arrival.
    Ok(Load {
        version_by,
        delete_when,
        allow: options.allow.iter().copied().chain([Code::Tie]).unique().collect(),
        ..options.clone()
    })
}

/// How to read the data, if it is change events.
pub(crate) fn reader(options: &Load, table: &dyn Store) -> Result<Option<Events>> {
    if options.format != Some(Format::Debezium) {
        return Ok(None);
    }
    let (state, reading) = state_after(options, table)?;
    let theirs = |ours: String| {
        let renamed = reading
            .rename
            .iter()
            .filter(|rename| names::same(&rename.value, &ours))
            .map(|rename| rename.column.clone())
            .collect_vec();
        renamed.into_iter().chain([ours])
    };
    // With no schema, only the user can say what a decimal's scale is: a column may have widened since.
    let declared = options
        .types
        .iter()
        .map(|given| Ok((given.column.clone(), parse_type(&given.value)?)))
        .collect::<Result<Vec<_>>>()?;
    let stored = table.fields().into_iter().flatten().filter(|field| {
        *field.data_type() == DataType::Date32 || state.columns.get(field.name()).is_some_and(|note| note.declared)
    });
    let typed = declared.into_iter().chain(stored.map(|field| (field.name().clone(), Some(field.data_type().clone()))));
    let encodings = typed.filter_map(|(name, data_type)| match data_type? {
        DataType::Decimal128(_, scale) => Some((name, Encoding::Decimal(scale.into()))),
        DataType::Date32 => Some((name, Encoding::Date)),
        DataType::Binary => Some((name, Encoding::Bytes)),
        _ => None,
    });
    Ok(Some(Events {
        key: state
            .rules
            .with_formula_inputs(state.rules.key.clone())
            .into_iter()
            .filter(|name| name != SOURCE)
            .flat_map(theirs)
            .collect(),
        is_timed: is_history(options, table),
        placeholder: options.placeholder.clone(),
        tables: options.events_of.clone(),
        encodings: encodings
            .flat_map(|(name, encoding)| theirs(name).map(move |name| (name, encoding.clone())))
            .collect(),
        found: Default::default(),
    }))
}

impl Loader<'_> {
    /// [`Self::load`], with whatever `events` found beside their records.
    pub(crate) fn load_events(
        &self,
        inputs: &mut Vec<Input>,
        table: Arc<dyn Store>,
        events: Option<&Events>,
    ) -> Result<Report> {
        let Some(events) = events else { return self.load(inputs, table) };
        let found = std::mem::take(&mut *events.found.lock().unwrap_or_else(PoisonError::into_inner));
        let source = self.options.source.as_deref().unwrap_or_default().trim();
        let known = table.state().and_then(|state| state.events_of.get(source)).cloned().unwrap_or_default();
        let all = found.tables.iter().chain(&known).unique().collect_vec();
        if all.len() > known.len().max(1) && self.options.events_of.is_empty() {
            let tables = listed(all.iter().take(6).map(|table| printable(table)));
            return Err(Error::unreadable(
                &inputs[0].name,
                None,
                format!("would give one table the events of {tables}; name those for this table with --events-of"),
            ));
        }
        let rules = state_after(self.options, &*table)?.0.rules;
        let options = &Load { events_of: all.into_iter().cloned().collect(), ..self.options.clone() };
        let (has_notices, is_there) =
            (!found.notices.is_empty() && (rules.has_durable_keys() || found.needs_notices), table.fields().is_some());
        let (loader, mut table, mut notes) =
            (Loader { options, truncates: Some(&found.truncates), ..*self }, table, Vec::new());
        let notices = found.notices.iter().join("\n");
        let is_early = is_there || (found.needs_notices && !rules.keeps_history());
        if has_notices && is_early && !self.options.dry_run {
            // A deleted record cannot be renamed, so notices come first, but only once the events are known to load.
            let rehearsal =
                Loader { options: &Load { dry_run: true, ..self.options.clone() }, ..loader }.load(inputs, table)?;
            if rehearsal.status != Status::Ok {
                return Ok(rehearsal);
            }
            if !is_there {
                loader.make_table(inputs)?;
            }
            notes.extend(self.rekey(&notices)?);
            table = self.open(0)?;
        }
        let mut report = loader.load(inputs, table)?;
        if has_notices && !is_there && rules.keeps_history() && report.status == Status::Ok && !self.options.dry_run {
            notes.extend(self.rekey(&notices)?);
        }
        let encoded = "these events have no schema, so any decimal, date or time in them is stored as it was encoded; --type decodes a decimal or a date";
        notes.extend((found.lacks_schema && !is_there).then(|| encoded.to_owned()));
        notes.extend((!found.truncates.is_empty()).then(|| {
            format!("{} read as a delete of each key before it", counted(found.truncates.len() as u64, "truncate"))
        }));
        report.notes.extend(notes);
        report.findings.iter_mut().for_each(|finding| finding.suggestion = without_own_rules(&finding.suggestion));
        Ok(report)
    }

    /// Loads the inputs' columns and none of their rows, so that there is a table to take notices.
    fn make_table(&self, inputs: &mut Vec<Input>) -> Result<()> {
        let chunks = inputs.iter_mut().flat_map(|input| &mut input.chunks);
        let excluded = chunks
            .map(|chunk| (all(chunk.size()), chunk))
            .map(|(all, chunk)| std::mem::replace(&mut chunk.excluded, all))
            .collect_vec();
        inputs.iter_mut().for_each(|input| input.digest = !input.digest);
        let names = inputs[0]
            .chunks
            .iter()
            .flat_map(|chunk| &chunk.fields)
            .map(|field| field.name().clone())
            .unique()
            .collect();
        let header = inputs[0].header.replace(names);
        let made = Loader { feed: None, truncates: None, ..*self }.load(inputs, self.open(0)?);
        inputs.iter_mut().for_each(|input| input.digest = !input.digest);
        inputs
            .iter_mut()
            .flat_map(|input| &mut input.chunks)
            .zip(excluded)
            .for_each(|(chunk, own)| chunk.excluded = own);
        inputs[0].header = header;
        made.map(drop)
    }

    /// Applies the key changes, and says so if they cannot be.
    fn rekey(&self, notices: &str) -> Result<Option<String>> {
        let options = &Load { into: self.options.into.clone(), source: self.options.source.clone(), ..Load::default() };
        let loader = Loader { options, verb: Verb::Rekey, feed: None, truncates: None, ..*self };
        let (table, reading) = (loader.open(0)?, Manner::default().options(&[], self.spool));
        let (state, ours) = state_after(options, &*table)?;
        let renamed = ours.rename.iter().flat_map(|rename| {
            ["old", "new"].map(|side| {
                [&rename.column, &rename.value].map(|name| format!("{}:", serde_json::json!(format!("{side}_{name}"))))
            })
        });
        let notices = renamed
            .filter(|_| !state.rules.key.is_empty())
            .fold(notices.to_owned(), |notices, [theirs, ours]| notices.replace(&theirs, &ours));
        let mut inputs = vec![read_lines("key changes", &notices, reading)?];
        loader.conceal(&mut inputs, &*table)?;
        let report = loader.load(&mut inputs, table)?;
        Ok(report.findings.first().map(|finding| {
            format!(
                "the key changes are loaded as deletes and new records, since {}",
                finding.message.lines().next().unwrap_or_default()
            )
        }))
    }

    /// Puts a history's events in the order of their log, and adds an input with the deletes that truncates make.
    pub(crate) fn complete_events(
        &self,
        inputs: &mut Vec<Input>,
        table: &dyn Store,
        given: &BTreeSet<Truncate>,
    ) -> Result<()> {
        let source = self.options.source.as_deref().unwrap_or_default().trim();
        let known = table.state().and_then(|state| state.truncates.get(source)).cloned().unwrap_or_default();
        let is_timed = is_history(self.options, table);
        if given.is_empty() && known.is_empty() && !is_timed {
            return Ok(());
        }
        let rejects = crate::stages::Rejects::new(self.options, self.spool);
        let told = with_settled(&self.job(inputs, rejects.as_ref()), table, |run| stories::tell(run, given, &known))?;
        for ((input, chunk), times) in told.times {
            let chunk = &mut inputs[input].chunks[chunk];
            chunk
                .fields
                .find(SOURCE_TIME)
                .map(|(at, _)| at)
                .map(|at| chunk.retell(at, times, self.spool))
                .transpose()?;
        }
        inputs.extend(told.deletes);
        Ok(())
    }
}

/// A suggested command without the flags that `--format debezium` stands for.
fn without_own_rules(command: &str) -> String {
    let versions = [format!("{SOURCE_TIME},{}", POSITION.join(",")), POSITION.join(",")]
        .map(|versions| format!(" --version-by {versions}"));
    versions
        .into_iter()
        .chain([format!(" --delete-when {DELETED}=true"), " --allow tie".to_owned()])
        .fold(command.to_owned(), |command, own| command.replace(&own, ""))
}
