//! What a discovery is written as: a contract, dbt tests, or a page.

mod contract;
mod dbt;
mod diagram;
mod page;

pub(crate) use contract::contract;
pub(crate) use dbt::dbt_tests;
pub(crate) use page::page;

/// Text as a YAML scalar, in quotes unless no parser could take it for anything else.
fn yaml(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| {
        first.is_ascii_alphabetic() || first == '_' || first == '/' || text.starts_with("../")
    }) && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-./".contains(letter))
        && !["true", "false", "null", "yes", "no", "on", "off", "y", "n"].contains(&text.to_lowercase().as_str());
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

fn yaml_list(items: &[String]) -> String {
    format!("[{}]", items.iter().map(|item| yaml(item)).collect::<Vec<_>>().join(", "))
}

/// Text as a YAML comment, on one line.
fn comment(indent: usize, text: &str) -> String {
    format!(
        "{:indent$}# {}",
        "",
        text.replace(|letter: char| letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}'), " ")
    )
}

/// Text that stays text in HTML.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
