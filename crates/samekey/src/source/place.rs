//! The placeholders of an address or a path.

use samekey_core::report::printable;
use samekey_io::web::expanded_with;
use samekey_sql::Value;

use super::SINCE;

pub(super) type Lookup<'a> = &'a dyn Fn(&str) -> Option<Value>;

/// The names between braces, apart from those of `${NAME}`.
pub(super) fn placeholders(text: &str) -> impl Iterator<Item = &str> {
    let starts = text.match_indices('{').map(|(at, _)| at).filter(|&at| !text[..at].ends_with('$'));
    let names = starts.filter_map(|at| Some(text[at + 1..].split_once('}')?.0));
    names.filter(|name| {
        name.starts_with(char::is_alphabetic)
            && name.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter))
    })
}

/// Appends `text` with each placeholder as `encode` spells its value, given all that comes before it.
fn fill(
    text: &str,
    value: Lookup<'_>,
    out: &mut String,
    encode: impl Fn(&str, &Value) -> Option<String>,
) -> Result<(), String> {
    let mut rest = text;
    for name in placeholders(text) {
        let (before, after) = rest.split_once(&format!("{{{name}}}")).unwrap_or((rest, ""));
        *out += before;
        let own = value(name).ok_or_else(|| format!("has {{{name}}}, to which --data-sets gives no value"))?;
        *out += &encode(out, &own).ok_or_else(|| {
            format!("cannot take `{}` for {{{name}}}, since that would lead elsewhere", printable(&own.to_string()))
        })?;
        rest = after;
    }
    *out += rest;
    Ok(())
}

fn is_dots(text: &str) -> bool {
    text.bytes().all(|byte| byte == b'.')
}

/// An address with its values percent-encoded. With no value for it, a parameter that is only `{since}` is left out.
pub(super) fn address(template: &str, value: Lookup<'_>) -> Result<String, String> {
    const ENCODED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    let template = match template.split_once('?').filter(|_| value(SINCE).is_none()) {
        Some((path, query)) => {
            let kept = query.split('&').filter(|pair| !pair.ends_with(&format!("={{{SINCE}}}"))).collect::<Vec<_>>();
            format!("{path}{}{}", if kept.is_empty() { "" } else { "?" }, kept.join("&"))
        }
        None => template.to_owned(),
    };
    let encode = |before: &str, value: &Value| {
        let (text, is_in_host) = (value.to_string(), before.matches('/').count() < 3 && !before.contains('?'));
        let is_safe = match () {
            () if is_in_host => text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-'),
            () => before.contains('?') || !is_dots(&text),
        };
        is_safe.then(|| percent_encoding::utf8_percent_encode(&text, ENCODED).to_string())
    };
    expanded_with(&template, |plain, out| fill(plain, value, out, encode))
}

/// A path or glob in which each value is part of one name.
pub(super) fn path(template: &str, value: Lookup<'_>) -> Result<String, String> {
    let (mut out, is_glob) = (String::new(), samekey_io::is_pattern(template.as_ref()));
    let encode = |_: &str, value: &Value| {
        let text = Some(value.to_string()).filter(|text| !is_dots(text) && !text.contains(['/', '\\', '#']))?;
        if is_glob { Some(glob::Pattern::escape(&text)) } else { Some(text).filter(|text| !text.contains(['*', '?'])) }
    };
    fill(template, value, &mut out, encode).map(|()| out)
}

/// What follows the `#` of a database's address, with each value as part of one name.
pub(super) fn table(template: &str, value: Lookup<'_>) -> Result<String, String> {
    let mut out = String::new();
    let encode = |before: &str, value: &Value| {
        Some(match value {
            Value::Table(table) if before.is_empty() => table.to_string(),
            _ => format!("\"{}\"", value.to_string().replace('"', "\"\"")),
        })
    };
    fill(template, value, &mut out, encode).map(|()| out)
}
