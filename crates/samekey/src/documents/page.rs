//! One page, which needs nothing else: the diagram, then each table's answers and evidence.

use itertools::Itertools;
use samekey_core::discover::{Discovery, TableKeys};
use samekey_core::report::{counted, thousands};

use super::diagram::diagram;
use super::escaped;

const CANDIDATES_SHOWN: usize = 50;

pub(crate) fn page(found: &Discovery) -> String {
    let references = found.references.iter().map(|reference| {
        let advice =
            reference.join_on.iter().map(|columns| format!("; join on {} instead", columns.join(", "))).join("");
        let (child, parent) = (
            format!("{}({})", reference.from, reference.columns.join(", ")),
            format!("{}({})", reference.to, reference.to_columns.join(", ")),
        );
        [child, parent, thousands(reference.orphans), format!("{}{advice}", reference.reason)]
    });
    format!(
        "{}<p>{} and {}. Keys are underlined. An arrow leads from a child to its parent, and is dashed if there are orphans.</p>\n\
         {}<figure>{}</figure>\n{}{}</html>\n",
        head("Keys and references"),
        counted(found.tables.len() as u64, "table"),
        counted(found.references.len() as u64, "reference"),
        notes(&found.notes),
        diagram(found),
        grid("References", ["Child", "Parent", "Orphans", "Evidence"], references),
        found.tables.iter().enumerate().map(|(at, table)| section(at, table)).join(""),
    )
}

pub(super) fn head(title: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}</title>\n<style>\n{}</style>\n<h1>{title}</h1>\n",
        include_str!("page.css"),
    )
}

pub(super) fn notes(notes: &[String]) -> String {
    notes.iter().map(|note| format!("<p class=\"note\">{}</p>\n", escaped(note))).collect()
}

/// A table of plain text, or nothing if it has no rows.
pub(super) fn grid<const N: usize>(
    caption: &str,
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows = rows
        .map(|cells| format!("<tr>{}</tr>\n", cells.iter().map(|cell| format!("<td>{}</td>", escaped(cell))).join("")))
        .join("");
    let header = header.iter().map(|name| format!("<th>{name}</th>")).join("");
    if rows.is_empty() {
        rows
    } else {
        format!("<table><caption>{caption}</caption>\n<tr>{header}</tr>\n{rows}</table>\n")
    }
}

fn section(at: usize, table: &TableKeys) -> String {
    let answers = &table.answers;
    let questions = [
        ("What makes a row unique?", &answers.unique),
        ("Can it change?", &answers.changes),
        ("Is it unique across sources?", &answers.across_sources),
        ("Is it personal?", &answers.personal),
    ];
    let candidates = table.candidates.iter().take(CANDIDATES_SHOWN).map(|key| {
        [key.columns.join(", "), key.changed.map_or("not measured".to_owned(), thousands), key.reason.clone()]
    });
    let near_keys =
        table.near_keys.iter().map(|key| [key.columns.join(", "), thousands(key.surplus), key.examples.join("\n")]);
    let more = table
        .candidates
        .len()
        .checked_sub(CANDIDATES_SHOWN + 1)
        .map(|more| format!("--json lists {} more", thousands(more as u64 + 1)));
    format!(
        "<section id=\"table-{at}\"><h2>{} <small>{}</small></h2>\n<dl>{}</dl>\n{}{}{}</section>\n",
        escaped(&table.name),
        counted(table.rows, "row"),
        questions
            .iter()
            .map(|(question, answer)| format!("<dt>{question}</dt><dd>{}</dd>", escaped(answer)))
            .join("\n"),
        grid("Unique columns, the best first", ["Columns", "Records changed", "Evidence"], candidates),
        grid("Nearly unique", ["Columns", "Rows too many", "Examples"], near_keys),
        notes(&table.notes.iter().cloned().chain(more).collect_vec()),
    )
}
