//! Which of an input's columns is which of the table's.

use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};
use indexmap::IndexMap;
use itertools::Itertools;
use samekey_core::rows::field;
use samekey_core::rules::{Formula, Reading, Rules, SOURCE};
use samekey_core::schema::Role;
use samekey_core::{Error, Result, names};
use samekey_io::read::{Chunk, Input};

use crate::verbs::Verb;

/// What decides a batch's columns.
#[derive(Clone, Copy)]
pub(crate) struct Shape<'a> {
    pub rules: &'a Rules,
    pub reading: &'a Reading,
    pub source: Option<&'a str>,
    pub verb: Verb,
    pub notation: crate::Notation,
    pub stored: &'a Fields,
}

pub(super) struct Column {
    pub name: String,
    pub role: Role,
    pub origin: Origin,
}

pub(super) enum Origin {
    Read,
    Source(String),
    /// A formula, and the columns that it reads.
    Derived(Formula, Vec<usize>),
    /// samekey gives it. Holds the column that has a record's time.
    Added(Option<usize>),
}

pub(super) struct Layout {
    pub columns: Vec<Column>,
    pub fields: Fields,
    pub delete_when: Vec<(usize, String)>,
    /// For each chunk, where it has each column.
    pub places: Vec<Arc<[Option<usize>]>>,
}

impl<'a> Shape<'a> {
    fn marks_deletes(&self, name: &str) -> bool {
        self.rules.delete_when.iter().any(|mark| names::same(&mark.column, name))
    }

