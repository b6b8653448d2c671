//! A contract's fields are `load`'s flags, so their names, meanings and schema all come from [`Load`].

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Args, Command, FromArgMatches};
use itertools::Itertools;
use samekey_core::names::nearest;
use samekey_core::report::printable;
use samekey_io::web::{expanded, is_address};
use serde_json::{Map, Value, json};

use crate::{Load, Resolve};

fn command<Verb: Args>() -> Command {
    Verb::augment_args(Command::new("load").no_binary_name(true).disable_help_flag(true))
}

/// The data is the one argument with no flag.
fn name_of(argument: &Arg) -> &str {
    argument.get_long().unwrap_or("from")
}

pub(super) fn unknown(name: &str, known: &[&str]) -> String {
    match nearest(name, known.iter().copied()) {
        Some(near) => format!("`{}` is not known; did you mean `{near}`?", printable(name)),
        None => format!("`{}` is not known; the names here are {}", printable(name), known.join(", ")),
    }
}

fn scalar(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => expanded(text).map(|text| samekey_sql::without_secrets(&text)),
        Value::Number(number) if number.is_f64() => {
            Err("has a number that YAML would respell; put it in quotes".to_owned())
        }
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        Value::Array(items) if items.iter().all(|item| !item.is_array()) => {
            Ok(items.iter().map(scalar).collect::<Result<Vec<_>, _>>()?.join(","))
        }
        _ => Err("needs a value or a list of values".to_owned()),
    }
}

fn all_expanded(value: &Value) -> Result<Value, String> {
    Ok(match value {
        Value::Array(items) => items.iter().map(all_expanded).collect::<Result<_, _>>()?,
        Value::Object(pairs) => Value::Object(
            pairs
                .iter()
                .map(|(name, value)| Ok((name.clone(), all_expanded(value)?)))
                .collect::<Result<_, String>>()?,
        ),
        Value::Number(number) if !number.is_f64() => value.clone(),
        _ => scalar(value)?.into(),
    })
}

/// A field as command-line words: a flag with each of its values, or the data with no flag.
pub(super) fn words<Verb: Args>(field: &str, value: &Value) -> Result<Vec<String>, String> {
    let command = command::<Verb>();
    let known = command.get_arguments().map(name_of).collect_vec();
    let argument =
        command.get_arguments().find(|argument| name_of(argument) == field).ok_or_else(|| unknown(field, &known))?;
    let named = |cause: String| format!("`{field}` {cause}");
    if matches!(argument.get_action(), ArgAction::SetTrue) {
        let is_on = scalar(value)
            .ok()
            .and_then(|text| text.parse::<bool>().ok())
            .ok_or_else(|| named("must be true or false".to_owned()))?;
        return Ok(is_on.then(|| format!("--{field}")).into_iter().collect());
    }
    // A secret stays in the environment until its request is made, so that no message can hold it.
    let is_secret = |text: &str| field == "headers" || (field == "from" && is_address(text));
    let own = |value: &Value| match value {
        Value::String(text) if is_secret(text) => expanded(text).map(|_| text.clone()),
        _ => scalar(value),
    };
    let pair = |(name, value): (&String, &Value)| match (field, value) {
        ("data-sets", _) => Ok(format!("{name}={}", all_expanded(value)?)),
        ("where", _) => {
            let quoted = |value: &Value| scalar(value).map(|text| format!("'{}'", text.replace('\'', "''")));
            let values: Vec<_> =
                value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(quoted).try_collect()?;
            Ok(format!("{} in ({})", quoted(&name.as_str().into())?, values.join(", ")))
        }
        _ => Ok(format!("{name}={}", own(value)?)),
    };
    let values: Result<Vec<String>, String> = match value {
        Value::Number(rate) if field == "rate" => Ok(vec![rate.to_string()]),
        Value::Array(items) => items.iter().map(own).collect(),
        Value::Object(pairs) => pairs.iter().map(pair).collect(),
        _ => own(value).map(|value| vec![value]),
    };
    let word = |value: String| match field {
        "from" if value.starts_with('-') && value != "-" => format!("./{value}"),
        "from" => value,
        _ => format!("--{field}={value}"),
    };
    let words = values.map_err(named)?.into_iter().map(word).collect_vec();
    let others = ["data", "--into=table"].into_iter().filter(|word| field != "into" || !word.starts_with("--"));
    match command.clone().try_get_matches_from(others.map(str::to_owned).chain(words.clone())) {
        // What it needs may be another field.
        Err(error) if error.kind() == ErrorKind::MissingRequiredArgument => Ok(words),
        Ok(_) => Ok(words),
        Err(error) => Err(named(match std::error::Error::source(&error) {
            Some(cause) => format!("is wrong: {cause}"),
            None => "needs exactly one value".to_owned(),
        })),
    }
}

pub(super) fn options<Verb: Args + FromArgMatches>(words: Vec<String>) -> Result<Verb, String> {
    let matches = command::<Verb>().try_get_matches_from(words).and_then(|matches| Verb::from_arg_matches(&matches));
    matches.map_err(|error| match error.get(clap::error::ContextKind::InvalidArg).map(ToString::to_string) {
        Some(flag) if error.kind() == ErrorKind::ArgumentConflict => {
            format!("cannot have {flag} beside its other fields")
        }
        Some(flag) if !flag.contains("--into") && !flag.contains("<DATA>") => format!("needs {flag}"),
        _ => "needs both `from` and `into`".to_owned(),
    })
}

/// The JSON Schema of `samekey.yml`.
pub fn contract_schema() -> Value {
    let scalar = json!({"type": ["string", "integer", "boolean"]});
    let field = |argument: &Arg| {
        let mut schema = match argument.get_action() {
            ArgAction::SetTrue => {
                json!({"anyOf": [{"type": "boolean"}, {"type": "string", "pattern": "^\\$\\{.+\\}$"}]})
            }
            ArgAction::Append => {
                let mut forms = vec![
                    scalar.clone(),
                    json!({"type": "array", "items": {"anyOf": [scalar, {"type": "array", "items": scalar}]}}),
                ];
                let takes_pairs = argument.get_value_names().is_some_and(|names| {
                    names.iter().any(|name| name.contains('=') || name == "FORMULA" || name == "REF")
                });
                let is_nested = matches!(name_of(argument), "data-sets" | "where");
                forms.extend(takes_pairs.then(|| json!({"type": "object", "additionalProperties": if is_nested { json!(true) } else { scalar.clone() }})));
                json!({"anyOf": forms})
            }
            _ if name_of(argument) == "rate" => json!({"type": ["string", "number"]}),
            _ => scalar.clone(),
        };
        schema["description"] = argument.get_help().map(ToString::to_string).into();
        (name_of(argument).to_owned(), schema)
    };
    let [table, step] = [command::<Load>(), command::<Resolve>()].map(|command| {
        let fields: Map<_, _> = command.get_arguments().map(field).collect();
        let entry = json!({"type": "object", "required": ["from", "into"], "additionalProperties": false, "properties": fields});
        json!({"type": "object", "minProperties": 1, "additionalProperties": entry})
    });
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "samekey contract",
        "type": "object",
        "minProperties": 1,
        "additionalProperties": false,
        "properties": {"tables": table, "resolve": step},
    })
}
