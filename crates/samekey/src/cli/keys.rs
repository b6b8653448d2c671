//! A discovery as a short report.

use itertools::Itertools;
use samekey::{Discovery, TableKeys};
use samekey_core::report::counted;
use samekey_core::values::personal;

const OTHERS_SHOWN: usize = 2;

/// Names come from the data, where a missing header would make them values.
fn spelled(columns: &[String]) -> String {
    columns.iter().map(|name| personal::shown("", name)).join(", ")
}

pub fn in_words(found: &Discovery, lists_all: bool) -> String {
    found.tables.iter().map(|table| table_in_words(found, table, lists_all)).join("\n\n")
}

fn table_in_words(found: &Discovery, table: &TableKeys, lists_all: bool) -> String {
    let key = table.key.as_deref().map_or("no key".to_owned(), |key| format!("key {}", spelled(key)));
    let answers = &table.answers;
    let mut lines = vec![
        ("unique", answers.unique.clone()),
        ("changes", answers.changes.clone()),
        ("sources", answers.across_sources.clone()),
        ("personal", answers.personal.clone()),
    ];
    if lists_all {
        lines.push(("all", counted(table.candidates.len() as u64, "minimal unique combination")));
        lines.extend(table.candidates.iter().map(|other| ("", spelled(&other.columns))));
    } else {
        let others = table.candidates.iter().filter(|other| Some(&other.columns) != table.key.as_ref());
        lines.extend(
            others.take(OTHERS_SHOWN).map(|other| ("also", format!("{}: {}", spelled(&other.columns), other.reason))),
        );
    }
    for near in table
        .near_keys
        .iter()
        .find(|near| Some(&near.columns) == table.key.as_ref())
        .into_iter()
        .chain(&table.near_keys)
        .take(1)
    {
        lines.push(("nearly", format!("{}: {} too many", spelled(&near.columns), counted(near.surplus, "row"))));
        lines.extend(near.examples.iter().map(|example| ("", example.clone())));
    }
    for reference in found.references.iter().filter(|reference| reference.from == table.name) {
        let orphans = (reference.orphans > 0).then(|| format!(", with {}", counted(reference.orphans, "orphan")));
        let advice = reference.join_on.as_deref().map(|columns| format!("; join on {} instead", spelled(columns)));
        let remarks = orphans.into_iter().chain(advice).join("");
        lines.push((
            "joins",
            format!("{} to {}({}){remarks}", spelled(&reference.columns), reference.to, spelled(&reference.to_columns)),
        ));
    }
    lines.extend(table.notes.iter().map(|note| ("note", note.clone())));
    let lines = lines.iter().map(|(label, text)| format!("\n  {label:<9} {text}")).join("");
    format!("{}: {key} ({}){lines}", table.name, counted(table.rows, "row"))
}
