//! Finds the records that are one entity: by rules, or by a model that it learns from them.
//!
//! Records are numbered in the order of their sources and keys, and all that is sampled goes by those numbers. So the
//! outcome depends neither on the order of rows nor on threads.

mod align;
mod blocking;
mod cluster;
mod compare;
mod evidence;
mod field;
mod ids;
mod kind;
mod learn;
mod marks;
mod model;
mod normal;
mod profile;
mod rules;
mod words;

pub use align::align;
use arrow::array::StringArray;
use cluster::Groups;
pub use cluster::{Edge, Why};
pub use compare::Level;
use evidence::Evidence;
pub use evidence::MOST_FIELDS;
pub use field::Ignored;
use foldhash::{HashMap, HashSet};
pub use ids::{Numbered, Register};
use itertools::Itertools;
pub use kind::Kind;
use marks::Marks;
use model::Scorer;
pub use model::{Class, Model, Shares, Weights};
pub use profile::{Choice, Preference, Standing};
use rayon::prelude::*;
pub use rules::Rule;

/// Within this many bits of even odds, a pair is doubtful, and a link is weak.
const DOUBT: f32 = 5.0;
/// Counting values by entity raises no pair's score by more than about this.
const REACH: f32 = 12.0;
/// Two groups are joined unless the pairs across them score this far below even odds, on average.
const DISSENT: f32 = 8.0;
/// The score of a pair that looks like a match and may not be one: low enough not to link, and high enough to be shown.
const BARRED: f32 = -1.0;
const MOST_DOUBTFUL: usize = 50;

/// One column of all the records.
#[derive(Debug, Clone)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// What it holds.
    pub kind: Kind,
    /// Its values.
    pub values: StringArray,
}

impl Column {
    /// With its dates spelled one way, by the order of day and month that each of the `sources` shows.
    #[must_use]
    pub fn with_settled_dates(self, sources: &StringArray) -> Self {
        let is_doubtful = |text: &&str| text.bytes().take(3).any(|byte| b"/.-".contains(&byte));
        if !matches!(self.kind, Kind::BirthDate | Kind::Date)
            || !self.values.iter().flatten().any(|text| is_doubtful(&text))
        {
            return self;
        }
        let dated = sources.iter().zip(&self.values).collect_vec();
        let values = dated.chunk_by(|a, b| a.0 == b.0).flat_map(|source| {
            let is_day_first = normal::is_day_first(source.iter().filter_map(|(_, text)| *text));
            source.iter().map(move |(_, text)| {
                text.map(|text| normal::date(text, is_day_first).unwrap_or_else(|| text.to_owned()))
            })
        });
        Self { values: values.collect_vec().into(), ..self }
    }
}

/// Some records, and what is known of them.
pub struct Problem<'a> {
    /// Their values, without their keys.
    pub columns: &'a [Column],
    /// The id that each had.
    pub before: &'a [Option<i64>],
    /// Whether each must be placed anew. The others stay together, unless one of their entity is open.
    pub is_open: &'a [bool],
    /// Each one's source, if that has no duplicates.
    pub clean_sources: &'a [Option<u32>],
    /// Pairs that are one entity.
    pub must: &'a [(u32, u32)],
    /// Pairs that are not.
    pub cannot: &'a [(u32, u32)],
    /// If there are any, they decide in place of a model.
    pub rules: &'a [Rule],
    /// A model to use, in place of learning one.
    pub model: Option<&'a Model>,
    /// The most records that may share an identifier.
    pub most_shared: Option<usize>,
}

/// The entities.
#[derive(Default)]
pub struct Linked {
    /// For each record, the one that stands for its entity.
    pub leaders: Vec<u32>,
    /// Whether it was placed anew.
    pub is_open: Vec<bool>,
    /// Its strongest new link.
    pub links: Vec<Option<Edge>>,
    /// For each link of the model, a digit for the [`Level`] of each of the model's columns.
    pub levels: Vec<Option<Box<str>>>,
    /// The model, unless rules decided.
    pub model: Option<Model>,
    /// The values that too many records share.
    pub ignored: Vec<Ignored>,
    /// The pairs that are nearest to even odds, and links that were held back.
    pub doubtful: Vec<Edge>,
}

