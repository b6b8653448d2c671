//! The fourth stage: `--unique` and `--references` on the planned rows, and the key of a table that others wrote to.

use arrow::datatypes::{DataType, FieldRef};
use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::key::hash_keys;
use samekey_core::plan::Groups;
use samekey_core::report::{Code, counted, listed};
use samekey_core::rows::{Bucket, Chain, Meeting, Place, Places, Rows, Side, Spooled, Subset, field};
use samekey_core::rules::Reference;
use samekey_core::rules::added::DURABLE_KEY;
use samekey_core::store::NO_ROWS;
use samekey_core::{Error, Result, names};

use super::after::After;
use super::periods::{self, current};
use super::{Outcome, Run};
use crate::batch::{Dataset, Manner, with_dataset};
use crate::explain::{Breach, Fix};
use crate::stores::{from_here, parent_path};
use crate::verbs::Verb;

impl Run<'_> {
    /// Whether the stored rows themselves may break a rule: another tool wrote them, or a new type may join two.
    pub(super) fn must_prove(&self) -> bool {
        let labels = [self.rules().labels(), self.rules().identity()].concat();
        let mut pairs = self.store.fields().into_iter().flatten().zip(&self.batch.fields);
        let is_label = |name: &str| labels.iter().any(|label| names::same(label, name));
        !self.store.is_proved() || pairs.any(|(old, new)| old.data_type() != new.data_type() && is_label(new.name()))
    }

    fn named(&self, flag: &'static str, names: &[String]) -> Result<Vec<FieldRef>> {
        Ok(self.batch.fields_at(&self.batch.positions(flag, names)?))
    }
}

/// How some rows' keys are shared.
#[derive(Default)]
pub(super) struct Matches {
    /// Those whose key no stored row has.
    unmatched: Places,
    /// Those whose key any other row has.
    pub repeated: Places,
    /// How many more rows there are than keys.
    pub surplus: u64,
    /// Pairs of rows whose keys differ only as damaged keys do.
    pub lookalikes: Vec<(Place, Place)>,
}

pub(super) fn matches(run: &Run<'_>, new: Side<'_>, stored: Side<'_>) -> Result<Matches> {
    let met = Meeting { new, stored, carry: new.key, always: &[], spool: run.job.spool }.run()?;
    let of_bucket = |bucket: &Bucket<'_>| {
        let (key, places) = bucket.new_rows()?;
        let groups = Groups::new(&key, &bucket.candidates().read(stored.key)?)?;
        let rows_where = |test: fn(usize, usize) -> bool| {
            let picked = groups.iter().filter(|(new, stored)| test(new.len(), stored.len()));
            picked.flat_map(|(new, _)| new.iter().map(|&row| places[row as usize])).collect()
        };
        let surplus = groups.iter().map(|(new, stored)| (new.len() - usize::from(stored.is_empty())) as u64).sum();
        // Such keys share a hash, and so a bucket.
        let firsts =
            groups.iter().map(|(rows, _)| rows[0] as usize).filter(|_| run.job.verb == Verb::Check).collect_vec();
        let hashes = if firsts.is_empty() { Vec::new() } else { hash_keys(&key)? };
        let by_hash = firsts.into_iter().into_group_map_by(|&row| hashes[row]).into_values();
        let lookalikes = by_hash
            .flat_map(|rows| rows[1..].iter().map(|&row| (places[rows[0]], places[row])).collect_vec())
            .collect();
        Ok(Matches {
            lookalikes,
            unmatched: rows_where(|_, stored| stored == 0),
            repeated: rows_where(|new, stored| new + stored > 1),
            surplus,
        })
    };
    let mut total = Matches { unmatched: met.alone.into(), ..Matches::default() };
    for found in met.buckets.par_iter().map(of_bucket).collect::<Result<Vec<_>>>()? {
        total.unmatched |= &found.unmatched;
        total.repeated |= &found.repeated;
        total.surplus += found.surplus;
        total.lookalikes.extend(found.lookalikes);
    }
    Ok(total)
}

