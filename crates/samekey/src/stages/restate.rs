//! A table as it will be under new rules, so that a load can prove them and commit them with its own rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, StringArray};
use arrow::datatypes::{DataType, FieldRef, Fields, Int8Type, Int64Type};
use itertools::Itertools;
use samekey_core::plan::history::{delete_marks, sighting_marks};
use samekey_core::plan::{Groups, NoticeKind, Notices};
use samekey_core::report::{counted, listed};
use samekey_core::rows::{
    Chain, Meeting, Overlay, Place, Places, RowSet, Rows, Side, Subset, count, field, fields_named, position, ranks,
};
use samekey_core::rules::added::{DURABLE_KEY, IS_CURRENT, KEY, VALID_FROM};
use samekey_core::rules::{Rules, SOURCE};
use samekey_core::state::{Issued, State};
use samekey_core::store::{Changes, Commit, NO_ROWS, Remembered, Store, Taken, after_field};
use samekey_core::values::{Moment, Tokenizer, to_text, zoned};
use samekey_core::{Error, Result};

use super::{Job, clock, state_after};
use crate::batch::{added_type, tokens::tokenizer};

/// What differs between the rules that a table's rows follow and the new ones.
struct Change<'a> {
    old: &'a Rules,
    new: &'a Rules,
    stored: &'a Fields,
    source: Option<&'a str>,
    tokenizer: Option<Tokenizer>,
    /// Whether the user asked for it, so that a stored column may be derived anew.
    is_asked: bool,
}

impl Change<'_> {
    fn tokenizes(&self, name: &str) -> bool {
        self.new.tokenizes(name) && !self.old.tokenizes(name)
    }

    fn derives(&self, name: &str) -> bool {
        self.new.formula(name).is_some_and(|formula| {
            let is_new =
                self.old.formula(name) != Some(formula) && (self.is_asked || position(self.stored, name).is_none());
            is_new || formula.inputs().any(|input| self.remakes(input))
        })
    }

    fn remakes(&self, name: &str) -> bool {
        self.tokenizes(name) || self.derives(name) || (name == SOURCE && self.source.is_some())
    }

    fn has_new_key(&self) -> bool {
        self.old.key != self.new.key || self.new.key.iter().any(|name| self.derives(name))
    }

    /// The new values of a column, for rows that have it under the name `held`.
    fn column(&self, name: &str, held: &str, of: &dyn Rows, part: usize, rows: &RowSet) -> Result<ArrayRef> {
        if let Some(source) = self.source.filter(|_| name == SOURCE) {
            return Ok(Arc::new(StringArray::new_repeated(source, rows.len() as usize)));
        }
        if let Some(formula) = self.new.formula(name).filter(|_| self.derives(name)) {
            let inputs = formula.inputs().map(|input| to_text(&self.column(input, input, of, part, rows)?, Some(0)));
            return Ok(Arc::new(formula.apply(&inputs.collect::<Result<Vec<_>>>()?)));
        }
        let data_type = position(self.stored, name).map_or(&DataType::Utf8, |at| self.stored[at].data_type());
        let values = of.read(part, &[field(held, data_type.clone())], rows)?.swap_remove(0);
        match self.tokenizer.as_ref().filter(|_| self.tokenizes(name)) {
            Some(tokenizer) => Ok(Arc::new(tokenizer.tokens(name, &values)?)),
            None => Ok(values),
        }
    }

    fn remade<'r>(&'r self, of: &'r dyn Rows, fields: &'r [FieldRef]) -> Overlay<'r> {
        let mut overlay = Overlay::new(of);
        for name in fields.iter().map(|field| field.name()).filter(|name| self.remakes(name)) {
            overlay.set(name, move |part, rows| self.column(name, name, of, part, rows));
        }
        overlay
    }

    fn fields(&self) -> Result<Fields> {
        let retyped = |old: &FieldRef| {
            if self.remakes(old.name()) {
                Arc::new(old.as_ref().clone().with_data_type(DataType::Utf8))
            } else {
                old.clone()
            }
        };
        let mut fields = self.stored.iter().map(retyped).collect_vec();
        let made =
            self.source.map(|_| SOURCE).into_iter().chain(self.new.derive.iter().map(|formula| formula.column()));
        fields
            .extend(made.filter(|name| position(self.stored, name).is_none()).map(|name| field(name, DataType::Utf8)));
        let time = match self.new.version_by.first().filter(|_| self.new.keeps_history()) {
            Some(name) => {
                let known = self.stored.iter().map(|field| field.name().as_str()).collect_vec();
                let version = fields_named(self.stored, &[name]).pop();
                version
                    .ok_or_else(|| Error::unknown_column("--version-by", name, "the table", &known))?
                    .data_type()
                    .clone()
            }
            None => zoned(),
        };
        for name in self.new.added().iter().filter(|name| !self.old.adds(name)) {
            if position(self.stored, name).is_some() {
                return Err(Error::usage(
                    "a rule",
                    format!(
                        "adds the column `{name}`, which the table already has; load it into a new table, with --drop or --rename"
                    ),
                ));
            }
            fields.push(field(name, added_type(name, &time)));
        }
        Ok(fields.into())
    }
}

