//! The first stage: the rules, the columns and their types.

use arrow::datatypes::DataType;
use itertools::Itertools;
use samekey_core::report::{Code, counted, listed, printable};
use samekey_core::rows::{Rows, count, position};
use samekey_core::rules::added::{IS_CURRENT, VALID_TO};
use samekey_core::rules::{Assignment, Reading, Rules, SOURCE};
use samekey_core::store::Store;
use samekey_core::values::{personal, type_name};
use samekey_core::{Error, Result, names};
use samekey_io::read::Input;

use super::rules::{state_after, trimmed};
use super::{Job, Run, clock, linked};
use crate::batch::{Batch, Shape, Unfit, refuse_malformed};
use crate::explain::{Breach, Fix, shown};
use crate::verbs::Verb;

/// A run that can go on only if there are no breaches.
pub(super) fn run<'a>(job: &'a Job<'a>, store: &'a dyn Store) -> Result<(Run<'a>, Vec<Breach>)> {
    let (options, stored) = (job.options, store.fields().cloned().unwrap_or_default());
    let (mut state, mut reading) = state_after(options, store)?;
    let inputs = if job.verb == Verb::Rekey { &[] } else { job.inputs };
    if job.verb == Verb::Placeholders {
        (state.has_placeholders, reading) = (true, Reading::default());
    }
    if job.truncates.is_some() && !job.options.events_of.is_empty() {
        let source = job.options.source.as_deref().unwrap_or_default().trim();
        state.events_of.insert(source.to_owned(), job.options.events_of.clone());
    }
    state.resolution = job.resolution.cloned().or(state.resolution);
    state.entity = job.upload.map(|upload| upload.entity.clone()).or(state.entity);
    if let Some(truncates) = job.truncates.filter(|truncates| !truncates.is_empty()) {
        let source = options.source.as_deref().unwrap_or_default().trim();
        state.truncates.entry(source.to_owned()).or_default().extend(truncates.iter().cloned());
    }
    let rules = state.rules.clone();
    let shape = Shape {
        rules: &rules,
        reading: &reading,
        source: options.source.as_deref().map(str::trim),
        verb: job.verb,
        notation: options.notation,
        stored: &stored,
    };
    if job.rejects.is_none() {
        refuse_malformed(inputs, "correct it, or set such rows aside with --rejects FILE")?;
    }
    let mut batch = Batch::new(inputs, shape)?;
    let is_blank = inputs.iter().all(|input| input.header.is_none()) && count(&batch)? == 0;
    if is_blank && stored.is_empty() {
        return Err(Error::unreadable(&batch.name(), None, "is empty, and has not even a header"));
    }
    let is_export =
        |input: &&Input| input.header.iter().flatten().any(|name| name == VALID_TO) && !input.chunks.is_empty();
    if let Some(input) = inputs.iter().find(is_export).filter(|_| {
        job.verb == Verb::Load
            && rules.keeps_history()
            && rules.version_by.is_empty()
            && reading.name_of(VALID_TO) == Some(VALID_TO)
    }) {
        return Err(Error::unreadable(
            &input.name,
            None,
            "is a history, whose closed rows would come back as today's records; load what `export --as-of` writes",
        ));
    }
    if !is_blank {
        check_named_columns(job, store, &rules, &reading)?;
    }
    let source = batch.position(SOURCE).filter(|_| rules.sources);
    if source.is_some_and(|at| {
        (0..batch.parts()).flat_map(|part| batch.pieces(part)).any(|piece| !batch.supplies(piece, at))
    }) {
        return Err(Error::usage("--source", "is needed, since this table keeps the keys of its sources apart"));
    }
    let is_everything = options.snapshot && options.scope.is_empty() && !rules.sources && !rules.keeps_history();
    let unfit = batch.settle(Some(store), &options.types, is_everything, &mut state.columns, job.spool)?;
    if job.verb == Verb::Delete {
        // A list of keys says nothing of how records are read.
        state.readings = store.state().map(|state| state.readings.clone()).unwrap_or_default();
    }

    let mut breaches: Vec<Breach> = unfit.iter().map(unfit_breach).try_collect()?;
    let (key, version, partition_by, scope, earlier_snapshots, is_later, reissued) = Default::default();
    let mut run = Run {
        job,
        store,
        whole: store,
        state,
        batch,
        key,
        version,
        partition_by,
        scope,
        earlier_snapshots,
        is_later,
        reissued,
    };
    if job.verb == Verb::Load && !job.is_own_data && !run.allows(Code::RenamedColumn) {
        breaches.extend(renamed(&run, shape)?);
    }
    if rules.key.is_empty() {
        let keyless = if matches!(job.verb, Verb::Load | Verb::Delete | Verb::Rekey) {
            options.into.display().to_string()
        } else {
            run.batch.name()
        };
        let cause = format!("{keyless} has no key yet, and samekey never guesses one");
        breaches.push(Breach::of_load(Code::NoKey, count(&run.batch)?, cause, Fix::Key));
    }
    run.version = run.batch.positions("--version-by", &rules.version_by)?;
    if breaches.is_empty() {
        run.key = run.batch.positions("--key", &rules.full_key())?;
        run.partition_by = partition_columns(&run)?;
        check_key(&run)?;
        breaches.extend(clock::settle(&mut run)?);
        linked::follow_notices(&mut run)?;
    }
    Ok((run, breaches))
}

