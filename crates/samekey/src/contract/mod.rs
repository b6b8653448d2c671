//! `samekey.yml`: the loads of many tables. A field has its flag's name, and is read by that flag's own parser.

mod fields;

use std::path::{Path, PathBuf};

pub use fields::contract_schema;
use indexmap::IndexMap;
use itertools::Itertools;
use samekey_core::rules::Reference;
use samekey_core::{Error, Result};
use serde::Deserialize;
use serde_saphyr::Spanned;

use crate::source::Values;
use crate::stores::{is_table, resolved, with_file};
use crate::{Load, Resolve};

const SECTIONS: [&str; 2] = ["tables", "resolve"];

pub(crate) struct Contract {
    pub entries: Vec<Entry>,
    /// What is resolved once the tables are loaded.
    pub resolutions: IndexMap<String, Resolve>,
}

pub(crate) struct Entry {
    pub name: String,
    pub load: Load,
    /// Where its table is, however that was spelled.
    pub table: PathBuf,
}

/// A map whose keys remember their lines.
struct Lined<T>(Vec<(Spanned<String>, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Lined<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<T>(std::marker::PhantomData<T>);
        impl<'de, T: Deserialize<'de>> serde::de::Visitor<'de> for Entries<T> {
            type Value = Lined<T>;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("names with their values, as in `key: [id]`")
            }

            fn visit_map<M: serde::de::MapAccess<'de>>(self, mut map: M) -> Result<Lined<T>, M::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).try_collect().map(Lined)
            }
        }
        deserializer.deserialize_map(Entries(std::marker::PhantomData))
    }
}

pub(crate) fn parse<T: serde::de::DeserializeOwned>(file: &str, text: &str) -> Result<T> {
    // A column may be called `no` or `007`, and one field is called `null`.
    let options = serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true, allow_numeric_underscores: false, null_as_string: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let cause = error.to_string();
        Error::unreadable(
            file,
            error.location().map(|at| at.line()),
            cause.split(" at line ").flat_map(|cause| cause.split(", set ")).next().unwrap_or_default(),
        )
    })
}

fn section<Verb: clap::Args + clap::FromArgMatches>(
    entries: &[(Spanned<String>, Lined<serde_json::Value>)],
    at: &dyn Fn(&Spanned<String>, String) -> Error,
) -> Result<IndexMap<String, Verb>> {
    let entry = |(name, Lined(given)): &(Spanned<String>, Lined<serde_json::Value>)| {
        let words = given
            .iter()
            .map(|(field, value)| fields::words::<Verb>(&field.value, value).map_err(|cause| at(field, cause)));
        let options = fields::options(words.flatten_ok().try_collect()?);
        Ok((name.value.clone(), options.map_err(|cause| at(name, format!("{} {cause}", name.value)))?))
    };
    entries.iter().map(entry).collect()
}

impl Contract {
    pub fn read(path: &Path) -> Result<Self> {
        let (file, folder) = (&path.display().to_string(), path.parent().unwrap_or(Path::new("")));
        let text = std::fs::read_to_string(path).map_err(Error::io("read", path))?;
        let at = |name: &Spanned<String>, cause: String| Error::unreadable(file, Some(name.referenced.line()), cause);
        if let Some((name, _)) = parse::<Lined<serde::de::IgnoredAny>>(file, &text)?
            .0
            .iter()
            .find(|(name, _)| !SECTIONS.contains(&name.value.as_str()))
        {
            return Err(at(name, fields::unknown(&name.value, &SECTIONS)));
        }
        let (mut tables, mut steps) = (Vec::new(), Vec::new());
        for (section, Lined(entries)) in parse::<Lined<Lined<Lined<serde_json::Value>>>>(file, &text)?.0 {
            if section.value == SECTIONS[0] { &mut tables } else { &mut steps }.extend(entries);
        }
        let (loads, mut resolutions) = (section::<Load>(&tables, &at)?, section::<Resolve>(&steps, &at)?);
        if loads.is_empty() && resolutions.is_empty() {
            return Err(Error::unreadable(
                file,
                None,
                "lists no tables; `samekey discover DATA --contract FILE` writes a contract",
            ));
        }

        let beside = |path: &Path| {
            with_file(path, |path| {
                if path == "-"
                    || path.to_str().is_some_and(|text| text.contains("://") || samekey_io::web::is_address(text))
                {
                    path.into()
                } else {
                    folder.join(path)
                }
            })
        };
        let mut entries = Vec::new();
        for ((name, Lined(given)), mut load) in tables.iter().zip(loads.values().cloned()) {
            (load.data, load.into, load.rejects) = (
                load.data.iter().map(|path| beside(path)).collect(),
                beside(&load.into),
                load.rejects.as_deref().map(beside),
            );
            load.template = load.template.as_deref().map(beside);
            let references = load.references.iter_mut().map(|rule| ("references", &mut rule.parent));
            for rule in &mut load.lookup {
                // Its columns are named after the contract's table, wherever that is kept.
                rule.name = rule.name.take().or_else(|| loads.contains_key(&rule.table).then(|| rule.table.clone()));
            }
            let lists = load.fetch.data_sets.iter_mut().filter_map(|sets| {
                if let Values::Column { table, .. } = &mut sets.values { Some(("data-sets", table)) } else { None }
            });
            for (flag, named) in
                references.chain(load.lookup.iter_mut().map(|rule| ("lookup", &mut rule.table))).chain(lists)
            {
                let parent = beside(loads.get(named).map_or(named.as_ref(), |parent| &parent.into));
                let is_known = loads.values().any(|other| resolved(&beside(&other.into)) == resolved(&parent));
                if !is_known
                    && !is_table(&parent)
                    && !parent.exists()
                    && samekey_io::split_sheet(&parent).is_none()
                    && !samekey_io::is_pattern(parent.as_os_str())
                {
                    let line = given.iter().map(|(field, _)| field).find(|field| field.value == flag).unwrap_or(name);
                    return Err(at(line, fields::unknown(named, &loads.keys().map(String::as_str).collect_vec())));
                }
                *named = parent.display().to_string();
            }
            entries.push(Entry { name: name.value.clone(), table: resolved(&load.into), load });
        }
        for step in resolutions.values_mut() {
            for path in step.data.iter_mut().chain(&mut step.apply) {
                *path = beside(path.to_str().and_then(|name| loads.get(name)).map_or(path, |table| &table.into));
            }
            for path in
                [&mut step.html, &mut step.model, &mut step.decisions].into_iter().flatten().chain([&mut step.into])
            {
                *path = beside(path);
            }
        }
        Ok(Self { entries, resolutions })
    }

