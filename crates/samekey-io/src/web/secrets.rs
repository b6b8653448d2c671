//! `${NAME}` in an address or header is read from the environment only as the request is made, so nothing else holds it.

use itertools::Itertools;
use samekey_core::names;

/// The pieces of `text`: each is plain, or the name of a variable.
fn pieces(text: &str) -> Result<Vec<(&str, bool)>, String> {
    let mut after = text.split("${");
    let first = after.next().map(|plain| Ok([("", false), (plain, false)]));
    let others = after.map(|piece| {
        piece
            .split_once('}')
            .map(|(name, plain)| [(name, true), (plain, false)])
            .ok_or("has a `${` that is never closed")
    });
    Ok(first.into_iter().chain(others).flatten_ok().collect::<Result<_, _>>()?)
}

/// `text` with each `${NAME}` replaced from the environment, and the rest passed through `plain`.
pub fn expanded_with(
    text: &str,
    mut plain: impl FnMut(&str, &mut String) -> Result<(), String>,
) -> Result<String, String> {
    let mut out = String::new();
    for (piece, is_name) in pieces(text)? {
        match is_name {
            true => {
                out += &std::env::var(piece)
                    .map_err(|_| format!("needs the environment variable {piece}, which is not set"))?
            }
            false => plain(piece, &mut out)?,
        }
    }
    Ok(out)
}

/// `text` with each `${NAME}` replaced from the environment.
pub fn expanded(text: &str) -> Result<String, String> {
    expanded_with(text, |plain, out| {
        out.push_str(plain);
        Ok(())
    })
}

/// Whether text is an `http` or `https` address, once it is expanded.
pub fn is_address(text: &str) -> bool {
    let start = expanded(text).unwrap_or_else(|_| text.to_owned()).to_ascii_lowercase();
    start.starts_with("http://") || start.starts_with("https://")
}

/// A header's or parameter's value as it may be shown.
pub fn shown_value<'a>(name: &str, value: &'a str) -> &'a str {
    const SECRET: &str =
        "authorization auth key apikey token secret password pass pwd signature sig credential cookie session code";
    if names::has_word(name, SECRET) && !value.contains('{') { "***" } else { value }
}

/// An address with no password, and no value of a parameter that is named like one.
pub fn shown_address(address: &str) -> String {
    let (path, query) = address.split_once('?').map_or((address, None), |(path, query)| (path, Some(query)));
    let login = path.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?)));
    let path = match login {
        Some((scheme, (login, host))) if !login.contains(['/', '{']) => format!("{scheme}://***@{host}"),
        _ => path.to_owned(),
    };
    let pair = |pair: &str| {
        pair.split_once('=').map_or(pair.to_owned(), |(name, value)| format!("{name}={}", shown_value(name, value)))
    };
    query.map_or(path.clone(), |query| format!("{path}?{}", query.split('&').map(pair).join("&")))
}
