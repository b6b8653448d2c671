//! The stages of `rekey`: reads notices as keys of the table, and has the planner apply them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, new_null_array};
use arrow::datatypes::{DataType, FieldRef};
use itertools::Itertools;
use samekey_core::plan::{Contradiction, NoticeKind, Notices, Share};
use samekey_core::report::{Code, counted};
use samekey_core::rows::{Place, Places, RowSet, Rows, Side, Subset, ascending, field, fields_named, join, join_runs};
use samekey_core::rules::added::VALID_FROM;
use samekey_core::rules::{Rules, SOURCE};
use samekey_core::values::{Moment, has_value, to_text, type_name};
use samekey_core::{Error, Result, names};

use super::linked::{Linked, spooled};
use super::{Outcome, Planning, Run};
use crate::batch::keys::key_part;
use crate::batch::rederive::rederive;
use crate::batch::{Batch, plain_batch};
use crate::explain::{Breach, EXAMPLES, Fix};

const SIDES: [&str; 2] = ["old", "new"];
const EFFECTIVE: &str = "effective";
const KIND: &str = "kind";

/// The names under which a notice may have one side's value for a column of the table, the likeliest first.
fn spellings(side: &str, column: &str, rules: &Rules) -> Vec<String> {
    let is_whole_key = matches!(rules.full_key().iter().filter(|name| *name != SOURCE).exactly_one(), Ok(only) if names::same(only, column));
    let own = format!("{side}_{}", if column == SOURCE { "source" } else { column });
    is_whole_key.then(|| side.to_owned()).into_iter().chain([own]).collect()
}

/// The names of a notice's columns that hold values of these columns of the table.
pub(crate) fn notice_columns(columns: &[String], rules: &Rules) -> Vec<String> {
    SIDES.iter().cartesian_product(columns).flat_map(|(side, column)| spellings(side, column, rules)).collect()
}

/// The given notices, all in memory.
struct Given<'a> {
    run: &'a Run<'a>,
    batch: Batch<'a>,
    places: Vec<Place>,
}