/// A misspelled `--drop` or `--tokenize` would leak a column, and a misspelled `--delete-when` would store deletes as rows.
fn check_named_columns(job: &Job<'_>, store: &dyn Store, rules: &Rules, reading: &Reading) -> Result<()> {
    let options = job.options;
    if options.rename.is_empty() && options.drop.is_empty() && store.state().is_some_and(|old| old.rules == *rules) {
        return Ok(());
    }
    let chunks =
        job.inputs.iter().flat_map(|input| &input.chunks).flat_map(|chunk| &chunk.fields).map(|field| field.name());
    let theirs = job
        .inputs
        .iter()
        .flat_map(|input| input.header.iter().flatten())
        .chain(chunks)
        .map(String::as_str)
        .unique()
        .collect_vec();
    let has = |name: &str| {
        theirs.iter().any(|theirs| {
            names::same(theirs, name.trim())
                || reading.name_of(theirs).is_some_and(|ours| names::same(ours, name.trim()))
        })
    };
    let old = store.state().cloned().unwrap_or_default();
    let old_reading =
        old.readings.get(options.source.as_deref().unwrap_or_default().trim()).cloned().unwrap_or_default();
    let is_renamed_away =
        |name: &str| reading.rename.iter().any(|rename| names::same(&rename.value, name) && has(&rename.column));
    let renames = options.rename.iter().filter(|rename| !old_reading.rename.contains(rename) && !has(&rename.value));
    let drops = options.drop.iter().filter(|name| old_reading.name_of(name.trim()).is_some() && !is_renamed_away(name));
    let marks = options.delete_when.iter().filter(|_| store.state().is_none());
    let is_stored = |name: &str| store.fields().is_some_and(|stored| position(stored, name).is_some());
    let tokens = rules.tokenize.iter().filter(|name| !is_stored(name));
    if let Some(name) = rules.added().iter().find(|name| {
        !old.rules.adds(name)
            && theirs.iter().filter_map(|theirs| reading.name_of(theirs)).any(|ours| names::same(ours, name))
    }) {
        let problem = format!("adds the column `{name}`, which the data already has; use --rename or --drop on it");
        return Err(Error::usage("a rule", problem));
    }
    let mut named = renames
        .map(|rename| ("--rename", &rename.column))
        .chain(drops.map(|name| ("--drop", name)))
        .chain(tokens.map(|name| ("--tokenize", name)))
        .chain(marks.map(|mark| ("--delete-when", &mark.column)));
    named
        .find(|(_, name)| !has(name))
        .map_or(Ok(()), |(flag, name)| Err(Error::unknown_column(flag, name, "the data", &theirs)))
}

fn partition_columns(run: &Run<'_>) -> Result<Vec<usize>> {
    let given = run.batch.positions("--partition-by", &trimmed(&run.job.options.partition_by))?;
    let stored = run.batch.positions("--partition-by", run.store.partition_by())?;
    if !given.iter().all_unique() {
        return Err(Error::usage("--partition-by", "names a column twice"));
    }
    if run.store.fields().is_none() || given == stored {
        return Ok(given);
    }
    if given.is_empty() {
        return Ok(stored);
    }
    let spelled =
        |names: &[String]| if names.is_empty() { "not set".to_owned() } else { format!("`{}`", names.join(",")) };
    let (stored, given) = (spelled(run.store.partition_by()), spelled(&run.job.options.partition_by));
    Err(Error::RulesDiffer { flag: "--partition-by", stored, given })
}

