//! The pieces of a source: each value of each placeholder, in every combination.

use std::fmt;
use std::str::FromStr;

use chrono::{Months, NaiveDate};
use itertools::Itertools;
use samekey_core::report::{printable, thousands};
use samekey_core::{Error, Result};
use samekey_sql::Value;
use serde_json::Value as Json;

pub(super) const MOST_SETS: usize = 1_000_000;

/// A placeholder and its values, written `region=[eu, us]` or `id={from: 1, to: 1000, step: 100}`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DataSets {
    pub(crate) name: String,
    pub(crate) values: Values,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Values {
    List(Vec<Value>),
    /// An end that is left out is today, or the end of a database's column.
    Range {
        from: Option<String>,
        to: Option<String>,
        step: Option<String>,
    },
    Column {
        table: String,
        column: String,
    },
    Tables(Option<String>),
    Partitions(String),
}

/// One value of one placeholder.
#[derive(Debug, Clone)]
pub(super) struct Piece {
    pub value: Value,
    /// Of a range, its last value and the first of the next.
    pub span: Option<(Value, Value)>,
    /// Whether it also takes all that is below it, or above it.
    pub is_open: [bool; 2],
}

impl Piece {
    pub fn of(value: Value) -> Self {
        Self { value, span: None, is_open: [false; 2] }
    }
}

/// One piece of the source.
#[derive(Debug, Clone)]
pub(super) struct DataSet(pub Vec<(String, Piece)>);

impl DataSet {
    /// What fills `{name}`, or for a range `{name.last}` and `{name.end}`.
    pub fn value(&self, placeholder: &str) -> Option<Value> {
        let (name, part) = placeholder.split_once('.').unwrap_or((placeholder, ""));
        let (_, piece) = self.0.iter().find(|(own, _)| own == name)?;
        match part {
            "" | "start" => Some(piece.value.clone()),
            "last" => Some(piece.span.clone()?.0),
            "end" => Some(piece.span.clone()?.1),
            _ => None,
        }
    }

    /// `region=eu, day=2026-01-01`.
    pub fn label(&self) -> String {
        self.0.iter().map(|(name, piece)| format!("{name}={}", piece.value)).join(", ")
    }

    /// The same, as a message may show it.
    pub fn shown(&self) -> String {
        let shown = |(name, piece): &(String, Piece)| {
            format!("{name}={}", samekey_core::values::personal::shown(name, &piece.value.to_string()))
        };
        self.0.iter().map(shown).join(", ")
    }
}

fn text(value: &Json) -> Option<String> {
    match value {
        Json::String(text) => Some(text.clone()),
        Json::Number(number) if !number.is_f64() => Some(number.to_string()),
        Json::Bool(is) => Some(is.to_string()),
        _ => None,
    }
}

impl Values {
    fn of(given: &Json) -> Option<Self> {
        let value = |item: &Json| {
            item.as_i64().map(|number| Value::Number(number.into())).or_else(|| text(item).map(Value::Text))
        };
        let Json::Object(fields) = given else {
            return given
                .as_array()
                .map_or(std::slice::from_ref(given), Vec::as_slice)
                .iter()
                .map(value)
                .collect::<Option<_>>()
                .map(Self::List);
        };
        let field = |name: &str| fields.get(name).and_then(text);
        let has_only =
            |known: &[&str]| fields.iter().all(|(name, value)| known.contains(&name.as_str()) && text(value).is_some());
        match () {
            () if has_only(&["table", "column"]) => {
                Some(Self::Column { table: field("table")?, column: field("column")? })
            }
            () if has_only(&["tables"]) => {
                Some(Self::Tables(field("tables").filter(|schema| schema != "true" && !schema.is_empty())))
            }
            () if has_only(&["partitions"]) => Some(Self::Partitions(field("partitions")?)),
            () if has_only(&["from", "to", "step"]) => {
                Some(Self::Range { from: field("from"), to: field("to"), step: field("step") })
            }
            () => None,
        }
    }
}

impl FromStr for DataSets {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        const EXPECTED: &str = "NAME= and then [a, b], {from: 1, to: 90, step: 10}, {table: TABLE, column: COL}, {tables: SCHEMA} or {partitions: TABLE}";
        let wrong = || Error::Syntax { given: printable(given), expected: EXPECTED };
        let (name, values) =
            given.split_once('=').map(|(name, values)| (name.trim(), values.trim())).ok_or_else(wrong)?;
        let is_name = !name.is_empty()
            && name != super::SINCE
            && name.chars().all(|letter| letter.is_alphanumeric() || matches!(letter, '_' | '-'));
        let values = match values.starts_with(['[', '{', '"']) {
            true => serde_json::from_str(values)
                .or_else(|_| crate::contract::parse("--data-sets", values))
                .map_err(|_| wrong())?,
            false => values.split(',').map(str::trim).collect(),
        };
        Values::of(&values).filter(|_| is_name).map(|values| Self { name: name.to_owned(), values }).ok_or_else(wrong)
    }
}