/// A table whose rows, sightings and notices read as they will be written.
struct Restated<'a> {
    of: &'a dyn Store,
    fields: Fields,
    issued: Issued,
    rows: &'a Overlay<'a>,
    /// `None` if they stay as they are.
    remembered: Option<[&'a dyn Rows; 2]>,
}

/// Gives each row the id that it has in the column `held`, or if it has none or is `excluded`, the next after `last`.
fn number<'a>(
    overlay: &mut Overlay<'a>,
    table: &'a dyn Rows,
    (name, held): (&str, &str),
    excluded: &Places,
    last: &mut i64,
) -> Result<()> {
    let ids = [field(held, DataType::Int64)];
    let mut lacking =
        Subset::whole(table)?.filter(&ids, |ids| Ok(arrow::compute::is_null(&ids[0])?.into_parts().0))?.live;
    lacking.iter_mut().enumerate().for_each(|(part, rows)| *rows |= excluded.of_part(part));
    let firsts = lacking.iter().map(|rows| std::mem::replace(last, *last + rows.len() as i64) + 1).collect_vec();
    overlay.set(name, move |part, rows| {
        let mut fresh =
            ranks(&(rows & &lacking[part]), &lacking[part]).into_iter().map(|rank| firsts[part] + i64::from(rank));
        let held = table.read(part, &ids, rows)?;
        let ids = held[0].as_primitive::<Int64Type>().iter().zip(rows);
        Ok(Arc::new(
            ids.map(|(id, row)| if lacking[part].contains(row) { fresh.next() } else { id }).collect::<Int64Array>(),
        ))
    });
    Ok(())
}

/// When the rows of a table with no versions are taken to begin: at its last load, which is before this one.
fn beginning(job: &Job<'_>, store: &dyn Store) -> Moment {
    let (at, timeline) =
        (job.options.at.unwrap_or_else(|| clock::now(job, store)), store.state().map(|state| &state.timeline));
    let earlier = timeline
        .into_iter()
        .flat_map(|timeline| [timeline.stated, timeline.clock])
        .flatten()
        .find(|&time| time < at && time.is_time());
    job.options.at.filter(|_| job.is_own_data).or(earlier).unwrap_or(at.second_before())
}

fn begin_history<'a>(
    job: &Job<'_>,
    store: &'a dyn Store,
    change: &Change<'_>,
    overlay: &mut Overlay<'a>,
    issued: &mut Issued,
) -> Result<()> {
    let table = store.rows();
    // Of the rows that a merge gave one durable key, the first is current.
    let (key, mut later) = (&[field(DURABLE_KEY, DataType::Int64)], Places::default());
    let (new, stored) = (Side { rows: &Subset::whole(table)?.filled(key)?, key }, Side { rows: &NO_ROWS, key });
    for bucket in (Meeting { new, stored, carry: key, always: &[], spool: job.spool }).run()?.buckets {
        let (ids, places) = bucket.new_rows()?;
        later |=
            &Groups::within(&ids)?.iter().flat_map(|(rows, _)| &rows[1..]).map(|&row| places[row as usize]).collect();
    }
    // Facts have taken each row's durable key as its surrogate key, so that is what it stays.
    issued.keys = issued.keys.max(if change.old.durable { issued.durable_keys } else { 0 });
    number(overlay, table, (KEY, DURABLE_KEY), &later, &mut issued.keys)?;
    overlay.set(IS_CURRENT, move |part, rows| {
        let later = later.of_part(part);
        Ok(Arc::new(rows.iter().map(|row| Some(!later.contains(row))).collect::<BooleanArray>()))
    });
    let version = fields_named(change.stored, &change.new.version_by[..change.new.version_by.len().min(1)]);
    if version.is_empty() {
        let start = beginning(job, store);
        overlay
            .set(VALID_FROM, move |_, rows| Moment::write(std::iter::repeat_n(start, rows.len() as usize), &zoned()));
        return Ok(());
    }
    let is_unordered =
        |times: &[ArrayRef]| Ok(Moment::read(&times[0])?.into_iter().map(|time| time == Moment::NONE).collect());
    let unordered = Subset::whole(table)?.filter(&version, is_unordered)?.count();
    if unordered > 0 && !store.state().is_some_and(|state| state.has_placeholders) {
        let problem = format!(
            "history needs a time or number in `{}`, which {} of the table lack",
            version[0].name(),
            counted(unordered, "row")
        );
        return Err(Error::usage("--keep", problem));
    }
    overlay.set(VALID_FROM, move |part, rows| Ok(table.read(part, &version, rows)?.swap_remove(0)));
    Ok(())
}