impl Given<'_> {
    /// A column as text.
    fn column(&self, name: &str) -> Result<Option<ArrayRef>> {
        let Some(at) = self.batch.position(name) else { return Ok(None) };
        let pieces = (0..self.batch.parts()).flat_map(|part| self.batch.pieces(part));
        let texts = pieces.map(|piece| {
            Ok(Arc::new(to_text(&self.batch.untyped(piece, at, &piece.chunk.live()?)?, None)?) as ArrayRef)
        });
        join(&field(name, DataType::Utf8), &texts.collect::<Result<Vec<_>>>()?).map(Some)
    }

    fn lacks(&self, name: &str) -> Error {
        let instead = match name {
            EFFECTIVE => ", or give --at",
            "old_source" => ", or give --source",
            _ => "",
        };
        Error::unreadable(
            &self.batch.name(),
            None,
            format!("has no column `{name}`, which a notice needs; add it to the header{instead}"),
        )
    }

    /// A source that is left out is that of `--source`, or for the new key that of the old.
    fn source(&self, side: &str) -> Result<Option<ArrayRef>> {
        let named = self
            .run
            .job
            .options
            .source
            .as_ref()
            .map(|name| Arc::new(StringArray::new_repeated(name.trim(), self.places.len())) as ArrayRef);
        let fallback = if side == SIDES[0] { named } else { self.source(SIDES[0])? };
        Ok(match (self.column(&format!("{side}_source"))?, fallback) {
            (Some(own), Some(other)) => {
                let pairs = own.as_string::<i32>().iter().zip(other.as_string::<i32>());
                Some(Arc::new(pairs.map(|(own, other)| own.or(other)).collect::<StringArray>()))
            }
            (own, other) => own.or(other),
        })
    }

    fn key(&self, side: &str, misfits: &mut RowSet) -> Result<Vec<ArrayRef>> {
        let rules = self.run.rules();
        let given = |column: &str| match column {
            SOURCE => self.source(side),
            _ => spellings(side, column, rules).iter().find_map(|name| self.column(name).transpose()).transpose(),
        };
        let part = |name: &String| {
            key_part(name, rules, &self.run.batch.fields, &given, misfits)?
                .ok_or_else(|| self.lacks(&spellings(side, name, rules)[0]))
        };
        rules.full_key().iter().map(part).collect()
    }

    fn breach(&self, code: Code, rows: &RowSet, reason: &str) -> Option<Breach> {
        let examples =
            rows.iter().take(EXAMPLES).map(|row| self.batch.whereabouts(self.places[row as usize])).collect();
        let cause = format!("in {}, {reason}", counted(rows.len(), "notice"));
        (!rows.is_empty()).then(|| Breach { examples, ..Breach::of_load(code, rows.len(), cause, Fix::Correct) })
    }

    fn kinds(&self) -> Result<Vec<NoticeKind>> {
        let Some(kinds) = self.column(KIND)? else { return Ok(vec![NoticeKind::Replace; self.places.len()]) };
        let kind = |(kind, &place): (Option<&str>, &Place)| match kind.map(str::to_lowercase).as_deref() {
            None | Some("replace") => Ok(NoticeKind::Replace),
            Some("same") if self.run.rules().has_durable_keys() => Ok(NoticeKind::Same),
            Some("same") => Err(Error::usage(
                "a notice of kind `same`",
                "needs durable keys; load with --durable --change-rules first",
            )),
            Some(_) => {
                Err(Error::unreadable(&self.batch.whereabouts(place), None, "its kind must be `replace` or `same`"))
            }
        };
        kinds.as_string::<i32>().iter().zip(&self.places).map(kind).collect()
    }

    fn times(&self, kinds: &[NoticeKind], breaches: &mut Vec<Breach>) -> Result<Vec<Moment>> {
        // A replacement with no time of its own could not be told from a repeat, and a repeated swap swaps back.
        let fallback =
            |kind: NoticeKind| if kind == NoticeKind::Same { self.run.batch.at } else { self.run.job.options.at };
        let given = match self.column(EFFECTIVE)? {
            Some(given) => given,
            None if kinds.iter().all(|&kind| fallback(kind).is_some()) => new_null_array(&DataType::Utf8, kinds.len()),
            None => return Err(self.lacks(EFFECTIVE)),
        };
        let (own, is_given) = (Moment::read(&given)?, has_value(&given));
        let time =
            |row: usize| if is_given.value(row) { own[row] } else { fallback(kinds[row]).unwrap_or(Moment::NONE) };
        let times = (0..kinds.len()).map(time).collect_vec();
        let rows_where =
            |test: &dyn Fn(usize) -> bool| ascending((0..kinds.len() as u32).filter(|&row| test(row as usize)));
        let blank = rows_where(&|row| !is_given.value(row) && times[row] == Moment::NONE);
        breaches.extend(self.breach(Code::NullVersion, &blank, "`effective` is blank; fill it in, or give --at"));

        let time_field =
            fields_named(&self.run.batch.fields, &[VALID_FROM]).pop().filter(|_| self.run.rules().keeps_history());
        let first = own.iter().find_map(|time| time.known());
        let fits = |time: &Moment| match &time_field {
            Some(field) => time.in_type(field.data_type()) == Some(*time),
            None => time.known().zip(first).is_some_and(|(time, first)| time.is_time() == first.is_time()),
        };
        let fitting: foldhash::HashSet<Moment> = own.iter().copied().unique().filter(fits).collect();
        let wanted = time_field.map_or("an ISO 8601 time, or a version's number".to_owned(), |field| {
            format!("the table's time, whose type is {}", type_name(field.data_type()))
        });
        let misfits = rows_where(&|row| is_given.value(row) && !fitting.contains(&own[row]));
        breaches.extend(self.breach(Code::Type, &misfits, &format!("`effective` does not fit {wanted}")));
        Ok(times)
    }
}

