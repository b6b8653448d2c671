//! The discovered keys and references as the data tests of dbt models.

use itertools::Itertools;
use samekey_core::discover::{Discovery, TableKeys};

use super::{comment, yaml, yaml_list};

/// dbt pastes these names into templates and SQL, so only plain ones are written.
fn is_plain(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}

fn model_name(table: &str) -> String {
    table.replace(|letter: char| !letter.is_alphanumeric(), "_")
}

pub(crate) fn dbt_tests(found: &Discovery) -> String {
    let head = [
        comment(0, "Written by `samekey discover`. A key of several columns needs the dbt_utils package."),
        "version: 2\n\nmodels:".to_owned(),
    ];
    head.into_iter().chain(found.tables.iter().flat_map(|table| model(found, table))).join("\n") + "\n"
}

fn model(found: &Discovery, table: &TableKeys) -> Vec<String> {
    let mut lines = vec![format!("  - name: {}", yaml(&model_name(&table.name)))];
    let key = table.key.clone().unwrap_or_default();
    let references =
        found.references.iter().filter(|reference| reference.from == table.name && reference.columns.len() == 1);
    let references = references
        .filter(|reference| is_plain(&reference.columns[0]) && is_plain(&reference.to_columns[0]))
        .collect_vec();
    let key = if key.iter().all(|name| is_plain(name)) {
        key
    } else {
        lines.push(comment(4, "Its key has a column whose name needs quoting, so its tests are left to you."));
        Vec::new()
    };
    if key.len() > 1 {
        lines
            .push("    data_tests:\n      - dbt_utils.unique_combination_of_columns:\n          arguments:".to_owned());
        lines.push(format!("            combination_of_columns: {}", yaml_list(&key)));
    }
    let columns = key.iter().chain(references.iter().map(|reference| &reference.columns[0])).unique().collect_vec();
    lines.extend((!columns.is_empty()).then(|| "    columns:".to_owned()));
    for column in columns {
        lines.push(format!("      - name: {}\n        data_tests:", yaml(column)));
        lines.extend(key.contains(column).then(|| "          - not_null".to_owned()));
        lines.extend((key == [column.as_str()]).then(|| "          - unique".to_owned()));
        for reference in references.iter().filter(|reference| reference.columns[0] == *column) {
            let (to, field) = (model_name(&reference.to), yaml(&reference.to_columns[0]));
            lines.push(format!("          - relationships:\n              arguments:\n                to: ref('{to}')\n                field: {field}"));
            lines.extend(
                (reference.orphans > 0).then(|| "              config:\n                severity: warn".to_owned()),
            );
        }
    }
    lines
}
