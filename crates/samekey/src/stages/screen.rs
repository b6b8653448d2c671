//! The second stage: finds the rows that break a rule all by themselves.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::Result;
use samekey_core::key::VersionKind;
use samekey_core::plan::marks;
use samekey_core::report::{Code, counted};
use samekey_core::rows::{Place, Places, RowSet, Rows, all, ascending, at_positions};
use samekey_core::values::personal::{self, Personal};
use samekey_core::values::{Capacity, Moment, has_value, to_text, type_name};

use super::Run;
use crate::batch::spoiled::HAS_ERROR;
use crate::explain::{Breach, EXAMPLES, Fix, shown};
use crate::verbs::Verb;

pub(super) struct Screened {
    pub breaches: Vec<Breach>,
    /// Rows whose key cannot be read.
    pub keyless: Places,
}

/// What is wrong with a row. Most name a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Malformed,
    ErrorCell(usize),
    /// A long id that a spreadsheet has rounded.
    Rounded(usize),
    /// A row of totals, by a column of its key.
    Total(usize),
    Misfit(usize),
    /// A value that the table would cut or round.
    Excess(usize),
    /// A version that cannot be ordered with the others.
    Unordered(usize),
    EmptyPartition(usize),
    /// A null in a column that the table declares NOT NULL.
    Required(usize),
    /// A record has only some of a formula's inputs, or another value than the formula gives.
    Underivable(usize),
    NullKey(usize),
    NullVersion(usize),
    Personal(usize, Personal),
}

impl Fault {
    fn column(self) -> Option<usize> {
        use Fault::*;
        match self {
            Malformed => None,
            ErrorCell(at)
            | Rounded(at)
            | Total(at)
            | Misfit(at)
            | Excess(at)
            | Unordered(at)
            | EmptyPartition(at)
            | Required(at)
            | Underivable(at)
            | NullKey(at)
            | NullVersion(at)
            | Personal(at, _) => Some(at),
        }
    }
}

pub(super) fn run(run: &Run<'_>) -> Result<Screened> {
    let batch = &run.batch;
    let unreadable = |at: usize| {
        let rounded = if run.allows(Code::DamagedKey) { Places::default() } else { batch.rounded_ids(at)? };
        let (errors, mut misfits) = (batch.error_cells(at)?, batch.misfits(at, batch.fields[at].data_type())?);
        let totals = if run.key.contains(&at) && !run.allows(Code::DamagedKey) {
            batch.total_rows(at)?
        } else {
            Places::default()
        };
        misfits -= &errors;
        misfits -= &rounded;
        Ok([
            (Fault::ErrorCell(at), errors),
            (Fault::Rounded(at), rounded),
            (Fault::Total(at), totals),
            (Fault::Misfit(at), misfits),
        ])
    };
    let unreadable = (0..batch.fields.len()).into_par_iter().map(unreadable).collect::<Result<_>>()?;
    let screen = Screen { run, unreadable, version_kind: version_kind(run)? };
    let parts: Vec<_> = (0..batch.parts()).into_par_iter().map(|part| screen.part(part)).collect::<Result<_>>()?;
    let (mut faults, mut keyless) = (BTreeMap::<Fault, Places>::new(), Places::default());
    for (part, (found, unreadable)) in parts.into_iter().enumerate() {
        found
            .into_iter()
            .filter(|(_, rows)| !rows.is_empty())
            .for_each(|(fault, rows)| faults.entry(fault).or_default().add(part, rows));
        keyless.add(part, unreadable);
    }
    Ok(Screened {
        breaches: faults.into_iter().map(|(fault, places)| breach(run, fault, places)).try_collect()?,
        keyless,
    })
}

struct Screen<'a> {
    run: &'a Run<'a>,
    /// By column, the cells that give no value.
    unreadable: Vec<[(Fault, Places); 4]>,
    /// What the first version column must hold, if it is text that the user has not vouched for.
    version_kind: Option<VersionKind>,
}

/// The rows that are deletes.
fn deletes(run: &Run<'_>, part: usize) -> Result<RowSet> {
    if !run.batch.may_delete() {
        return Ok(RowSet::new());
    }
    let marks = run.batch.read(part, &[marks::delete()], &all(run.batch.size(part)))?;
    Ok(ascending(marks[0].as_boolean().values().set_indices_u32()))
}

