//! Takes a message apart, in the forms that Kafka's tools print it.

use std::borrow::Cow;

use samekey_core::values::{JsonFields, JsonText};
use serde_json::value::RawValue;

pub(super) const OLD_KEY: &str = "__debezium.oldkey";
pub(super) const NEW_KEY: &str = "__debezium.newkey";

pub(super) type Fields<'a> = Vec<(Cow<'a, str>, &'a RawValue)>;

/// The JSON of each part of a message.
#[derive(Default)]
pub(super) struct Message<'a> {
    pub value: Cow<'a, str>,
    pub key: Option<Cow<'a, str>>,
    /// The header that names the other key of a key change, and that key.
    pub link: Option<(&'static str, Cow<'a, str>)>,
}

pub(super) fn get<'a>(fields: &Fields<'a>, wanted: &str) -> Option<&'a RawValue> {
    fields.iter().find(|(name, _)| name == wanted).map(|(_, value)| *value)
}

/// An object's fields; none for null.
pub(super) fn fields(json: &str) -> Result<Fields<'_>, String> {
    let parsed =
        serde_json::from_str::<Option<JsonFields<'_>>>(json).map_err(|error| crate::read::json::cause(&error))?;
    Ok(parsed.map(|fields| fields.0).unwrap_or_default())
}

/// The payload of a key or value, and any schema.
pub(super) fn opened(json: &str) -> Result<(Fields<'_>, Option<&RawValue>), String> {
    let outer = fields(json)?;
    match (get(&outer, "payload"), get(&outer, "schema")) {
        (Some(payload), schema) if outer.len() == 1 + schema.iter().len() => {
            Ok((fields(payload.get())?, schema.filter(|schema| schema.get() != "null")))
        }
        _ => Ok((outer, None)),
    }
}

/// JSON that may be held in a string.
fn unquoted(raw: &RawValue) -> Cow<'_, str> {
    match JsonText::new(raw) {
        Ok(JsonText::String(inner)) => inner,
        _ => Cow::Borrowed(raw.get()),
    }
}

/// Headers are a map, a list of names and values in turn, or a list of pairs.
fn link_in(headers: &RawValue) -> Option<(&'static str, Cow<'_, str>)> {
    let flat = |json| match serde_json::from_str::<Vec<&RawValue>>(json) {
        Ok(items) => items.into_iter().map(unquoted).collect(),
        Err(_) => fields(json)
            .ok()
            .into_iter()
            .flatten()
            .flat_map(|(name, value)| [name, unquoted(value)])
            .collect::<Vec<_>>(),
    };
    let items = serde_json::from_str::<Vec<&RawValue>>(headers.get()).unwrap_or_default();
    let mut lists = [flat(headers.get())].into_iter().chain(items.into_iter().map(|item| flat(item.get())));
    lists.find_map(|mut list| {
        let (at, name) = list
            .iter()
            .enumerate()
            .find_map(|(at, item)| Some((at, [OLD_KEY, NEW_KEY].into_iter().find(|name| name == item)?)))?;
        list.drain(at + 1..).find(|item| item.starts_with('{')).map(|key| (name, key))
    })
}

impl<'a> Message<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let outer = match fields(text) {
            Ok(outer) => outer,
            // The console consumer puts tabs between the headers, the key and the value.
            Err(cause) => {
                let mut parts = text.trim_end().rsplit('\t');
                let (value, key) = parts.next().zip(parts.next()).ok_or(cause)?;
                let link = [OLD_KEY, NEW_KEY].into_iter().find_map(|name| {
                    let rest = text.split('\t').find_map(|headers| headers.split_once(name)?.1.strip_prefix(':'))?;
                    let key = serde_json::Deserializer::from_str(rest).into_iter::<&RawValue>().next()?.ok()?;
                    Some((name, key.get().into()))
                });
                return Ok(Self { value: value.into(), key: key.starts_with('{').then_some(key.into()), link });
            }
        };
        let is_bare = ["op", "__op", "__deleted", "schema"].iter().any(|name| get(&outer, name).is_some());
        let link = get(&outer, "headers").and_then(link_in);
        Ok(match get(&outer, "value").or_else(|| get(&outer, "payload")).filter(|_| !is_bare) {
            Some(value) => Self { value: unquoted(value), key: get(&outer, "key").map(unquoted), link },
            None => Self { value: text.into(), key: None, link },
        })
    }
}