    /// Our name for each of `theirs` that this verb reads.
    pub fn names_of<'n>(&self, theirs: &[&'n str]) -> Vec<Option<&'n str>>
    where
        'a: 'n,
    {
        let needed = self.rules.with_formula_inputs([self.rules.full_key(), self.rules.version_by.clone()].concat());
        let is_used = |ours: &&str| {
            let is_needed = needed.iter().any(|name| names::same(name, ours));
            (self.verb != Verb::Delete || self.rules.key.is_empty() || is_needed) && !self.rules.adds(ours)
        };
        theirs.iter().map(|name| self.reading.name_of(name).filter(is_used)).collect()
    }

    /// The stored columns that an input's header lacks, and the new ones that it has.
    pub fn differences(&self, input: &Input) -> (Vec<String>, Vec<String>) {
        let Some(header) = &input.header else { return Default::default() };
        let ours = self.names_of(&header.iter().map(String::as_str).collect_vec());
        let given: foldhash::HashSet<String> = ours.iter().flatten().map(|name| names::fold(name)).collect();
        let stored: foldhash::HashSet<String> = self.stored.iter().map(|field| names::fold(field.name())).collect();
        let is_expected = |name: &str| {
            let is_made = name == SOURCE || self.rules.formula(name).is_some() || self.rules.adds(name);
            !is_made && !self.marks_deletes(name) && self.reading.name_of(name).is_some()
        };
        let lacking = self
            .stored
            .iter()
            .map(|field| field.name())
            .filter(|name| !given.contains(&names::fold(name)) && is_expected(name));
        let is_new = |ours: &str| !stored.contains(&names::fold(ours)) && !self.marks_deletes(ours);
        let new = header.iter().zip(&ours).filter(|(_, ours)| ours.is_some_and(is_new));
        let new = new.map(|(theirs, _)| theirs.clone()).collect_vec();
        // Deletes whose mark comes under another name would be stored as rows.
        let marks = self.rules.delete_when.iter().map(|mark| &mark.column).filter(|mark| {
            !given.contains(&names::fold(mark)) && new.iter().any(|name| names::likeness(name, mark) > 0.75)
        });
        (lacking.chain(marks).cloned().collect(), new)
    }

    pub(super) fn lay_out(&self, inputs: &[Input]) -> Result<Layout> {
        let mut spellings = IndexMap::<String, String>::new();
        let mut add = |name: &str| {
            spellings.entry(names::fold(name)).or_insert_with(|| name.to_owned());
        };
        self.stored.iter().for_each(|field| add(field.name()));
        self.source.iter().for_each(|_| add(SOURCE));
        for input in inputs {
            let listed = input.header.iter().map(|header| header.iter().map(String::as_str).collect_vec());
            let met = input.chunks.iter().filter(|_| input.header.is_none()).map(their_names);
            for theirs in listed.chain(met).dedup() {
                self.names_of(&theirs)
                    .into_iter()
                    .flatten()
                    .filter(|ours| !self.marks_deletes(ours))
                    .for_each(&mut add);
            }
        }
        self.rules.derive.iter().for_each(|formula| add(formula.column()));
        self.rules.added().iter().for_each(|name| add(name));
        let width = spellings.len();
        let mut delete_when = Vec::new();
        for mark in &self.rules.delete_when {
            // The NUL keeps a mark apart from any stored column of its name.
            let (at, _) = spellings.insert_full(format!("\0{}", names::fold(&mark.column)), mark.column.clone());
            delete_when.push((at, mark.value.trim().to_owned()));
        }

        let mut places: Vec<Arc<[Option<usize>]>> = Vec::new();
        for input in inputs {
            for (at, chunk) in input.chunks.iter().enumerate() {
                let is_as_before = at > 0 && their_names(&input.chunks[at - 1]) == their_names(chunk);
                places.push(match places.last().filter(|_| is_as_before) {
                    Some(before) => before.clone(),
                    None => self.place(input, chunk, &spellings)?,
                });
            }
        }
        let labels = self.rules.labels();
        let column = |(at, name): (usize, &String)| self.column(at, name, &labels, &spellings, width);
        let columns: Vec<Column> = spellings.values().enumerate().map(column).try_collect()?;
        let new = columns[self.stored.len()..width].iter().map(|column| field(&column.name, DataType::Utf8));
        Ok(Layout { fields: self.stored.iter().cloned().chain(new).collect(), columns, delete_when, places })
    }

    fn place(
        &self,
        input: &Input,
        chunk: &Chunk,
        spellings: &IndexMap<String, String>,
    ) -> Result<Arc<[Option<usize>]>> {
        let theirs = their_names(chunk);
        let mut places = vec![None; spellings.len()];
        for (at, ours) in self.names_of(&theirs).into_iter().enumerate() {
            let is_spare = input
                .header
                .as_ref()
                .is_some_and(|header| header.len() < theirs.len() && !header.iter().any(|name| name == theirs[at]));
            let Some(ours) = ours.filter(|_| !is_spare) else { continue };
            if self.source.is_some() && names::same(ours, SOURCE) {
                return Err(Error::usage(
                    "--source",
                    format!("cannot be used with {}, which has its own {SOURCE}", input.name),
                ));
            }
            let mark = if self.marks_deletes(ours) { "\0" } else { "" };
            let column = spellings.get_index_of(&format!("{mark}{}", names::fold(ours)));
            // A table that was adopted with the column that marks deletes goes on storing it.
            if let Some(stored) = spellings.get_index_of(&names::fold(ours)).filter(|_| !mark.is_empty()) {
                places[stored] = Some(at);
            }
            if let Some(other) = column.and_then(|column| places[column].replace(at)) {
                let problem = format!(
                    "gives `{}` and `{}` of {} one name; rename or drop one",
                    theirs[other], theirs[at], input.name
                );
                return Err(Error::usage("--rename", problem));
            }
        }
        Ok(places.into())
    }

    fn column(
        &self,
        at: usize,
        name: &str,
        labels: &[String],
        spellings: &IndexMap<String, String>,
        width: usize,
    ) -> Result<Column> {
        let is_among = |names: &[String]| names.iter().any(|listed| names::same(listed, name));
        let role = match () {
            () if is_among(&self.rules.version_by) => Role::Version,
            () if is_among(labels) => Role::Label,
            () => Role::Value,
        };
        let formula = self.rules.derive.iter().position(|formula| at < width && names::same(formula.column(), name));
        let origin = match (formula, self.source.filter(|_| name == SOURCE)) {
            (Some(number), _) => {
                let formula = &self.rules.derive[number];
                let known = spellings.values().take(width).map(String::as_str).collect_vec();
                // A formula reads only those before it, so none can read itself.
                let is_later =
                    |input: &str| self.rules.derive[number..].iter().any(|later| names::same(later.column(), input));
                let find = |input| {
                    let found = spellings.get_index_of(&names::fold(input)).filter(|_| !is_later(input));
                    found.ok_or_else(|| Error::unknown_column("--derive", input, "the data", &known))
                };
                Origin::Derived(formula.clone(), formula.inputs().map(find).try_collect()?)
            }
            (None, Some(source)) => Origin::Source(source.to_owned()),
            (None, None) if at < width && self.rules.adds(name) => {
                Origin::Added(self.rules.version_by.first().and_then(|time| spellings.get_index_of(&names::fold(time))))
            }
            (None, None) => Origin::Read,
        };
        Ok(Column { name: name.to_owned(), role, origin })
    }
}

fn their_names(chunk: &Chunk) -> Vec<&str> {
    chunk.fields.iter().map(|field| field.name().as_str()).collect()
}