impl Problem<'_> {
    /// Finds the entities.
    pub fn link(&self) -> Linked {
        if self.rules.is_empty() { self.by_model() } else { self.by_rules() }
    }

    /// Which records are placed anew, and the groups that the others start in.
    fn start(&self, ignored: &[Ignored]) -> (Vec<bool>, Vec<u32>) {
        // A value may have linked its first holders, before it came to be shared by too many.
        let spoiled = ignored.iter().filter(|ignored| {
            !ignored.is_placeholder && ignored.records.iter().any(|&record| self.is_open[record as usize])
        });
        let open = self
            .is_open
            .iter()
            .positions(|is_open| *is_open)
            .chain(spoiled.flat_map(|ignored| &ignored.records).map(|&record| record as usize));
        let decided = self
            .must
            .iter()
            .map(|&(a, b)| [a as usize, b as usize])
            .filter(|ends| ends.iter().any(|&end| self.is_open[end]));
        let open = open.chain(decided.flatten());
        let (opened, mut leaders) =
            (open.filter_map(|record| self.before[record]).collect::<HashSet<i64>>(), HashMap::default());
        let place = |(record, id): (u32, &Option<i64>)| match id.filter(|id| !opened.contains(id)) {
            Some(id) => (false, *leaders.entry(id).or_insert(record)),
            None => (true, record),
        };
        (0..).zip(self.before).map(place).unzip()
    }

    fn group(&self, start: Vec<u32>, mut edges: Vec<Edge>, judge: cluster::Judge<'_>) -> Groups<'_> {
        let decided = |&(a, b): &(u32, u32)| Edge {
            pair: (a.min(b), a.max(b)),
            score: f32::INFINITY,
            why: Why::Decision,
            is_weak: false,
        };
        edges.extend(self.must.iter().map(decided));
        let mut groups = Groups::new(start, self.clean_sources, self.cannot);
        groups.join(&mut edges, judge);
        groups
    }

    fn by_rules(&self) -> Linked {
        let (rules, ignored): (Vec<_>, Vec<_>) =
            self.rules.par_iter().map(|rule| rule.prepare(self.columns, self.most_shared)).unzip();
        let ignored = ignored
            .into_iter()
            .flatten()
            .unique_by(|ignored| (ignored.column.clone(), ignored.value.clone()))
            .collect_vec();
        let (is_open, start) = self.start(&ignored);
        let edges = rules.iter().enumerate().flat_map(|(number, rule)| rule.edges(number, &is_open)).collect();
        let Groups { leader, links, mut held_back, .. } = self.group(start, edges, &|_| true);
        held_back.truncate(MOST_DOUBTFUL);
        Linked { leaders: leader, is_open, links, ignored, doubtful: held_back, ..Linked::default() }
    }

    fn by_model(&self) -> Linked {
        let (mut evidence, ignored) = Evidence::new(self.columns, self.before.len(), self.most_shared);
        let (is_open, start) = self.start(&ignored);
        evidence.count(&start);
        let mut pairs = blocking::candidates(&evidence, &is_open);
        let model = self.model.cloned().unwrap_or_else(|| learn::learn(&evidence, &pairs));
        let scorer = Scorer::new(&model, &evidence);
        let marks = Marks::of_each(self.columns, self.before.len());
        let clash = |&(a, b): &(u32, u32)| marks[a as usize].clash(marks[b as usize]);
        let mut round = |evidence: &Evidence| {
            let score = |pair| {
                let pattern = evidence.pattern(pair);
                let score = scorer.score(&pattern);
                if score > BARRED && (clash(&pair) || !scorer.may_link(evidence, &pattern)) { BARRED } else { score }
            };
            let edge = |&pair: &(u32, u32)| {
                Some(score(pair)).filter(|score| *score > -REACH).map(|score| Edge {
                    pair,
                    score,
                    why: Why::Model,
                    is_weak: score < DOUBT,
                })
            };
            let edges: Vec<Edge> = pairs.par_iter().filter_map(edge).collect();
            pairs = edges.iter().map(|edge| edge.pair).collect();
            let judge = |across: &[(u32, u32)]| {
                !across.iter().any(clash)
                    && across.iter().map(|&pair| score(pair).min(2.0 * DOUBT) + DISSENT).sum::<f32>() > 0.0
            };
            (self.group(start.clone(), edges.iter().filter(|edge| edge.score > 0.0).copied().collect(), &judge), edges)
        };
        let first = round(&evidence).0.leader;
        evidence.count(&first);
        let (Groups { leader, links, held_back, .. }, edges) = round(&evidence);

        let doubtful = edges.into_iter().filter(|edge| edge.score.abs() < DOUBT).chain(held_back);
        let doubtful = doubtful
            .k_smallest_by(MOST_DOUBTFUL, |a, b| a.score.abs().total_cmp(&b.score.abs()).then(a.pair.cmp(&b.pair)));
        let doubtful = doubtful.dedup_by(|a, b| a.pair == b.pair).collect();
        let places = model
            .columns
            .iter()
            .map(|column| evidence.fields.iter().position(|field| crate::names::same(&field.name, &column.column)))
            .collect_vec();
        let levels = |link: &Option<Edge>| {
            let pattern = evidence.pattern(link.filter(|link| link.why == Why::Model)?.pair);
            Some(
                places
                    .iter()
                    .map(|at| char::from(b'0' + at.map_or(Level::Blank, |at| pattern[at].level) as u8))
                    .collect(),
            )
        };
        Linked {
            leaders: leader,
            is_open,
            levels: links.par_iter().map(levels).collect(),
            links,
            model: Some(model),
            ignored,
            doubtful,
        }
    }
}

/// The first of `cannot` that `must` joins.
pub fn contradicted(records: usize, must: &[(u32, u32)], cannot: &[(u32, u32)]) -> Option<(u32, u32)> {
    let (before, clean_sources) = (&vec![None; records], &vec![None; records]);
    let problem = Problem {
        columns: &[],
        before,
        is_open: &[],
        clean_sources,
        must,
        cannot: &[],
        rules: &[],
        model: None,
        most_shared: None,
    };
    let leaders = problem.group((0..records as u32).collect(), Vec::new(), &|_| true).leader;
    cannot.iter().copied().find(|&(a, b)| leaders[a as usize] == leaders[b as usize])
}
