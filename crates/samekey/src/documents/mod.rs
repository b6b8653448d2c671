//! What a discovery or a resolution is written as: a contract, dbt tests, or a page.

mod contract;
mod dbt;
mod diagram;
mod page;
mod review;

pub(crate) use contract::contract;
pub(crate) use dbt::dbt_tests;
pub(crate) use page::page;
pub(crate) use review::{Pair, Review, review};

/// Text as a YAML scalar, in quotes unless no parser could take it for anything else.
fn yaml(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| {
        first.is_ascii_alphabetic() || first == '_' || first == '/' || text.starts_with("../")
    }) && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-./".contains(letter))
        && !["true", "false", "null", "yes", "no", "on", "off", "y", "n"].contains(&text.to_lowercase().as_str());
    let quoted = serde_json::Value::from(text).to_string();
    let escaped = quoted
        .chars()
        .map(|letter| if is_unprintable(letter) { format!("\\u{:04X}", u32::from(letter)) } else { letter.into() });
    if is_plain { text.to_owned() } else { escaped.collect() }
}

fn yaml_list(items: &[String]) -> String {
    format!("[{}]", items.iter().map(|item| yaml(item)).collect::<Vec<_>>().join(", "))
}

/// What YAML forbids, or reads as a line break.
fn is_unprintable(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}' | '\u{FFFE}' | '\u{FFFF}')
}

/// Text as a YAML comment, on one line.
fn comment(indent: usize, text: &str) -> String {
    format!("{:indent$}# {}", "", text.replace(is_unprintable, " "))
}

/// A table's name in letters, digits and underscores, which no other table has in any letter case.
fn plain_name(found: &samekey_core::discover::Discovery, table: &str) -> String {
    let mut taken: Vec<String> = Vec::new();
    for other in &found.tables {
        let plain = other.name.replace(|letter: char| !letter.is_alphanumeric(), "_");
        let mut names = (1..).map(|number| if number == 1 { plain.clone() } else { format!("{plain}_{number}") });
        taken.extend(names.find(|name| !taken.iter().any(|taken| samekey_core::names::same(taken, name))));
        if other.name == table {
            break;
        }
    }
    taken.pop().unwrap_or_default()
}

/// YAML under a first line that says whether it has been edited since.
fn sealed(text: &str) -> String {
    format!(
        "# Written by `samekey discover`, which replaces it only while it is unedited ({:08x}).\n{text}",
        xxhash_rust::xxh3::xxh3_64(text.as_bytes()) as u32
    )
}

/// Whether a file is missing, empty, or just as `discover` wrote it.
pub(crate) fn may_be_replaced(path: &std::path::Path) -> bool {
    let text = if path.is_file() { std::fs::read_to_string(path).ok() } else { Some(String::new()) };
    text.is_some_and(|text| text.is_empty() || text.split_once('\n').is_some_and(|(_, rest)| sealed(rest) == text))
}

/// Text that stays text in HTML.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
