//! The discovered keys and references as the data tests of dbt models.

use itertools::Itertools;
use samekey_core::discover::{Discovery, TableKeys};

use super::{comment, plain_name, sealed, yaml, yaml_list};

/// dbt pastes these names into templates and SQL, so only plain ones are written.
fn is_plain(name: &str) -> bool {
    const RESERVED: &str = "all and as by case check column default desc end from group in index is key limit not on or order \
                            references select table to user values where";
    !RESERVED.split(' ').any(|word| name.eq_ignore_ascii_case(word))
        && name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}

pub(crate) fn dbt_tests(found: &Discovery) -> String {
    let head = [
        comment(
            0,
            "For dbt 1.10.8 or later. A key of several columns needs dbt_utils. What the data breaks today only warns.",
        ),
        "version: 2\n\nmodels:".to_owned(),
    ];
    sealed(&(head.into_iter().chain(found.tables.iter().flat_map(|table| model(found, table))).join("\n") + "\n"))
}

fn model(found: &Discovery, table: &TableKeys) -> Vec<String> {
    let mut lines = vec![format!("  - name: {}", yaml(&plain_name(found, &table.name)))];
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
    let has_repeats = table.repeats != Default::default();
    if key.len() > 1 {
        lines
            .push("    data_tests:\n      - dbt_utils.unique_combination_of_columns:\n          arguments:".to_owned());
        lines.push(format!("            combination_of_columns: {}", yaml_list(&key)));
        lines.extend(has_repeats.then(|| "          config:\n            severity: warn".to_owned()));
    }
    let columns = key.iter().chain(references.iter().map(|reference| &reference.columns[0])).unique().collect_vec();
    lines.extend((!columns.is_empty()).then(|| "    columns:".to_owned()));
    for column in columns {
        lines.push(format!("      - name: {}\n        data_tests:", yaml(column)));
        lines.extend(key.contains(column).then(|| "          - not_null".to_owned()));
        let severity = if has_repeats { ":\n              config:\n                severity: warn" } else { "" };
        lines.extend((key == [column.as_str()]).then(|| format!("          - unique{severity}")));
        for reference in references.iter().filter(|reference| reference.columns[0] == *column) {
            let (to, field) = (plain_name(found, &reference.to), yaml(&reference.to_columns[0]));
            lines.push(format!("          - relationships:\n              arguments:\n                to: ref('{to}')\n                field: {field}"));
            lines.extend(
                (reference.orphans > 0).then(|| "              config:\n                severity: warn".to_owned()),
            );
        }
    }
    lines
}