    /// Leaves the tables that `only` names, as in `orders` or `orders:region=eu`, each with just those data sets.
    pub fn narrow(&mut self, only: &[String]) -> Result<()> {
        let mut named = Vec::new();
        self.resolutions.retain(|name, _| only.is_empty() || only.contains(name));
        let is_table = |given: &&String| {
            !self.resolutions.contains_key(*given) || self.entries.iter().any(|entry| entry.name == **given)
        };
        for given in only.iter().filter(is_table).collect_vec() {
            let known = self.entries.iter().map(|entry| entry.name.clone()).collect_vec();
            let (name, sets) = given.split_once(':').filter(|_| !known.contains(given)).unwrap_or((given, ""));
            let unknown =
                || Error::usage("--only", fields::unknown(name, &known.iter().map(String::as_str).collect_vec()));
            let entry = self.entries.iter_mut().find(|entry| entry.name == name).ok_or_else(unknown)?;
            // A comma starts another pair only before a name, since a value may hold one.
            let pairs = sets
                .split(',')
                .filter(|_| !sets.is_empty())
                .map(str::to_owned)
                .coalesce(|a, b| if b.contains('=') { Err((a, b)) } else { Ok(format!("{a},{b}")) });
            entry.load.fetch.only.extend(pairs.map(|pair| pair.parse()).collect::<Result<Vec<_>>>()?);
            named.push(name);
        }
        self.entries.retain(|entry| only.is_empty() || named.contains(&entry.name.as_str()));
        Ok(())
    }

    /// The entries that load another table which `entry` points at or reads.
    pub fn parents<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        let is_needed = |other: &Entry| {
            entry.load.references.iter().any(|rule| other.is_parent_in(rule))
                || entry.load.lookup.iter().any(|rule| resolved(rule.table.as_ref()) == other.table)
                || entry.load.fetch.data_sets.iter().any(|sets| matches!(&sets.values, Values::Column { table, .. } if resolved(table.as_ref()) == other.table))
                || entry.load.data.iter().any(|path| resolved(path) == other.table)
        };
        self.entries.iter().filter(move |other| other.table != entry.table && is_needed(other))
    }

    /// The entries in groups, parents first and otherwise as listed. A group of several is a cycle.
    pub fn in_order(&self) -> Vec<Vec<&Entry>> {
        let position = |entry: &Entry| self.entries.iter().position(|other| other.name == entry.name);
        let parents =
            self.entries.iter().map(|entry| self.parents(entry).filter_map(position).collect_vec()).collect_vec();
        let ancestors = |start: usize| {
            let mut reached = indexmap::IndexSet::from([start]);
            for next in 0.. {
                let Some(&entry) = reached.get_index(next) else { break };
                reached.extend(&parents[entry]);
            }
            reached
        };
        let ancestors = (0..self.entries.len()).map(ancestors).collect_vec();
        // A table has all its parent's ancestors and more, unless the two are in one cycle.
        let first_of_cycle =
            |at: usize| ancestors[at].iter().copied().filter(|&other| ancestors[other].contains(&at)).min();
        let order =
            (0..self.entries.len()).map(|at| ((ancestors[at].len(), first_of_cycle(at)), at)).sorted().collect_vec();
        order
            .chunk_by(|a, b| a.0 == b.0)
            .map(|group| group.iter().map(|&(_, at)| &self.entries[at]).collect())
            .collect()
    }
}

impl Entry {
    pub fn is_parent_in(&self, rule: &Reference) -> bool {
        resolved(rule.parent.as_ref()) == self.table
    }
}
