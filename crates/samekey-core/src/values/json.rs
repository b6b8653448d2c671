//! JSON taken apart one level at a time, so that numbers keep their digits until their type is known.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// One JSON value as text.
#[derive(Debug)]
pub enum JsonText<'a> {
    /// `null`.
    Null,
    /// A string, unescaped.
    String(Cow<'a, str>),
    /// A number, boolean, array or object, as it was written.
    Literal(&'a str),
}

impl<'a> JsonText<'a> {
    /// Fails only on a string with a broken escape.
    pub fn new(raw: &'a RawValue) -> serde_json::Result<Self> {
        let raw = raw.get();
        Ok(match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(plain) if memchr::memchr(b'\\', plain.as_bytes()).is_none() => Self::String(Cow::Borrowed(plain)),
            Some(_) => Self::String(Cow::Owned(serde_json::from_str(raw)?)),
            None if raw == "null" => Self::Null,
            None => Self::Literal(raw),
        })
    }

    /// The text, unless it is null.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Null => None,
            Self::String(text) => Some(text),
            Self::Literal(text) => Some(text),
        }
    }
}

/// An object's fields in their order, repeats included.
#[derive(Debug)]
pub struct JsonFields<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'de> Deserialize<'de> for JsonFields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        struct Fields;
        impl<'de> Visitor<'de> for Fields {
            type Value = JsonFields<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a record, written as a JSON object")
            }

            fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
                let mut fields = Vec::with_capacity(16);
                while let Some((Name(name), value)) = map.next_entry()? {
                    fields.push((name, value));
                }
                Ok(JsonFields(fields))
            }
        }
        deserializer.deserialize_map(Fields)
    }
}