/// Calls `visit` with the store as this job's rules see it, and with what the user should know of that.
pub(super) fn with_restated<T>(
    job: &Job<'_>,
    store: &dyn Store,
    visit: impl FnOnce(&dyn Store, Vec<String>) -> Result<T>,
) -> Result<T> {
    let renames = job.upload.map(|upload| &upload.renames).filter(|renames| !renames.is_empty());
    let Some(stored) = store
        .fields()
        .filter(|_| job.options.change_rules || renames.is_some() || !store.is_proved() || store.state().is_none())
    else {
        return visit(store, Vec::new());
    };
    let (old, (state, _)) =
        (store.state().map(|state| state.rules.clone()).unwrap_or_default(), state_after(job.options, store)?);
    let (new, table, is_asked) = (&state.rules, store.rows(), job.options.change_rules);
    let source =
        job.options.source.as_deref().map(str::trim).filter(|_| is_asked && position(stored, SOURCE).is_none());
    let change = Change { old: &old, new, stored, source, tokenizer: tokenizer(&state)?, is_asked };
    if let Some(name) = store
        .partition_by()
        .iter()
        .find(|name| new.with_formula_inputs(vec![name.to_string()]).iter().any(|name| change.tokenizes(name)))
    {
        let problem = format!(
            "cannot hide `{name}` now, since the table's log names its partitions; load the table into a new one"
        );
        return Err(Error::usage("--tokenize", problem));
    }
    let fields = change.fields()?;
    let mut rows = change.remade(table, &fields);
    let is_remade = !rows.is_plain();

    if let Some((renames, name)) = renames.zip(new.key.first()) {
        rows.set(name, move |part, rows| {
            let held = to_text(&table.read(part, &[field(name, DataType::Utf8)], rows)?[0], None)?;
            let new = |row: u32| renames.get(&Place { part: part as u32, row }).map(String::as_str);
            Ok(Arc::new(rows.iter().zip(&held).map(|(row, held)| new(row).or(held)).collect::<StringArray>()))
        });
    }

    let (mut issued, gains_history) = (store.issued(), new.keeps_history() && !old.keeps_history());
    for (name, last) in [(KEY, &mut issued.keys), (DURABLE_KEY, &mut issued.durable_keys)]
        .into_iter()
        .filter(|(name, _)| new.adds(name))
    {
        let (highest, has_gaps) = store.highest(name)?;
        *last = highest.max(*last);
        if *last > i64::MAX / 2 {
            let reason = format!(
                "has a {name} of {last}, which leaves too few to give out; correct that row with the tool that wrote it"
            );
            return Err(Error::UnsupportedTable { table: job.options.into.display().to_string(), reason });
        }
        // Where a key has many rows, there is no telling which thing another tool's row is of.
        if has_gaps && name == DURABLE_KEY && !old.keeps_history() && !new.keeps_versions() {
            number(&mut rows, table, (name, name), &Places::default(), last)?;
        }
    }
    if gains_history {
        begin_history(job, store, &change, &mut rows, &mut issued)?;
    }
    if rows.is_plain()
        && fields == *stored
        && issued == store.issued()
        && (store.state().is_none() || old.difference(new).is_none())
    {
        return visit(store, Vec::new());
    }

    let (key, version) = (fields_named(&fields, &new.full_key()), fields_named(stored, &old.version_by));
    let mut sightings = change.remade(store.sightings(), &fields);
    for (at, mark) in sighting_marks().iter().enumerate().take(if gains_history && !version.is_empty() { 2 } else { 0 })
    {
        let held = [version[0].clone(), after_field()];
        sightings.set(mark.name(), move |part, rows| {
            let held = store.sightings().read(part, &held, rows)?;
            Ok(delete_marks(&held[0], &held[1])?[at].clone())
        });
    }
    let mut kept = Subset::whole(&sightings)?.filled(if change.has_new_key() { &key } else { &[] })?;
    kept.live.iter_mut().filter(|_| old.version_by != new.version_by).for_each(RowSet::clear);
    let others = Notices::fields(&key)[key.len()..2 * key.len()].to_vec();
    let mut notices = change.remade(store.notices(), &key);
    for (at, (part, other)) in key.iter().zip(&others).enumerate() {
        let (change, held) = (&change, others[at.saturating_sub(source.iter().len())].name());
        notices.set(other.name(), move |number, rows| change.column(part.name(), held, store.notices(), number, rows));
    }
    let keeps_notices = !(change.has_new_key() || (gains_history && has_other_times(store, &fields)?));
    let notices: &dyn Rows = if keeps_notices { &notices } else { &NO_ROWS };

    let forgotten = count(store.sightings())? - kept.count() + (count(store.notices())? - count(notices)?).div_ceil(2);
    let tokenized = stored.iter().map(|field| field.name()).filter(|name| change.tokenizes(name)).collect_vec();
    let notes = [
        source.map(|source| {
            format!("the {} that the table held are now of the source {source}", counted(store.row_count(), "row"))
        }),
        (!tokenized.is_empty())
            .then(|| format!("older files still hold {}; `samekey vacuum --retain 0` erases them", listed(&tokenized))),
        (forgotten > 0).then(|| {
            format!(
                "the new rules cannot place {}, so it is forgotten",
                counted(forgotten, "remembered delete, sighting or notice")
            )
        }),
    ];
    let is_remembered_anew = is_remade || gains_history || forgotten > 0 || change.has_new_key();
    let restated = Restated {
        of: store,
        fields: fields.clone(),
        issued,
        rows: &rows,
        remembered: is_remembered_anew.then_some([&kept, notices]),
    };
    visit(&restated, notes.into_iter().flatten().collect())
}