/// Plans the notices of the run's job.
pub(super) fn run(
    planning: &Planning<'_>,
    stored: &dyn Rows,
    breaches: &mut Vec<Breach>,
    notes: &mut Vec<String>,
) -> Result<Outcome> {
    let (run, spool) = (planning.run, planning.run.job.spool);
    let key: &[FieldRef] = &run.key_fields();
    let labels = notice_columns(&run.rules().with_formula_inputs(run.rules().full_key()), run.rules());
    let labels = [labels, vec![EFFECTIVE.to_owned(), KIND.to_owned()]].concat();
    let mut batch = plain_batch(run.job.inputs, &labels, run.job.options.notation)?;
    let wanted = |given: &FieldRef| {
        let is_for = |own: &&FieldRef| {
            notice_columns(&[own.name().clone()], run.rules()).iter().any(|name| names::same(name, given.name()))
        };
        let own = run.batch.fields.iter().find(is_for).map_or(DataType::Utf8, |own| own.data_type().clone());
        (!names::same(given.name(), EFFECTIVE)).then_some(own)
    };
    batch.respell(&batch.fields.iter().map(wanted).collect_vec(), true, spool)?;
    let places = Places::from(Subset::whole(&batch)?.live).iter().collect_vec();
    let (given, mut misfits, mut outcome) = (Given { run, batch, places }, RowSet::new(), planning.nothing());
    if given.batch.fields.is_empty() {
        return Ok(outcome);
    }

    let (old, new, kinds) = (given.key(SIDES[0], &mut misfits)?, given.key(SIDES[1], &mut misfits)?, given.kinds()?);
    let times = given.times(&kinds, breaches)?;
    let mut row = run.batch.fields.iter().map(|field| new_null_array(field.data_type(), kinds.len())).collect_vec();
    run.key.iter().zip(&new).for_each(|(&at, part)| row[at] = part.clone());
    misfits |= rederive(run.rules(), &run.batch.fields, &mut row)?;
    let blank =
        old.iter().chain(&new).flat_map(|part| (!&has_value(part)).set_indices_u32().collect_vec()).collect::<RowSet>()
            - &misfits;
    let is_all_blank = |row: &u32| [&old, &new].iter().any(|key| key.iter().all(|part| part.is_null(*row as usize)));
    let blank = if run.allows(Code::NullKey) { blank.iter().filter(is_all_blank).collect() } else { blank };
    let types = key.iter().map(|part| format!("{} is {}", part.name(), type_name(part.data_type()))).join(", ");
    breaches.extend(given.breach(
        Code::Type,
        &misfits,
        &format!("a key does not fit the table's type or formula without loss ({types})"),
    ));
    breaches.extend(given.breach(Code::NullKey, &blank, "a key is null or blank"));
    if !breaches.is_empty() {
        return Ok(outcome);
    }

    let seeds = spooled(key, &join_runs(key, &[old.clone(), new.clone()])?, spool)?;
    let linked =
        Linked::find(Side { rows: &seeds, key }, run.store, key, &Notices::columns(old, new, &kinds, &times), spool)?;
    outcome.counts = linked.notices.counts;
    if outcome.counts.updated == 0 {
        return Ok(outcome);
    }
    let (planner, issuers) = (planning.planner(), outcome.issuers.clone());
    let plan = |share: Share<'_>| {
        let mut plan = planner.plan_linked(share, &issuers, &|_| false)?;
        Ok((std::mem::take(&mut plan.contradictions), plan.unknown_keys, planning.outcome(plan)?))
    };
    let (mut contradictions, mut unknown) = (Vec::new(), 0);
    for (found, unknown_keys, other) in linked.in_shares(
        (Side { rows: &run.batch, key }, &Places::default()),
        Side { rows: stored, key },
        spool,
        plan,
    )? {
        contradictions.extend(found);
        unknown += unknown_keys;
        outcome.add(other);
    }
    // Where every row is dated by the clock, no late record can come to make sense of an early notice.
    let is_clocked = run.version.is_empty() && run.store.state().is_some_and(|state| state.timeline.stated.is_none());
    contradictions.retain(|found| is_clocked || found.1 != Contradiction::TooEarly);
    let contradictions = contradictions.into_iter().sorted().dedup_by(|a, b| a.0 == b.0).collect_vec();
    for (why, reason) in [
        (
            Contradiction::OldKeyGone,
            "another notice replaces the same old key, and no record shows that it was issued again in between",
        ),
        (
            Contradiction::NewKeyTaken,
            "the new key belongs to another record at that time; give the notice that frees it first, or in the same file, or use the kind `same` if the two are one thing",
        ),
        (
            Contradiction::TooEarly,
            "the old key's first row is later than `effective`, since this history dates rows by when they were loaded; give a time after that row's _valid_from, or load with --at",
        ),
    ] {
        let rows = contradictions.iter().filter(|found| found.1 == why).map(|found| found.0 as u32).collect();
        breaches.extend(given.breach(Code::Contradiction, &rows, reason));
    }
    let waits = || {
        format!(
            "in {}, a key has no record from before `effective`; the notice is remembered, and applies once one is loaded",
            counted(unknown, "notice")
        )
    };
    notes.extend((unknown > 0 && breaches.is_empty()).then(waits));
    Ok(outcome)
}
