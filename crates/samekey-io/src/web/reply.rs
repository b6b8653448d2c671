//! Finds the records in a reply, and what it says beside them.

use itertools::Itertools;
use samekey_core::names;
use samekey_core::report::{listed, printable};
use samekey_core::values::{JsonFields, JsonText};
use serde_json::value::RawValue;

/// A JSON value, with its outermost level taken apart.
pub(super) struct Reply<'a> {
    whole: &'a RawValue,
    fields: Vec<(std::borrow::Cow<'a, str>, &'a RawValue)>,
}

fn items(list: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(list.get()).ok()
}

fn is_links(name: &str) -> bool {
    matches!(name, "link" | "links" | "_links")
}

impl<'a> Reply<'a> {
    pub fn new(whole: &'a RawValue) -> Self {
        let fields = whole.get().starts_with('{').then(|| serde_json::from_str::<JsonFields<'_>>(whole.get()).ok());
        Self { whole, fields: fields.flatten().map(|fields| fields.0).unwrap_or_default() }
    }

    /// The value at a JSON pointer (RFC 6901), in which -1 is also a list's last item.
    fn at(&self, pointer: &str) -> Option<&'a RawValue> {
        let mut steps = pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"));
        let Some(first) = steps.next() else { return Some(self.whole) };
        let inner = match self.fields.iter().find(|(name, _)| *name == first) {
            Some((_, inner)) => *inner,
            None if first == "-1" => items(self.whole)?.pop()?,
            None => {
                *self.whole.get().starts_with('[').then(|| items(self.whole))??.get(first.parse::<usize>().ok()?)?
            }
        };
        pointer[1..].find('/').map_or(Some(inner), |next| Self::new(inner).at(&pointer[1 + next..]))
    }

    /// The text at a pointer: `None` if there is no such place, and empty for null.
    pub fn text(&self, pointer: &str) -> Option<String> {
        Some(JsonText::new(self.at(pointer)?).ok()?.text().unwrap_or_default().to_owned())
    }

    /// Whether it is one record, by having one of the `labels` or no list.
    pub fn is_record(&self, labels: &[String]) -> bool {
        let is_label = |name: &str| labels.iter().any(|label| names::same(label, name));
        self.whole.get().starts_with('{')
            && (self.fields.iter().any(|(name, _)| is_label(name)) || self.lists().next().is_none())
    }

    fn lists(&self) -> impl Iterator<Item = &(std::borrow::Cow<'a, str>, &'a RawValue)> {
        self.fields.iter().filter(|(_, value)| {
            value.get().strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['{', ']']))
        })
    }

    /// The records at `pointer` or, with none, in its only list.
    pub fn records(&self, pointer: Option<&str>, labels: &[String]) -> Result<Vec<&'a RawValue>, String> {
        // A GraphQL server, among others, answers 200 with some of the data and a list of errors.
        let has_errors = |&(name, value): &(&str, &RawValue)| match name {
            "errors" | "error" | "error_message" | "errorMessage" | "errcode" | "incomplete_results" => {
                !matches!(value.get(), "null" | "false" | "0" | "\"\"" | "[]" | "{}")
            }
            "ok" | "success" => value.get() == "false",
            _ => false,
        };
        let is_labelled = self.fields.iter().any(|(name, _)| labels.iter().any(|label| names::same(label, name)));
        if (pointer.is_some() || !is_labelled)
            && self.fields.iter().any(|(name, value)| has_errors(&(name, value)))
            && pointer != Some("/errors")
        {
            return Err("its reply reports an error, so its records may not be all".to_owned());
        }
        let known = || listed(self.fields.iter().take(12).map(|(name, _)| format!("/{}", printable(name))));
        let found = match pointer {
            Some(pointer) => self.at(pointer).ok_or_else(|| {
                format!("its reply has nothing at {pointer}, where --records says that they are; it has {}", known())
            })?,
            None if self.fields.is_empty() || self.is_record(labels) => self.whole,
            None => {
                let lists = self.lists().filter(|(name, _)| {
                    !matches!(&**name, "errors" | "warnings") && (!is_links(name) || self.lists().count() == 1)
                });
                lists
                    .exactly_one()
                    .map_err(|_| format!("its reply has {}; say with --records which holds the records", known()))?
                    .1
            }
        };
        let one = found.get().starts_with('{').then(|| vec![found]);
        one.or_else(|| items(found)).ok_or_else(|| {
            format!(
                "its reply has no list of records{}",
                pointer.map(|pointer| format!(" at {pointer}")).unwrap_or_default()
            )
        })
    }

    /// Each plain value of its first three levels, with its pointer and the letters of its name in lower case.
    pub fn details(&self, above: &str, found: &mut Vec<Detail>) {
        for (name, value) in &self.fields {
            let pointer = format!("{above}/{name}");
            match value.get().as_bytes().first() {
                Some(b'{') if pointer.matches('/').count() < 3 => Self::new(value).details(&pointer, found),
                Some(b'[') if is_links(name) => {
                    let links = items(value).into_iter().flatten().map(Self::new);
                    let next = links.filter(|link| {
                        link.text("/rel").or_else(|| link.text("/relation")).is_some_and(|kind| kind == "next")
                    });
                    let addresses = next.filter_map(|link| link.text("/href").or_else(|| link.text("/url")));
                    found.extend(addresses.map(|text| Detail {
                        pointer: pointer.clone(),
                        name: "next".to_owned(),
                        text,
                    }));
                }
                Some(b'{' | b'[') => {}
                _ => {
                    let letters =
                        |name: &str| name.chars().filter(char::is_ascii_alphabetic).collect::<String>().to_lowercase();
                    let is_inside_next = letters(above.rsplit('/').next().unwrap_or_default()).starts_with("next");
                    let text =
                        JsonText::new(value).ok().and_then(|text| text.text().map(str::to_owned)).unwrap_or_default();
                    found.push(Detail {
                        name: if is_inside_next { "next".to_owned() } else { letters(name) },
                        pointer,
                        text,
                    });
                }
            }
        }
    }
}

/// A value beside the records.
#[derive(Clone)]
pub(super) struct Detail {
    pub pointer: String,
    pub name: String,
    /// Empty for null.
    pub text: String,
}

impl Detail {
    /// What a header says of other pages, if anything.
    pub fn of_header(name: &str, text: &str) -> Option<Self> {
        let (own, text) = match name.trim_start_matches("x-wp-").trim_start_matches("x-") {
            "content-range" if !text.starts_with("bytes") => ("total", text.rsplit('/').next()?),
            own @ ("next-page" | "ms-continuation" | "total" | "total-count" | "total-pages" | "totalpages") => {
                (own, text)
            }
            _ => return None,
        };
        Some(Self { pointer: format!("the header {name}"), name: own.replace('-', ""), text: text.trim().to_owned() })
    }
}