impl fmt::Display for DataSets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut values = match &self.values {
            Values::List(values) => values
                .iter()
                .map(|value| {
                    if let Value::Number(number) = value {
                        Json::from(*number as i64)
                    } else {
                        value.to_string().into()
                    }
                })
                .collect(),
            Values::Range { from, to, step } => serde_json::json!({"from": from, "to": to, "step": step}),
            Values::Column { table, column } => serde_json::json!({"table": table, "column": column}),
            Values::Tables(schema) => serde_json::json!({"tables": schema.as_deref().unwrap_or_default()}),
            Values::Partitions(table) => serde_json::json!({"partitions": table}),
        };
        values.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        write!(f, "{}={values}", self.name)
    }
}

pub(super) fn too_many() -> Error {
    Error::usage(
        "--data-sets",
        format!("makes more than {} data sets, which is the limit; take larger steps", thousands(MOST_SETS as u64)),
    )
}

/// The pieces of a range of whole numbers or of days, with both ends in it. An end that `is_open` was not given, so the
/// first piece starts on a round value, and keeps its name from run to run.
pub(super) fn range(from: &str, to: &str, step: Option<&str>, is_open: [bool; 2]) -> Result<Vec<Piece>> {
    let wrong = || {
        Error::usage(
            "--data-sets",
            "needs a range from a lower to a higher whole number or ISO 8601 date, and a step such as 1000, 7 days or 1 month",
        )
    };
    let step = step.unwrap_or("1").trim();
    let (count, unit) = step.split_at(step.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(step.len()));
    let count =
        if count.is_empty() { 1 } else { count.parse::<u32>().ok().filter(|count| *count > 0).ok_or_else(wrong)? };
    let day = |text: &str| text.get(..10)?.parse::<NaiveDate>().ok();
    let (days, months) = match unit.trim().trim_end_matches('s') {
        "" | "d" | "day" => (i128::from(count), 0),
        "w" | "week" => (7 * i128::from(count), 0),
        "month" => (0, count),
        "y" | "year" => (0, count.saturating_mul(12)),
        _ => return Err(wrong()),
    };
    let (is_days, ends) = match (from.parse::<i64>(), to.parse::<i64>(), day(from).zip(day(to))) {
        (Ok(from), Ok(to), _) if unit.is_empty() => (false, [from, to].map(i128::from)),
        (.., Some((from, to))) => (true, [from, to].map(|day| day.to_epoch_days().into())),
        _ => return Err(wrong()),
    };
    let date = |days: i128| NaiveDate::from_epoch_days(days.try_into().ok()?);
    let first = match (is_open[0], months) {
        (false, _) => ends[0],
        (true, 0) => ends[0] - ends[0].rem_euclid(days),
        (true, _) => date(ends[0])
            .and_then(|day| chrono::Datelike::with_ordinal(&day, 1))
            .ok_or_else(wrong)?
            .to_epoch_days()
            .into(),
    };
    let start = |at: u32| match months {
        0 => Some(first + i128::from(at) * days),
        _ => Some(date(first)?.checked_add_months(Months::new(months.checked_mul(at)?))?.to_epoch_days().into()),
    };
    let value = |at: i128| date(at).filter(|_| is_days).map_or(Value::Number(at), |day| Value::Text(day.to_string()));
    let spans = (0..)
        .map_while(|at| start(at).zip(start(at + 1)))
        .take_while(|(start, _)| *start <= ends[1])
        .take(MOST_SETS + 1);
    let piece = |(start, next): (i128, i128)| {
        let end = if is_open[1] { next } else { next.min(ends[1] + 1) };
        Piece {
            value: value(start),
            span: Some((value(end - 1), value(end))),
            is_open: [is_open[0] && start == first, is_open[1] && next > ends[1]],
        }
    };
    match spans.map(piece).collect_vec() {
        pieces if pieces.len() > MOST_SETS => Err(too_many()),
        pieces if pieces.is_empty() => Err(wrong()),
        pieces => Ok(pieces),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_has_each_value_once() {
        let spans = |from, to, step| {
            let span = |piece: Piece| format!("{}..{}", piece.value, piece.span.unwrap().1);
            range(from, to, Some(step), [false; 2]).unwrap().into_iter().map(span).join(" ")
        };
        assert_eq!(spans("1", "25", "10"), "1..11 11..21 21..26");
        assert_eq!(
            spans("2024-01-31", "2024-03-31", "month"),
            "2024-01-31..2024-02-29 2024-02-29..2024-03-31 2024-03-31..2024-04-01"
        );
    }
}