/// The rows that must be planned even if no other row has their key.
pub(super) fn never_alone(run: &Run<'_>, part: usize) -> Result<RowSet> {
    let (batch, deletes) = (&run.batch, deletes(run, part)?);
    if !run.rules().keeps_history() {
        return Ok(deletes);
    }
    // A later snapshot says that the key had gone by then; and a late record may fill what this one lacks.
    if run.earlier_snapshots.iter().any(|(_, times)| times.last().copied() > batch.at) {
        return batch.live(part);
    }
    let absent = batch.read(part, &[marks::absent()], &all(batch.size(part)))?;
    Ok(deletes | ascending(has_value(&absent[0]).set_indices_u32()))
}

fn rows_where(texts: &ArrayRef, test: impl Fn(&str) -> bool) -> RowSet {
    let texts = texts.as_string_opt::<i32>().into_iter().flatten();
    ascending(texts.positions(|text| text.is_some_and(&test)).map(|row| row as u32))
}

impl Screen<'_> {
    /// A part's faults, and its rows whose key cannot be read.
    fn part(&self, part: usize) -> Result<(Vec<(Fault, RowSet)>, RowSet)> {
        let (run, batch) = (self.run, &self.run.batch);
        let (every, live, deletes) = (all(batch.size(part)), batch.live(part)?, deletes(run, part)?);
        let malformed =
            batch.pieces(part).iter().map(|piece| piece.in_part(piece.chunk.malformed.iter().map(|row| row.row)));
        let malformed = malformed.fold(RowSet::new(), |all, rows| all | rows);
        let read = |columns: &[usize]| batch.read(part, &batch.fields_at(columns), &every);
        let blank = |values: &ArrayRef| ascending((!&has_value(values)).set_indices_u32());
        let mut faults = Vec::new();

        let is_needed_by_deletes = |column: usize| {
            run.key
                .iter()
                .chain(&run.version)
                .any(|&needed| needed == column || batch.formula_inputs(needed).contains(&column))
        };
        for (column, found) in self.unreadable.iter().enumerate() {
            for (fault, places) in found.iter().filter(|(_, places)| !places.is_empty()) {
                let rows = places.of_part(part);
                faults.push((*fault, if is_needed_by_deletes(column) { rows } else { rows - &deletes }));
            }
        }
        let misfit_in = |column: usize| {
            let found = batch.formula_inputs(column).iter().chain([&column]).flat_map(|&at| &self.unreadable[at]);
            found.fold(RowSet::new(), |rows, (_, places)| rows | places.of_part(part))
        };

        let key = read(&run.key)?;
        batch.keep_hashes(part, &run.key_fields(), &key, run.job.spool)?;
        let mut keyless = RowSet::new();
        for (&column, values) in run.key.iter().zip(&key) {
            let (blank, misfits) = (blank(values), misfit_in(column));
            keyless |= if run.allows(Code::NullKey) { (&blank & &malformed) | &misfits } else { &blank | &misfits };
            faults.extend((!run.allows(Code::NullKey)).then(|| (Fault::NullKey(column), blank - misfits)));
            if !run.allows(Code::PersonalKey) && run.job.verb == Verb::Load {
                let inputs = batch.formula_inputs(column);
                for (column, values) in inputs.iter().copied().zip(read(inputs)?).chain([(column, values.clone())]) {
                    faults.extend(
                        personal_rows(batch.fields[column].name(), &values)?
                            .map(|(kind, rows)| (Fault::Personal(column, kind), rows)),
                    );
                }
            }
        }

        for (at, (&column, values)) in run.version.iter().zip(read(&run.version)?).enumerate() {
            let is_time = at == 0 && run.rules().keeps_history();
            if is_time && !values.data_type().is_temporal() && !values.data_type().is_integer() {
                let unordered = Moment::read(&values)?.into_iter().positions(|time| time == Moment::NONE);
                faults.push((Fault::Unordered(column), ascending(unordered.map(|row| row as u32)) - blank(&values)));
            }
            if is_time
                && run.job.verb == Verb::Delete
                && batch.at.is_none()
                && !(blank(&values) - misfit_in(column)).is_empty()
            {
                return Err(super::clock::needed_for("a delete with no version"));
            }
            if (is_time || !run.allows(Code::NullVersion)) && !matches!(run.job.verb, Verb::Delete | Verb::Placeholders)
            {
                faults.push((Fault::NullVersion(column), blank(&values) - misfit_in(column)));
            }
            if let Some(kind) = self.version_kind.filter(|_| at == 0) {
                let is_unordered =
                    |text: &str| VersionKind::of(text).is_some_and(|own| own != kind || own == VersionKind::Text);
                faults.push((Fault::Unordered(column), rows_where(&values, is_unordered)));
            }
        }
        for &column in run.partition_by.iter().filter(|&&at| *batch.fields[at].data_type() == DataType::Utf8) {
            faults.push((Fault::EmptyPartition(column), rows_where(&read(&[column])?[0], str::is_empty) - &deletes));
        }
        for (column, capacity) in
            batch.fields.iter().enumerate().filter_map(|(at, field)| Some((at, Capacity::of(field)?)))
        {
            faults.push((Fault::Excess(column), capacity.exceeded_by(&read(&[column])?[0]) - &deletes));
        }
        for column in batch
            .fields
            .iter()
            .positions(|field| !field.is_nullable() && !run.rules().adds(field.name()))
            .filter(|at| !run.key.contains(at))
        {
            let nulls = read(&[column])?[0].logical_nulls().map(|nulls| ascending((!nulls.inner()).set_indices_u32()));
            let given = batch
                .pieces(part)
                .iter()
                .flat_map(|piece| piece.in_part(batch.presence(piece, column).set_indices_u32()));
            faults.push((
                Fault::Required(column),
                (nulls.unwrap_or_default() & ascending(given)) - &deletes - misfit_in(column),
            ));
        }
        for column in (0..batch.fields.len()).filter(|&at| !batch.formula_inputs(at).is_empty()) {
            faults.push((Fault::Underivable(column), self.underivable(part, column)? - &deletes - &keyless));
        }

        let sound = live - &malformed;
        faults.iter_mut().for_each(|(_, rows)| *rows &= &sound);
        keyless &= sound | &malformed;
        faults.push((Fault::Malformed, malformed));
        Ok((faults, keyless))
    }

    fn underivable(&self, part: usize, column: usize) -> Result<RowSet> {
        let batch = &self.run.batch;
        let mut rows = RowSet::new();
        for piece in batch.pieces(part) {
            let has_any =
                batch.formula_inputs(column).iter().map(|&input| batch.presence(piece, input)).reduce(|a, b| &a | &b);
            rows.extend(
                has_any
                    .iter()
                    .flat_map(|has_any| piece.in_part((has_any & &!&batch.presence(piece, column)).set_indices_u32())),
            );
            let live = piece.chunk.live()?;
            if let Some(given) = batch.given(piece, &[column], &live)?.swap_remove(0) {
                let (given, made) = (to_text(&given, None)?, to_text(&batch.untyped(piece, column, &live)?, None)?);
                let differing = given.iter().zip(&made).positions(|(given, made)| given.is_some() && given != made);
                rows |= piece.in_part(at_positions(&live, differing));
            }
        }
        Ok(rows)
    }
}

