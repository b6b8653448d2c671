//! The rules that a table's first load fixes.

mod formula;
mod syntax;

use std::collections::BTreeSet;
use std::fmt::Display;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use formula::Formula;
pub use syntax::{Assignment, Columns, Keep, Reference};

use crate::report::Code;
use crate::{Error, Result, names};

/// The column that `--source` adds as the key's first part.
pub const SOURCE: &str = "_source";

/// What a table demands of every load.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Rules {
    /// The columns that identify a record, apart from [`SOURCE`].
    pub key: Vec<String>,
    /// Whether the key starts with [`SOURCE`].
    pub sources: bool,
    /// The columns that order a key's records.
    pub version_by: Vec<String>,
    /// Which of a key's records stay. `None` is [`Keep::Latest`].
    pub keep: Option<Keep>,
    /// Further keys.
    pub unique: Vec<Columns>,
    /// Parents that each row must have.
    pub references: Vec<Reference>,
    /// Columns made from other columns.
    pub derive: Vec<Formula>,
    /// What marks a record as a delete. Any one suffices.
    pub delete_when: Vec<Assignment>,
    /// Findings accepted for good.
    pub allow: BTreeSet<Code>,
}

impl Rules {
    /// The whole key, with [`SOURCE`] where the table has sources.
    pub fn full_key(&self) -> Vec<String> {
        self.sourced(&self.key)
    }

    /// Whether the key has [`SOURCE`], be it from `--source` or as a column of the data.
    pub fn has_sources(&self) -> bool {
        self.sources || self.key.iter().any(|name| name == SOURCE)
    }

    /// `columns`, led by [`SOURCE`] where the table has sources.
    pub fn sourced(&self, columns: &[String]) -> Vec<String> {
        let lacks_source = self.has_sources() && !columns.iter().any(|name| name == SOURCE);
        lacks_source.then(|| SOURCE.to_owned()).into_iter().chain(columns.iter().cloned()).collect()
    }

    /// Whether every version of a key has a row.
    pub fn keeps_versions(&self) -> bool {
        self.keep == Some(Keep::Versions)
    }

    /// The columns in which no two stored rows may agree.
    pub fn identity(&self) -> Vec<String> {
        let versions = if self.keeps_versions() { self.version_by.as_slice() } else { &[] };
        [self.full_key().as_slice(), versions].concat()
    }

    /// The columns whose values are labels: keys, references, and what those are derived from.
    pub fn labels(&self) -> Vec<String> {
        let mut labels = self.full_key();
        labels.extend(self.unique.iter().flat_map(|unique| unique.0.clone()));
        labels.extend(self.references.iter().flat_map(|reference| reference.columns.0.clone()));
        self.with_formula_inputs(labels)
    }

    /// `columns` and the columns that they are derived from.
    pub fn with_formula_inputs(&self, mut columns: Vec<String>) -> Vec<String> {
        for formula in self.derive.iter().rev() {
            if columns.iter().any(|name| names::same(name, formula.column())) {
                columns.extend(formula.inputs().map(str::to_owned));
            }
        }
        columns
    }

    /// Refuses rules that cannot hold together.
    pub fn validate(&self) -> Result<()> {
        if let Some(twice) = self.key.iter().duplicates_by(|name| names::fold(name)).next() {
            return Err(Error::usage("--key", format!("names `{twice}` twice")));
        }
        if let Some(both) = self.version_by.iter().find(|name| self.key.iter().any(|key| names::same(key, name))) {
            let problem = format!("names `{both}`, which is in the key; for a row per version use --keep versions");
            return Err(Error::usage("--version-by", problem));
        }
        if self.keeps_versions() && self.version_by.is_empty() {
            return Err(Error::usage("--keep", "versions needs --version-by, to say what a version is"));
        }
        if self.keeps_versions() && !self.unique.is_empty() {
            return Err(Error::usage("--unique", "cannot hold with --keep versions, where a record has many rows"));
        }
        if let Some(twice) = self.derive.iter().map(Formula::column).duplicates_by(|name| names::fold(name)).next() {
            return Err(Error::usage("--derive", format!("defines `{twice}` twice")));
        }
        Ok(())
    }

    /// The stored rules, if what a later load gives agrees with them.
    pub fn agree_with(&self, given: &Self) -> Result<Self> {
        let columns = |names: &[String]| names.iter().map(|name| names::fold(name)).collect_vec();
        let differ = |flag, stored: String, given: String| {
            let stored = if stored.is_empty() { "not set".to_owned() } else { format!("`{stored}`") };
            Err(Error::RulesDiffer { flag, stored, given: format!("`{given}`") })
        };
        if !given.key.is_empty() && !columns(&given.key).iter().sorted().eq(columns(&self.key).iter().sorted()) {
            return differ("--key", self.key.join(","), given.key.join(","));
        }
        if !given.version_by.is_empty() && columns(&given.version_by) != columns(&self.version_by) {
            return differ("--version-by", self.version_by.join(","), given.version_by.join(","));
        }
        if let Some(keep) = given.keep.filter(|&keep| keep != self.keep.unwrap_or_default()) {
            return differ("--keep", self.keep.unwrap_or_default().to_string(), keep.to_string());
        }
        if given.sources && !self.sources {
            return Err(Error::usage("--source", "is not part of this table's key; leave it out, or use a new table"));
        }
        for (flag, stored, given) in [
            ("--unique", spelled(&self.unique), spelled(&given.unique)),
            ("--references", spelled(&self.references), spelled(&given.references)),
            ("--derive", spelled(&self.derive), spelled(&given.derive)),
            ("--delete-when", spelled(&self.delete_when), spelled(&given.delete_when)),
        ] {
            if let Some(new) = given.into_iter().find(|rule| !stored.iter().any(|known| names::same(known, rule))) {
                return differ(flag, stored.join(" "), new);
            }
        }
        Ok(Self { allow: &self.allow | &given.allow, ..self.clone() })
    }
}

fn spelled(rules: &[impl Display]) -> Vec<String> {
    rules.iter().map(ToString::to_string).collect()
}

/// How one source's columns are read.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// Their name for a column, and ours.
    pub rename: Vec<Assignment>,
    /// Columns left out.
    pub drop: Vec<String>,
}

impl Reading {
    /// Adds what a later load gives. A new name for a column replaces the old one.
    pub fn extend(&mut self, rename: &[Assignment], drop: &[String]) {
        for new in rename {
            match self.rename.iter_mut().find(|old| names::same(&old.column, &new.column)) {
                Some(old) => old.clone_from(new),
                None => self.rename.push(new.clone()),
            }
        }
        self.drop = self.drop.iter().chain(drop).unique_by(|name| names::fold(name)).cloned().collect();
    }

    /// Our name for their column, unless it is dropped.
    pub fn name_of<'a>(&'a self, theirs: &'a str) -> Option<&'a str> {
        let renamed = self.rename.iter().find(|rename| names::same(&rename.column, theirs));
        let ours = renamed.map_or(theirs, |rename| rename.value.trim());
        (!self.drop.iter().any(|name| names::same(name, theirs) || names::same(name, ours))).then_some(ours)
    }
}
