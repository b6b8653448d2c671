//! Puts values in place of a query's `{placeholders}`, each as one literal or name that cannot end early.

use crate::{Dialect, TableName};

/// What fills a placeholder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    /// Any text.
    Text(String),
    /// A whole number.
    Number(i128),
    /// A table.
    Table(TableName),
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Table(table) => table.name.fmt(f),
        }
    }
}

impl Dialect {
    pub(crate) fn value(self, value: &Value) -> String {
        match value {
            Value::Text(text) => self.literal(text),
            // A minus sign before it would start a comment.
            Value::Number(number @ ..0) => format!("({number})"),
            Value::Number(number) => number.to_string(),
            Value::Table(table) => self.table(table),
        }
    }

    /// The length of the string, quoted name or comment that `rest` starts with, if it starts with one.
    fn enclosed(self, before: &str, rest: &str) -> Option<usize> {
        let until =
            |from: usize, end: &str| Some(rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len()));
        let has_escapes = !self.enforces_keys()
            || (self != Self::Sqlite
                && before.ends_with(['e', 'E'])
                && !before[..before.len() - 1].ends_with(char::is_alphanumeric));
        match rest.as_bytes() {
            [b'-', b'-', ..] => until(2, "\n"),
            [b'/', b'*', ..] => until(2, "*/"),
            [b'$', ..] => {
                let tag = &rest[..rest[1..].find('$')? + 2];
                tag[1..tag.len() - 1]
                    .chars()
                    .all(|letter| letter.is_alphabetic() || letter == '_')
                    .then(|| until(tag.len(), tag))?
            }
            [quote @ (b'\'' | b'"' | b'`'), ..] => {
                let (bytes, mut at) = (rest.as_bytes(), 1);
                while at < bytes.len() && (bytes[at] != *quote || bytes.get(at + 1) == Some(quote)) {
                    at += 1 + usize::from(bytes[at] == *quote || (has_escapes && bytes[at] == b'\\'));
                }
                Some(rest.ceil_char_boundary(at + 1))
            }
            _ => None,
        }
    }

    /// `query` with the value of each placeholder for which `value` has one. Quotes around a placeholder are dropped.
    pub fn fill(self, query: &str, value: &dyn Fn(&str) -> Option<Value>) -> Result<String, String> {
        let placeholder = |text: &str| {
            let (name, _) = text.strip_prefix('{')?.split_once('}')?;
            Some((name.len() + 2, value(name)?))
        };
        let (mut out, mut at) = (String::new(), 0);
        let query = query.trim().trim_end_matches(';');
        while let Some(letter) = query[at..].chars().next() {
            let rest = &query[at..];
            let (length, filled) = match (self.enclosed(&query[..at], rest), placeholder(rest)) {
                (Some(length), _)
                    if letter == '\''
                        && let Some((_, value)) = placeholder(&rest[1..]).filter(|(own, _)| own + 2 == length) =>
                {
                    (length, Some(Value::Text(value.to_string())))
                }
                (Some(length), _)
                    if !rest.starts_with(['-', '/'])
                        && rest[..length].match_indices('{').any(|(at, _)| placeholder(&rest[at..]).is_some()) =>
                {
                    return Err("has a placeholder inside quotes; join it on instead, as in 'x' || {name}".to_owned());
                }
                (Some(length), _) => (length, None),
                (None, Some((length, value))) => (length, Some(value)),
                (None, None) => (letter.len_utf8(), None),
            };
            // The spaces keep a letter before a string from changing how its backslashes are read.
            out += &filled.map_or(rest[..length].to_owned(), |value| format!(" {} ", self.value(&value)));
            at += length;
        }
        Ok(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_always_one_literal() {
        let fill =
            |query| Dialect::Postgres.fill(query, &|name| (name == "v").then(|| Value::Text("o'; --".to_owned())));
        assert_eq!(fill("a={v} or b='{v}' or c='{1,2}';").unwrap(), "a= 'o''; --'  or b= 'o''; --'  or c='{1,2}'");
        assert_eq!(fill("-- it's {v}\n{v}").unwrap(), "-- it's {v}\n 'o''; --' ");
        for quoted in ["'%{v}'", "'it''s {v}'", "\"{v}\"", "$a$ {v} $a$", "E'\\' {v}'"] {
            assert!(fill(quoted).is_err(), "{quoted}");
        }
    }
}
