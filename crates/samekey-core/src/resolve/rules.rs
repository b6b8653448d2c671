//! Links by rules: any one suffices, and all its columns must agree.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use rayon::prelude::*;

use super::cluster::{Edge, Why};
use super::evidence::names;
use super::field::{BLANK, Field, Ignored};
use super::{Column, Kind, Level};
use crate::{Error, Result};

/// In a block with more distinct values than this, each is compared only with those that sort near it.
const ALL_PAIRS: usize = 1000;
const WINDOW: usize = 24;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Method {
    Exact,
    Normalised,
    Fuzzy,
}

/// Columns that make two records one entity if all agree, as in `name:fuzzy,birth_date`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule(Vec<(String, Method)>);

impl FromStr for Rule {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        let part = |part: &str| {
            let (column, method) = part.rsplit_once(':').unwrap_or((part, "normalised"));
            let method = match method.trim() {
                "exact" => Method::Exact,
                "normalised" | "normalized" => Method::Normalised,
                "fuzzy" => Method::Fuzzy,
                _ => return None,
            };
            (!column.trim().is_empty()).then(|| (column.trim().to_owned(), method))
        };
        let expected = "columns with commas between, each perhaps with :exact, :normalised or :fuzzy";
        given
            .split(',')
            .map(part)
            .collect::<Option<_>>()
            .map(Self)
            .ok_or_else(|| Error::Syntax { given: given.into(), expected })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ending = |method| match method {
            Method::Exact => ":exact",
            Method::Normalised => "",
            Method::Fuzzy => ":fuzzy",
        };
        f.write_str(&self.0.iter().map(|(column, method)| format!("{column}{}", ending(*method))).join(","))
    }
}

crate::rules::serde_as_text!(Rule);

/// A rule with its columns' values.
pub(super) struct Prepared {
    strict: Vec<Field>,
    fuzzy: Vec<Field>,
}

impl Rule {
    /// The columns that it names.
    pub fn columns(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(column, _)| column.as_str())
    }

    pub(super) fn prepare(&self, columns: &[Column], most_shared: Option<usize>) -> (Prepared, Vec<Ignored>) {
        let (mut prepared, mut ignored) = (Prepared { strict: Vec::new(), fuzzy: Vec::new() }, Vec::new());
        for (name, method) in &self.0 {
            let Some(column) = columns.iter().find(|column| crate::names::same(&column.name, name)) else {
                return (Prepared { strict: Vec::new(), fuzzy: Vec::new() }, Vec::new());
            };
            let kind = if column.kind == Kind::Ignore { Kind::Label } else { column.kind };
            let mut field = Field::new(&column.name, kind, &column.values, *method == Method::Exact);
            if kind.identifies() || self.0.len() == 1 {
                ignored.extend(field.ignore_shared(names(columns), most_shared));
            }
            if *method == Method::Fuzzy { &mut prepared.fuzzy } else { &mut prepared.strict }.push(field);
        }
        (prepared, ignored)
    }
}

fn values(fields: &[Field], record: u32) -> impl Iterator<Item = u32> {
    fields.iter().map(move |field| field.of[record as usize])
}

impl Prepared {
    /// The links of the rule with this `number` of which at least one record `is_open`.
    pub fn edges(&self, number: usize, is_open: &[bool]) -> Vec<Edge> {
        let all = |record: u32| values(&self.strict, record).chain(values(&self.fuzzy, record));
        let mut records = (0..is_open.len() as u32)
            .filter(|&record| all(record).max().is_some_and(|most| most != BLANK))
            .collect_vec();
        records.par_sort_by(|&a, &b| all(a).cmp(all(b)));
        let of_block = |block: &[u32]| {
            let equals = block.chunk_by(|&a, &b| all(a).eq(all(b))).collect_vec();
            let mut edges = Vec::new();
            let mut link = |a: u32, b: u32, level: Level, is_wanted: bool| {
                let edge = Edge {
                    pair: (a.min(b), a.max(b)),
                    score: -f32::from(level as u8),
                    why: Why::Rule(number),
                    is_weak: level != Level::Same,
                };
                edges.extend((is_wanted || is_open[a as usize] || is_open[b as usize]).then_some(edge));
            };
            for equal in &equals {
                for (at, &a) in equal.iter().enumerate() {
                    equal[at + 1..].iter().take(WINDOW).for_each(|&b| link(a, b, Level::Same, false));
                }
            }
            for (a, b, level) in self.alike(&equals) {
                // Each of them has a link, so that records which are open find one. Two values are still one link.
                link(a[0], b[0], level, a.iter().chain(b).any(|&record| is_open[record as usize]));
                a[1..].iter().for_each(|&record| link(record, b[0], level, false));
                b[1..].iter().for_each(|&record| link(a[0], record, level, false));
            }
            edges
        };
        let blocks = records.par_chunk_by(|&a, &b| values(&self.strict, a).eq(values(&self.strict, b)));
        blocks.filter(|block| block.len() > 1).flat_map_iter(of_block).collect()
    }

    /// The pairs of runs of equal records whose fuzzy columns all agree.
    fn alike<'a>(&self, equals: &[&'a [u32]]) -> Vec<(&'a [u32], &'a [u32], Level)> {
        let pairs = if equals.len() <= ALL_PAIRS {
            (0..equals.len()).tuple_combinations().collect_vec()
        } else {
            // A slip leaves a value's start or its end as it was.
            let near = |(field, is_reversed): (&Field, bool)| {
                let text = |at: &usize| field.text(field.of[equals[*at][0] as usize]).bytes();
                let order = (0..equals.len())
                    .sorted_by(|a, b| if is_reversed { text(a).rev().cmp(text(b).rev()) } else { text(a).cmp(text(b)) })
                    .collect_vec();
                (0..order.len())
                    .flat_map(|at| {
                        order[at + 1..].iter().take(WINDOW).map(|&b| (order[at].min(b), order[at].max(b))).collect_vec()
                    })
                    .collect_vec()
            };
            self.fuzzy.iter().cartesian_product([false, true]).flat_map(near).sorted_unstable().dedup().collect()
        };
        let agreed = |&(a, b): &(usize, usize)| {
            let level =
                |field: &Field| field.level(field.held(equals[a][0] as usize), field.held(equals[b][0] as usize));
            self.fuzzy
                .iter()
                .map(level)
                .max()
                .filter(|worst| *worst <= Level::Close)
                .map(|worst| (equals[a], equals[b], worst))
        };
        pairs.par_iter().with_min_len(256).filter_map(agreed).collect()
    }
}