/// The kind of personal data that a column holds, and the rows that hold it.
pub(crate) fn personal_rows(name: &str, values: &ArrayRef) -> Result<Option<(Personal, RowSet)>> {
    let may_be_personal =
        *values.data_type() == DataType::Utf8 || (values.data_type().is_numeric() && personal::named(name).is_some());
    let texts = may_be_personal.then(|| to_text(values, Some(0))).transpose()?;
    Ok(texts.and_then(|texts| personal::find(name, &texts)).map(|(kind, rows)| (kind, ascending(rows))))
}

/// The kind of the first versions that the table, or else the batch, has in a text column.
fn version_kind(run: &Run<'_>) -> Result<Option<VersionKind>> {
    let Some(field) = run.version.first().map(|&at| &run.batch.fields[at]) else { return Ok(None) };
    if *field.data_type() != DataType::Utf8 || run.state.columns.get(field.name()).is_some_and(|note| note.declared) {
        return Ok(None);
    }
    for rows in [run.store.rows(), run.store.sightings(), &run.batch].into_iter().filter(|rows| rows.parts() > 0) {
        let texts = rows.read(0, std::slice::from_ref(field), &rows.live(0)?.iter().take(256).collect())?;
        let kinds = texts[0]
            .as_string::<i32>()
            .iter()
            .flatten()
            .filter_map(VersionKind::of)
            .filter(|kind| *kind != VersionKind::Text);
        if let Some((_, commonest)) = kinds.sorted().dedup_with_count().max() {
            return Ok(Some(commonest));
        }
    }
    Ok(Some(VersionKind::Number))
}