/// Whether any notice's time does not fit the history's.
fn has_other_times(store: &dyn Store, fields: &[FieldRef]) -> Result<bool> {
    let Some(from) = fields_named(fields, &[VALID_FROM]).pop() else { return Ok(false) };
    let misfits = |notices: &[ArrayRef]| {
        let moves = notices[0].as_primitive::<Int8Type>().values().iter().map(|&kind| kind < NoticeKind::Same as i8);
        Ok(moves
            .zip(Moment::restore(&notices[1]))
            .map(|(moves, time)| moves && time.in_type(from.data_type()) != Some(time))
            .collect())
    };
    Ok(Subset::whole(store.notices())?.filter(&Notices::fields(&[])[..2], misfits)?.count() > 0)
}

impl Restated<'_> {
    fn with_changes<T>(&self, changes: &Changes<'_>, call: impl FnOnce(&Changes<'_>) -> T) -> T {
        let restated = (!self.rows.is_plain()).then_some(self.rows as &dyn Rows);
        let Some([sightings, notices]) = self.remembered else { return call(&Changes { restated, ..*changes }) };
        call(&Changes {
            restated,
            sightings: Remembered { rows: &Chain::new(&[sightings, changes.sightings.rows]), ..changes.sightings },
            notices: Remembered { rows: &Chain::new(&[notices, changes.notices.rows]), ..changes.notices },
            forgets: true,
            ..*changes
        })
    }
}

impl Store for Restated<'_> {
    fn fields(&self) -> Option<&Fields> {
        Some(&self.fields)
    }

    fn partition_by(&self) -> &[String] {
        self.of.partition_by()
    }

    fn state(&self) -> Option<&State> {
        self.of.state()
    }

    fn issued(&self) -> Issued {
        self.issued
    }

    fn is_proved(&self) -> bool {
        false
    }

    fn is_restated(&self) -> bool {
        true
    }

    fn declared_key(&self) -> Vec<String> {
        self.of.declared_key()
    }

    fn keeps_its_types(&self) -> bool {
        self.of.keeps_its_types()
    }

    fn accepts(&self, data_type: &DataType) -> bool {
        self.of.accepts(data_type)
    }

    fn has_deletion_vectors(&self) -> bool {
        self.of.has_deletion_vectors()
    }

    fn rows(&self) -> &dyn Rows {
        self.rows
    }

    fn row_count(&self) -> u64 {
        self.of.row_count()
    }

    fn sightings(&self) -> &dyn Rows {
        self.remembered.map_or(self.of.sightings(), |[sightings, _]| sightings)
    }

    fn notices(&self) -> &dyn Rows {
        self.remembered.map_or(self.of.notices(), |[_, notices]| notices)
    }

    fn taken(&self, digest: &str) -> Result<Vec<Taken>> {
        self.of.taken(digest)
    }

    fn check(&self, changes: &Changes<'_>) -> Result<()> {
        self.with_changes(changes, |changes| self.of.check(changes))
    }

    fn commit(&self, changes: &Changes<'_>) -> Result<Commit> {
        self.with_changes(changes, |changes| self.of.commit(changes))
    }
}
