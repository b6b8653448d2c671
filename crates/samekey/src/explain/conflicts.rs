//! Words for collisions and ties.

use arrow::array::AsArray;
use itertools::Itertools;
use samekey_core::Result;
use samekey_core::key::encode_values;
use samekey_core::plan::{Conflict, marks};
use samekey_core::report::{Code, counted, listed, printable, thousands};
use samekey_core::rows::{Candidates, Place, Rows};

use super::{Breach, Fix, spelled};
use crate::stages::{Conflicts, Run};

const LINES_SHOWN: usize = 5;
const COLUMNS_SHOWN: usize = 3;

pub(crate) fn conflicts(run: &Run<'_>, stored: &dyn Rows, conflicts: &Conflicts) -> Result<Option<Breach>> {
    if conflicts.keys == 0 {
        return Ok(None);
    }
    let names = |columns: &[usize]| columns.iter().map(|&at| run.batch.fields[at].name()).join(", ");
    let (key, lost) = (names(&run.key), thousands(conflicts.lost));
    let (rows, keys) = (counted(conflicts.rows.len(), "row"), counted(conflicts.keys, "key"));
    let (code, cause, reason) = if run.version.is_empty() && conflicts.with_table == conflicts.keys {
        let at = run.batch.at.map(|at| at.to_string()).unwrap_or_default();
        let cause = format!(
            "the table already has other values for {keys} at {at}, so {lost} would be lost; a later state needs a later --at"
        );
        (Code::Tie, cause, "the table has other values for this key and time")
    } else if run.version.is_empty() {
        let key = if run.key.len() > 1 { format!("({key})") } else { key };
        let cause = format!("{key} does not identify a row: {rows} share {keys} and differ, so {lost} would be lost");
        (Code::Collision, cause, "another row has this key and other values")
    } else {
        let cause = format!(
            "{} cannot order the records of {keys}: they have one version and differ, so {lost} would be lost",
            names(&run.version)
        );
        (Code::Tie, cause, "another record has this key and version, and other values")
    };
    let fix = if conflicts.with_table == 0 { Fix::Key } else { Fix::Rejects };
    let mut examples: Vec<_> =
        conflicts.examples.iter().map(|conflict| example(run, stored, conflict)).try_collect()?;
    let is_across_files =
        |conflict: &Conflict| conflict.rows.iter().map(|&place| run.batch.locate(place).0.input).all_unique();
    if code == Code::Collision && conflicts.examples.iter().all(is_across_files) {
        examples.push("with --each-file, each file is its own load, and a later one wins".to_owned());
    }
    Ok(Some(Breach {
        rows: conflicts.lost,
        examples,
        ..Breach::of_rows(code, conflicts.rows.clone(), cause, reason.to_owned(), fix)
    }))
}

fn example(run: &Run<'_>, stored: &dyn Rows, conflict: &Conflict) -> Result<String> {
    let batch = &run.batch;
    let places = conflict.rows.iter().copied().sorted().collect_vec();
    let key = spelled(batch, &batch.fields_at(&[run.key.as_slice(), &run.version].concat()), places[0])?;
    let new = Candidates::new(batch, places.iter().copied().take(1000).collect());
    let mut columns = new.read(&batch.fields)?;
    let is_delete = new.read(&[marks::delete()])?[0].as_boolean().true_count() > 0;
    let is_deleted = conflict.stored.is_some_and(|held| held.part as usize >= run.store.rows().parts())
        && !run.rules().keeps_history();
    if let Some(held) = conflict.stored {
        columns = samekey_core::rows::join_runs(
            &batch.fields,
            &[columns, Candidates::new(stored, vec![held]).read(&batch.fields)?],
        )?;
    }
    let mut differing = Vec::new();
    for (field, column) in batch.fields.iter().zip(&columns).filter(|(field, _)| !run.rules().adds(field.name())) {
        differing.extend(
            (!encode_values(std::slice::from_ref(column))?.iter().all_equal()).then(|| printable(field.name())),
        );
    }
    let more = differing.len().saturating_sub(COLUMNS_SHOWN);
    let differing = listed(differing.into_iter().take(COLUMNS_SHOWN).chain((more > 0).then(|| format!("{more} more"))));
    let how = match () {
        () if is_delete || is_deleted => "as both a record and a delete".to_owned(),
        () if differing.is_empty() => "with different fields".to_owned(),
        () => format!("with different {differing}"),
    };
    Ok(format!(
        "{key} is on {}{}, {how}",
        lines(run, &places),
        if conflict.stored.is_some() { " and in the table" } else { "" }
    ))
}

/// `a.csv lines 2 to 6`, `a.csv lines 2 and 9`, or `a.csv line 2 and b.csv line 7`.
fn lines(run: &Run<'_>, places: &[Place]) -> String {
    let origin = |place: &Place| run.batch.origin(*place);
    let ((file, unit, first), (last_file, _, last)) = (origin(&places[0]), origin(&places[places.len() - 1]));
    let more = places.len().saturating_sub(LINES_SHOWN);
    let (shown, more) =
        (places.iter().take(LINES_SHOWN), (more > 0).then(|| format!("{} more", thousands(more as u64))));
    match places.len() as u64 {
        _ if run.batch.locate(places[0]).0.chunk.sheet().is_some() => {
            listed(shown.map(|&place| run.batch.cell(place, run.key[run.key.len() - 1])).chain(more))
        }
        count if count == 1 || file != last_file => {
            listed(shown.map(|&place| run.batch.whereabouts(place)).chain(more))
        }
        count if count > 2 && first + count - 1 == last => format!("{file} {unit}s {first} to {last}"),
        _ => format!("{file} {unit}s {}", listed(shown.map(|place| origin(place).2.to_string()).chain(more))),
    }
}