/// Two columns in one type. Labels of two types are the same if they are spelled the same.
pub(super) fn comparable(ours: FieldRef, theirs: &FieldRef) -> (FieldRef, FieldRef) {
    let as_text = |named: &FieldRef| field(named.name(), DataType::Utf8);
    if ours.data_type() == theirs.data_type() { (ours, theirs.clone()) } else { (as_text(&ours), as_text(theirs)) }
}

fn names_of(fields: &[FieldRef]) -> String {
    listed(fields.iter().map(|field| field.name()))
}

pub(super) fn check_new_rows(run: &Run<'_>, outcome: &Outcome) -> Result<Vec<Breach>> {
    let rules = run.rules();
    let writes = !outcome.inserts.is_empty() || outcome.merged.parts() + outcome.patched.parts() > 0;
    if (rules.unique.is_empty() && rules.references.is_empty()) || !(writes || run.changes_rules()) {
        return Ok(Vec::new());
    }
    let mut after = After::new(run, outcome)?;
    after.kept = after.kept.without(&super::snapshot::absent(run, outcome)?);
    let kept = current(run, Subset::whole(if rules.unique.is_empty() { &NO_ROWS } else { &after.kept as &dyn Rows })?)?;
    let written = after.written();
    let mut breaches = Vec::new();
    for unique in &rules.unique {
        let key = &run.named("--unique", &unique.0)?;
        let found = matches(
            run,
            Side { rows: &current(run, Subset::whole(&written)?)?.filled(key)?, key },
            Side { rows: &kept, key },
        )?;
        if found.surplus > 0 {
            let cause =
                format!("{} must be unique, and {} would repeat a value", names_of(key), counted(found.surplus, "row"));
            let reason = format!("another row has the same {}", names_of(key));
            let breach = Breach {
                rows: found.surplus,
                ..Breach::of_rows(Code::RepeatedKey, Places::default(), cause, reason, Fix::Rejects)
            };
            breaches.push(after.breach(&written, &found.repeated, key, breach)?);
        }
    }
    for reference in &rules.references {
        let path = parent_path(&run.job.options.into, &reference.parent);
        if run.job.unchecked.contains(&path) {
            continue;
        }
        let name = from_here(&path);
        let orphans = |parent: Dataset<'_>| orphans(&after, reference, parent, &name.display().to_string());
        breaches.extend(match reference.parent.as_str() {
            "." => orphans(Dataset {
                rows: &after.all(),
                fields: &run.batch.fields,
                state: Some(&run.state),
                batch: None,
            })?,
            _ => with_dataset(
                &name,
                &reference.parent_columns.clone().unwrap_or_default().0,
                Manner { notation: run.job.options.notation, ..Manner::default() },
                run.job.spool,
                orphans,
            )?,
        });
    }
    Ok(breaches)
}

fn orphans(after: &After<'_>, reference: &Reference, parent: Dataset<'_>, parent_name: &str) -> Result<Option<Breach>> {
    let (run, parent_rules) = (after.run, parent.state.map(|state| state.rules.clone()).unwrap_or_default());
    let (mut ours, mut theirs) = (
        reference.columns.0.clone(),
        reference.parent_columns.clone().map_or(parent_rules.key.clone(), |names| names.0),
    );
    if parent_rules.has_sources() && (run.rules().has_sources() || ours.len() > theirs.len()) {
        (ours, theirs) = (run.rules().sourced(&ours), parent_rules.sourced(&theirs));
    }
    if ours.len() != theirs.len() {
        let problem = format!(
            "needs the matching columns of {parent_name} in brackets, as in '{}={parent_name}(id)'",
            reference.columns
        );
        return Err(Error::usage("--references", problem));
    }
    let known = parent.fields.iter().map(|field| field.name().as_str()).collect_vec();
    let pair = |(ours, name): (FieldRef, &String)| {
        let theirs = parent.fields.iter().find(|field| names::same(field.name(), name));
        let theirs = theirs.ok_or_else(|| Error::unknown_column("--references", name, parent_name, &known))?;
        Ok(comparable(ours, theirs))
    };
    let (ours, theirs): (Vec<_>, Vec<_>) =
        run.named("--references", &ours)?.into_iter().zip(&theirs).map(pair).collect::<Result<_>>()?;
    let is_new_rule =
        run.changes_rules() && run.store.state().is_some_and(|old| !old.rules.references.contains(reference));
    let written = if is_new_rule { after.all() } else { after.written() };
    let children = current(run, Subset::whole(&written)?)?.filled(&ours)?;
    let orphans =
        matches(run, Side { rows: &children, key: &ours }, Side { rows: parent.rows, key: &theirs })?.unmatched;
    if orphans.is_empty() {
        return Ok(None);
    }
    let reason = format!("{} matches no {} in {parent_name}", names_of(&ours), names_of(&theirs));
    let cause = format!("in {}, {reason}", counted(orphans.len(), "row"));
    let breach =
        Breach { rows: orphans.len(), ..Breach::of_rows(Code::Orphan, Places::default(), cause, reason, Fix::Rejects) };
    after.breach(&written, &orphans, &ours, breach).map(Some)
}

