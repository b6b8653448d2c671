//! A contract that loads the discovered tables as they are, and says why each rule is there.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use samekey_core::discover::{Discovery, FoundReference, TableKeys};
use samekey_core::report::{counted, listed};

use super::{comment, plain_name, sealed, yaml, yaml_list};
use crate::Discover;
use crate::stores::{resolved, with_file};

/// `paths` are where the tables came from, and `path` is where the contract goes.
pub(crate) fn contract(found: &Discovery, paths: &[PathBuf], options: &Discover, path: &Path) -> String {
    let folder = resolved(path).parent().map(Path::to_owned).unwrap_or_default();
    let mut lines =
        vec![comment(0, "Load it with `samekey run`; paths are relative to this file."), "tables:".to_owned()];
    for (table, from) in found.tables.iter().zip(paths) {
        let from = if from == "-" {
            from.clone()
        } else {
            with_file(&resolved(from), |file| pathdiff::diff_paths(file, &folder).unwrap_or_default())
        };
        let entry = entry(found, table, &from, options);
        lines.extend([String::new(), comment(2, &format!("{}. {}", counted(table.rows, "row"), table.answers.unique))]);
        if is_loadable(table) {
            lines.extend(entry);
        } else {
            lines.push(comment(2, "Give it a key, and take the # off these lines."));
            lines.extend(entry.iter().map(|line| comment(2, &line[2..])));
        }
    }
    sealed(&(lines.join("\n") + "\n"))
}

/// A rule cannot name a column that holds the marks of its own syntax.
fn can_be_named(columns: &[String]) -> bool {
    columns.iter().all(|name| !name.contains([',', '=']) && !name.contains("${"))
}

fn is_loadable(table: &TableKeys) -> bool {
    table.key.as_deref().is_some_and(can_be_named)
}

fn entry(found: &Discovery, table: &TableKeys, from: &Path, options: &Discover) -> Vec<String> {
    let field = |name: &str, value: String| format!("    {name}: {value}");
    let folder = plain_name(found, &table.name);
    let mut lines = vec![
        format!("  {}:", yaml(&table.name)),
        field("from", yaml(&from.display().to_string())),
        field("into", yaml(&format!("lake/{folder}"))),
        field("key", yaml_list(table.key.as_deref().unwrap_or_default())),
    ];
    lines.extend(table.version_by.iter().map(|column| field("version-by", format!("[{}]", yaml(column)))));
    lines.extend(options.encoding.iter().map(|name| field("encoding", yaml(name))));
    lines.extend(options.notation.date_order.map(|order| field("date-order", order.to_string())));
    lines.extend(options.notation.decimal.map(|mark| field("decimal", mark.to_string())));
    if table.repeats.copies > 0 && !table.row_numbers.is_empty() {
        lines.extend([
            comment(4, "A row number would make the resent rows differ."),
            field("drop", yaml_list(&table.row_numbers)),
        ]);
    }
    let mut allow = Vec::new();
    if table.repeats.collisions > 0 {
        lines.extend([
            comment(4, "The rows that collide are set aside."),
            field("rejects", yaml(&format!("rejects/{folder}.csv"))),
        ]);
        allow.extend(
            (table.repeats.collisions > 50 && table.repeats.collisions * 20 > table.rows)
                .then(|| "mass-reject".to_owned()),
        );
    }
    if !table.needs_source.is_empty() {
        let advice = format!(
            "Equal keys hold different things in {}. To share one table, give each a `source`.",
            listed(&table.needs_source)
        );
        lines.push(comment(4, &advice));
    }

    let parent_of = |reference: &FoundReference| {
        found.tables.iter().find(|parent| parent.name == reference.to && is_loadable(parent))
    };
    let can_be_kept = |reference: &&FoundReference| {
        parent_of(reference).is_some()
            && can_be_named(&reference.columns)
            && can_be_named(&reference.to_columns)
            && !reference.to_columns.concat().contains('(')
    };
    let references =
        found.references.iter().filter(|reference| reference.from == table.name).filter(can_be_kept).collect_vec();
    lines.extend((!references.is_empty()).then(|| "    references:".to_owned()));
    for reference in &references {
        let rule =
            yaml(&format!("{}={}({})", reference.columns.join(","), reference.to, reference.to_columns.join(",")));
        let orphans = (reference.orphans > 0).then(|| counted(reference.orphans, "orphan"));
        let remarks = orphans
            .into_iter()
            .chain(reference.join_on.iter().map(|columns| format!("join on {} instead", listed(columns))))
            .join("; ");
        lines.push(format!("      - {rule}{}", if remarks.is_empty() { remarks } else { comment(2, &remarks) }));
    }
    // A parent's row that is set aside, or is an old version, may leave orphans too.
    let may_lack = |reference: &&FoundReference| {
        parent_of(reference).is_some_and(|parent| {
            parent.repeats.collisions > 0
                || (parent.repeats.versions > 0 && parent.key.as_ref() != Some(&reference.to_columns))
        })
    };
    allow.extend(
        references.iter().any(|reference| reference.orphans > 0 || may_lack(reference)).then(|| "orphan".to_owned()),
    );
    let null = options
        .null
        .iter()
        .cloned()
        .chain(references.iter().any(|reference| reference.na_is_null).then(|| "NA".to_owned()))
        .collect_vec();
    lines.extend((!null.is_empty()).then(|| field("\"null\"", yaml_list(&null))));
    lines.extend((!allow.is_empty()).then(|| field("allow", yaml_list(&allow))));
    lines
}