/// Every file with a header must have the key, and a key must be made of plain values.
fn check_key(run: &Run<'_>) -> Result<()> {
    let (batch, rules) = (&run.batch, run.rules());
    if let Some(added) =
        run.partition_by.iter().map(|&at| batch.fields[at].name()).find(|name| rules.adds(name) && *name != IS_CURRENT)
    {
        return Err(Error::usage(
            "--partition-by",
            format!("cannot use `{added}`; use a column of the data, or {IS_CURRENT}"),
        ));
    }
    let unique: Vec<_> =
        rules.unique.iter().map(|unique| batch.positions("--unique", &unique.0)).flatten_ok().try_collect()?;
    let references: Vec<_> = rules
        .references
        .iter()
        .map(|rule| batch.positions("--references", &rule.columns.0))
        .flatten_ok()
        .try_collect()?;
    for (flag, columns) in
        [("--key", &run.key), ("--version-by", &run.version), ("--unique", &unique), ("--references", &references)]
    {
        if let Some(nested) = batch.fields_at(columns).iter().find(|field| field.data_type().is_nested()) {
            return Err(Error::usage(
                flag,
                format!("cannot use `{}`, which is a {}", nested.name(), type_name(nested.data_type())),
            ));
        }
    }
    if rules.sources && run.store.fields().is_some_and(|stored| stored.find(SOURCE).is_none()) {
        return Err(Error::usage(
            "--source",
            format!(
                "needs a {SOURCE} column, which this table lacks; with --change-rules it names the source of the rows that are there"
            ),
        ));
    }
    for piece in (0..batch.parts()).flat_map(|part| batch.pieces(part)) {
        let input = &batch.inputs[piece.input];
        let lacks = |&&column: &&usize| !batch.supplies(piece, column);
        let Some((header, &column)) = input.header.as_ref().zip(run.key.iter().find(lacks)) else { continue };
        let name = batch.fields[*batch.formula_inputs(column).iter().find(lacks).unwrap_or(&column)].name();
        return Err(Error::unknown_column(
            "the key",
            name,
            &input.name,
            &header.iter().map(String::as_str).collect_vec(),
        ));
    }
    Ok(())
}

fn renamed(run: &Run<'_>, shape: Shape<'_>) -> Result<Option<Breach>> {
    let mut differences = run.job.inputs.iter().map(|input| (input, shape.differences(input)));
    let Some((input, (mut lacking, mut new))) =
        differences.find(|(_, (lacking, new))| !lacking.is_empty() && !new.is_empty())
    else {
        return Ok(None);
    };
    let spelled = |names: &[String]| listed(names.iter().take(8).map(|name| personal::shown("", name)));
    let cause = format!(
        "{} lacks {} and brings {}, which may be the same under a new name; if they are different columns, use --allow renamed-column",
        input.name,
        spelled(&lacking),
        spelled(&new)
    );
    // Without a header, the first record stands in for one.
    if new.iter().any(|name| personal::shown("", name) != printable(name)) {
        new.clear();
    }
    let mut renames = Vec::new();
    let likeliest = |lacking: &[String], new: &[String]| {
        let pairs = (0..lacking.len().min(30)).cartesian_product(0..new.len().min(30));
        pairs.min_by_key(|&(ours, theirs)| ((1.0 - names::likeness(&lacking[ours], &new[theirs])) * 1000.0) as u32)
    };
    while let Some((ours, theirs)) = likeliest(&lacking, &new) {
        renames.push(Assignment { column: new.remove(theirs), value: lacking.remove(ours) });
    }
    let rows = input.chunks.iter().map(|chunk| Ok(chunk.live()?.len())).sum::<Result<u64>>()?;
    Ok(Some(Breach::of_load(Code::RenamedColumn, rows, cause, Fix::Rename(renames))))
}

fn unfit_breach(Unfit { stored, wanted, rows, example }: &Unfit) -> Result<Breach> {
    let (name, example) = (stored.name(), shown(stored, example, 0)?);
    let cause = format!(
        "{} that the table holds in {name} would not fit {}, such as {example}",
        counted(*rows, "value"),
        type_name(wanted)
    );
    let keep = if stored.data_type().is_nested() { &DataType::Utf8 } else { stored.data_type() };
    Ok(Breach::of_load(Code::Type, *rows, cause, Fix::Type(name.clone(), type_name(keep))))
}