/// Proves the keys on every row that the load would leave, if the stored rows are in doubt.
pub(super) fn prove_table(run: &Run<'_>, outcome: &Outcome) -> Result<Vec<Breach>> {
    if !run.must_prove() {
        return Ok(Vec::new());
    }
    let after = After::new(run, outcome)?;
    let (all, table, nothing) = (after.all(), run.job.options.into.display(), Spooled::default());
    let mut breaches = Vec::new();
    let mut add = |code, rows: u64, places: &Places, fields: &[FieldRef], cause: String| {
        let breach = after.breach(&all, places, fields, Breach::of_load(code, rows, cause, Fix::Repair))?;
        breaches.push(Breach { places: Places::default(), ..breach });
        Ok::<_, Error>(())
    };
    let key = run.key_fields();
    if !run.allows(Code::NullKey) {
        let blank = Subset::whole(&all)?.without(&Subset::whole(&all)?.filled(&key)?.live.into());
        if blank.count() > 0 {
            let cause = format!(
                "{table} holds {} whose key {} is null or blank",
                counted(blank.count(), "row"),
                names_of(&key)
            );
            add(Code::NullKey, blank.count(), &blank.live.into(), &key, cause)?;
        }
    }
    let uniques = run.rules().unique.iter().map(|unique| (unique.0.clone(), true));
    let rules = run.rules();
    let is_merged =
        run.store.notices().parts() > 0 || run.job.verb == crate::verbs::Verb::Rekey || rules.keeps_versions();
    let ids = (rules.durable && !is_merged).then(|| vec![DURABLE_KEY.to_owned()]);
    let identities = [rules.identity()].into_iter().chain(ids).filter(|_| !rules.keeps_history());
    for (names, nulls_differ) in identities.map(|names| (names, false)).chain(uniques) {
        let key = &run.named("--key", &names)?;
        let rows = Subset::whole(if nulls_differ { &after.kept as &dyn Rows } else { &all })?;
        let rows = if nulls_differ { Subset::at(&all, &shifted(current(run, rows)?.filled(key)?, &all)) } else { rows };
        let found = matches(run, Side { rows: &rows, key }, Side { rows: &nothing, key })?;
        if found.surplus > 0 {
            let by = if run.store.state().is_some() && !run.store.is_proved() && !run.changes_rules() {
                "another tool has written to it, and "
            } else {
                ""
            };
            let cause = format!(
                "{} does not identify a row of {table}: {by}it holds {} too many",
                names_of(key),
                counted(found.surplus, "row")
            );
            add(Code::RepeatedKey, found.surplus, &found.repeated, key, cause)?;
        }
    }
    if rules.keeps_history() {
        breaches.extend(periods::prove(run, &all, &table.to_string())?);
    }
    Ok(breaches)
}

/// The places in `all` of some of the kept rows, which are its last parts.
fn shifted(kept: Subset<'_>, all: &Chain<'_>) -> Places {
    [vec![Default::default(); all.parts() - kept.parts()], kept.live].concat().into()
}
