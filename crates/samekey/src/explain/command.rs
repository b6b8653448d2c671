//! Options as the shell command that gives them.

use std::fmt::Display;
use std::path::Path;

use itertools::Itertools;
use samekey_io::web::{is_address, shown_address, shown_value};

use crate::verbs::Verb;
use crate::{Fetch, Load};

struct Words(Vec<String>);

impl Words {
    fn each(&mut self, flag: &str, values: impl IntoIterator<Item = impl Display>) -> &mut Self {
        for value in values.into_iter().map(|value| value.to_string()) {
            self.0.extend(if value.starts_with('-') {
                vec![format!("{flag}={value}")]
            } else {
                vec![flag.to_owned(), value]
            });
        }
        self
    }

    fn list(&mut self, flag: &str, names: &[String]) -> &mut Self {
        self.each(flag, (!names.is_empty()).then(|| names.join(",")))
    }

    fn switch(&mut self, flag: &str, is_on: bool) -> &mut Self {
        self.0.extend(is_on.then(|| flag.to_owned()));
        self
    }
}

pub(crate) fn command(verb: Verb, options: &Load) -> String {
    // Taken apart whole, so that a new option cannot be left out.
    #[rustfmt::skip]
    let Load {
        data, into, key, version_by, keep, delete_when, derive, unique, references, rename, drop, types, null, encoding,
        source, snapshot, scope, each_file, rejects, expect, allow, dry_run, memory, partition_by, deletion_vectors,
        track, durable, tokenize, lookup, as_of, at, change_rules, notation, template, format, events_of, placeholder,
        fetch: Fetch { data_sets, only, query, filter, since, overlap, records, paging, headers, concurrency, rate, timeout, retries },
    } = options;
    let header = |header: &String| {
        header.split_once([':', '=']).map(|(name, value)| format!("{name}={}", shown_value(name, value.trim())))
    };
    let table_flag = match verb {
        Verb::Load | Verb::Placeholders => Some("--into"),
        Verb::Delete => Some("--from"),
        Verb::Rekey => Some("--in"),
        Verb::Dedupe => Some("--out"),
        Verb::Check | Verb::Repair => None,
    };
    let as_argument = |path: &Path| match path.display().to_string() {
        text if text.starts_with('-') && text != "-" => format!("./{text}"),
        text if is_address(&text) => shown_address(&text),
        text => text,
    };
    let mut words = Words(
        ["samekey", verb.name()]
            .map(str::to_owned)
            .into_iter()
            .chain(data.iter().map(|path| as_argument(path)))
            .collect(),
    );
    words
        .each(table_flag.unwrap_or_default(), table_flag.map(|_| into.display()))
        .each("--format", format.map(|format| format!("{format:?}").to_lowercase()))
        .list("--events-of", events_of)
        .each("--placeholder", placeholder)
        .each("--data-sets", data_sets)
        .each("--only", only)
        .each("--query", query.as_deref().map(one_line))
        .each("--where", filter)
        .each("--since", since)
        .each("--overlap", overlap)
        .each("--records", records)
        .list("--paging", paging)
        .each("--headers", headers.iter().filter_map(header))
        .each("--concurrency", concurrency)
        .each("--rate", rate)
        .each("--timeout", timeout.map(humantime::format_duration))
        .each("--retries", retries)
        .each("--source", source)
        .each("--derive", derive)
        .list("--key", key)
        .list("--version-by", if verb == Verb::Check { &[] } else { version_by })
        .each("--keep", keep)
        .list("--track", track)
        .switch("--durable", *durable)
        .list("--tokenize", tokenize)
        .each("--lookup", lookup)
        .each("--as-of", as_of)
        .each("--delete-when", delete_when)
        .each("--unique", unique)
        .each("--references", references)
        .each("--rename", rename)
        .list("--drop", drop)
        .each("--type", types)
        .each("--null", null)
        .each("--encoding", encoding)
        .each("--date-order", notation.date_order)
        .each("--decimal", notation.decimal)
        .each("--template", template.as_deref().map(Path::display))
        .list("--partition-by", partition_by)
        .switch("--deletion-vectors", *deletion_vectors)
        .switch("--snapshot", *snapshot)
        .each("--scope", scope)
        .each("--at", at)
        .switch("--change-rules", *change_rules)
        .switch("--each-file", *each_file)
        .each("--rejects", rejects.as_deref().map(Path::display))
        .each("--expect", expect)
        .each("--allow", allow.iter().unique())
        .each("--memory", memory)
        .switch("--dry-run", *dry_run);
    words.0.iter().map(|word| quoted(word)).join(" ")
}

fn one_line(query: &str) -> String {
    query.lines().map(str::trim).filter(|line| !line.starts_with("--")).join(" ")
}

/// A word as any POSIX shell reads it back, with no quotes where none are needed.
fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-./,=:+@#".contains(letter))
        && !word.starts_with('#');
    if is_plain {
        word.to_owned()
    } else {
        shlex::try_quote(&word.replace(char::is_control, "?")).unwrap_or_default().into_owned()
    }
}