fn breach(run: &Run<'_>, fault: Fault, places: Places) -> Result<Breach> {
    let batch = &run.batch;
    let rows = counted(places.len(), "row");
    let read = samekey_core::rows::count(batch)?;
    let name = |column: usize| batch.fields[column].name().clone();
    let as_text = |column: usize| Fix::Type(name(column), "text".to_owned());
    let (code, column, reason, fix) = match fault {
        Fault::Malformed => (Code::Malformed, None, "the row cannot be split into its fields".to_owned(), Fix::Rejects),
        Fault::ErrorCell(at) => (Code::Type, Some(at), format!("{} {HAS_ERROR}", name(at)), Fix::Rejects),
        Fault::Rounded(at) => {
            let reason = format!(
                "{} is a long id that a spreadsheet has rounded; get it again, in a column formatted as text",
                name(at)
            );
            (Code::DamagedKey, Some(at), reason, Fix::Rejects)
        }
        Fault::Total(at) => {
            let reason = "a row is the total of the others, and would double every sum".to_owned();
            (Code::DamagedKey, Some(at), reason, Fix::Rejects)
        }
        Fault::Misfit(at) => {
            // As text, a version would sort another way and one date would have several spellings.
            let is_binding = run.version.contains(&at)
                || run.store.keeps_its_types()
                || (run.rules().labels().contains(&name(at)) && !batch.fields[at].data_type().is_integer());
            let fix = if is_binding || places.len() * 100 < read { Fix::Rejects } else { as_text(at) };
            (
                Code::Type,
                Some(at),
                format!(
                    "{} does not fit its type, {}, without loss",
                    name(at),
                    type_name(batch.fields[at].data_type())
                ),
                fix,
            )
        }
        Fault::Excess(at) => {
            let most = Capacity::of(&batch.fields[at]).map(|most| most.to_string()).unwrap_or_default();
            (Code::Type, Some(at), format!("{} has more than the {most} that the table keeps", name(at)), Fix::Rejects)
        }
        Fault::Unordered(at) => {
            let kinds = "must be all numbers, all times with a zone or all without; as text it sorts letter by letter";
            (
                Code::Type,
                Some(at),
                format!("{} cannot be put in order (a version {kinds})", name(at)),
                if places.len() == read && run.store.row_count() == 0 { as_text(at) } else { Fix::Rejects },
            )
        }
        Fault::EmptyPartition(at) => (
            Code::Type,
            None,
            format!("{} is empty text, which a Delta partition would turn into null", name(at)),
            Fix::Rejects,
        ),
        Fault::Underivable(at) => {
            let reason = format!(
                "{} cannot be derived (the record lacks some of its parts, or has another value for it)",
                name(at)
            );
            (Code::Type, None, reason, Fix::Rejects)
        }
        Fault::Required(at) => {
            (Code::Type, None, format!("{} is null, which the table does not allow", name(at)), Fix::Rejects)
        }
        Fault::NullKey(at) => (Code::NullKey, None, format!("the key part {} is null or blank", name(at)), Fix::Key),
        Fault::NullVersion(at) => (Code::NullVersion, None, format!("the version {} is null", name(at)), Fix::Rejects),
        Fault::Personal(at, kind) => {
            let reason = format!(
                "the key part {} holds {kind} (which change, and spread to every table that points here)",
                name(at)
            );
            (Code::PersonalKey, Some(at), reason, Fix::Key)
        }
    };
    let example = |place: Place| {
        let (piece, row) = batch.locate(place);
        let detail = match (column, piece.chunk.malformed.iter().find(|malformed| malformed.row == row)) {
            (_, Some(malformed)) => format!(" {}", malformed.cause),
            (Some(at), _) => {
                let value = batch.untyped(piece, at, &RowSet::from([row]))?;
                let value = if code == Code::PersonalKey {
                    personal::masked(to_text(&value, None)?.value(0))
                } else {
                    shown(&batch.fields[at], &value, 0)?
                };
                format!(" has {value}")
            }
            (None, None) => String::new(),
        };
        Ok(format!("{}{detail}", fault.column().map_or_else(|| batch.whereabouts(place), |at| batch.cell(place, at))))
    };
    let examples = places.iter().take(EXAMPLES).map(example).collect::<Result<_>>()?;
    let breach = Breach::of_rows(code, places, format!("in {rows}, {reason}"), reason, fix);
    Ok(Breach {
        examples,
        columns: fault.column().map(name).into_iter().collect(),
        is_final: code == Code::PersonalKey,
        ..breach
    })
}
