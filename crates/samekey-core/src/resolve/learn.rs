//! Learns a model without labels, by expectation maximisation over the candidate pairs and a sample of all others.

use itertools::Itertools;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::evidence::{Evidence, Pattern};
use super::model::{Class, LEVELS, Model, Scorer, Shares, Weights};
use super::{Kind, Level};

const MOST_CANDIDATES: usize = 100_000;
const MOST_RANDOM: usize = 400_000;
const ROUNDS: usize = 30;
/// How many pairs' worth of belief the first guesses have.
const BELIEF: f64 = 20.0;
const FIRST_CHANCE: [f64; LEVELS] = [0.002, 0.002, 0.004, 0.01, 0.001, 0.981];

type Tally = [f64; LEVELS];

/// Pairs that look alike.
struct Observed {
    pattern: Pattern,
    /// How many of all pairs they stand for.
    pairs: f64,
    is_candidate: bool,
}

fn observe(evidence: &Evidence, pairs: &[(u32, u32)], each: f64, is_candidate: bool) -> Vec<Observed> {
    let mut patterns: Vec<_> = pairs.par_iter().map(|&pair| evidence.pattern(pair)).collect();
    patterns.par_sort_unstable();
    patterns
        .into_iter()
        .dedup_with_count()
        .map(|(count, pattern)| Observed { pattern, pairs: count as f64 * each, is_candidate })
        .collect()
}

/// Whether a kind sets an entity apart from its household. A firm's name does, unless the entities are people.
fn is_own(kind: Kind, has_people: bool) -> bool {
    matches!(kind, Kind::GivenName | Kind::BirthDate | Kind::Id) || (kind == Kind::Organisation && !has_people)
}

/// The shares to start from, unless the class is like strangers in this kind.
fn first_guess(class: Class, kind: Kind, has_people: bool) -> Option<Tally> {
    const ALIKE: Tally = [0.7, 0.12, 0.06, 0.04, 0.01, 0.07];
    const OPEN: Tally = [0.5, 0.05, 0.04, 0.05, 0.01, 0.35];
    match (class, kind) {
        (Class::Match, Kind::Text | Kind::Label | Kind::Date) => Some(OPEN),
        (Class::Match, _) if is_own(kind, has_people) => Some([0.75, 0.12, 0.06, 0.04, 0.01, 0.02]),
        (Class::Match, _) => Some(ALIKE),
        _ if is_own(kind, has_people) => None,
        (Class::Colleagues, Kind::Surname) => None,
        (Class::Household, Kind::Surname | Kind::Address | Kind::Place) | (_, Kind::Place) => Some(ALIKE),
        (Class::Neighbours, kind) if kind != Kind::Label => None,
        _ => Some(OPEN),
    }
}

/// The most of the matches that may differ in a kind. Without it, any likeness among strangers would pass for a match.
fn most_different(kind: Kind, has_people: bool) -> f64 {
    match kind {
        _ if kind.is_name() || is_own(kind, has_people) => 0.25,
        Kind::Address | Kind::Place | Kind::Phone | Kind::Email => 0.6,
        _ => 1.0,
    }
}

fn shares(tally: Tally, guess: Tally, most_different: f64) -> Shares {
    let mut counts: Tally = std::array::from_fn(|level| tally[level] + BELIEF * guess[level]);
    let alike: f64 = counts[..LEVELS - 1].iter().sum();
    counts[LEVELS - 1] = counts[LEVELS - 1].min(alike * most_different / (1.0 - most_different));
    Level::ALL.into_iter().zip(counts.map(|count| count / (alike + counts[LEVELS - 1]))).collect()
}

/// The pairs that are expected in each class: in all, and at each level of each field.
fn expect(scorer: &Scorer, observed: &[Observed]) -> ([f64; 4], Vec<[Tally; 4]>) {
    let nothing = || ([0.0; 4], vec![[[0.0; LEVELS]; 4]; scorer.fields.len()]);
    let of_some = |some: &[Observed]| {
        let (mut sizes, mut tallies) = nothing();
        for Observed { pattern, pairs, is_candidate } in some {
            let mut odds = scorer.odds(pattern);
            // One drawn pair may stand for a million, and so would swamp the two small classes.
            odds[..2].iter_mut().for_each(|odds| *odds *= f64::from(*is_candidate));
            let each = pairs / (1.0 + odds.iter().sum::<f64>());
            (0..4).for_each(|class| sizes[class] += odds[class] * each);
            for (tally, cell) in tallies.iter_mut().zip(pattern).filter(|(_, cell)| cell.level != Level::Blank) {
                (0..4).for_each(|class| tally[class][cell.level as usize] += odds[class] * each);
            }
        }
        (sizes, tallies)
    };
    // Sums of fixed pieces in a fixed order are the same on any number of threads.
    let pieces: Vec<_> = observed.par_chunks(2048).map(of_some).collect();
    pieces.into_iter().fold(nothing(), |(mut sizes, mut tallies), (more, others)| {
        sizes.iter_mut().zip(more).for_each(|(size, more)| *size += more);
        tallies
            .as_flattened_mut()
            .as_flattened_mut()
            .iter_mut()
            .zip(others.as_flattened().as_flattened())
            .for_each(|(sum, more)| *sum += more);
        (sizes, tallies)
    })
}

pub(super) fn learn(evidence: &Evidence, candidates: &[(u32, u32)]) -> Model {
    let records = evidence.records.max(1) as u64;
    let all_pairs = (records as f64 * (records as f64 - 1.0) / 2.0).max(1.0);
    let drawn = (0..(8 * records).clamp(20_000, MOST_RANDOM as u64).min(all_pairs as u64))
        .map(|draw| xxh3_64(&draw.to_le_bytes()));
    let drawn = drawn.map(|hash| (((hash >> 32) % records) as u32, (u64::from(hash as u32) % records) as u32));
    let drawn = drawn.filter(|(a, b)| a != b).map(|(a, b)| (a.min(b), a.max(b))).collect_vec();
    let others = drawn.iter().copied().filter(|pair| candidates.binary_search(pair).is_err()).collect_vec();
    let sample = candidates.iter().copied().step_by(candidates.len().div_ceil(MOST_CANDIDATES).max(1)).collect_vec();
    let mut observed =
        observe(evidence, &others, (all_pairs - candidates.len() as f64) / others.len().max(1) as f64, false);
    let strangers = observed.len();
    observed.extend(observe(evidence, &sample, candidates.len() as f64 / sample.len().max(1) as f64, true));

    let has_people = evidence.fields.iter().any(|field| field.kind == Kind::GivenName);
    let has_own = evidence.fields.iter().any(|field| is_own(field.kind, has_people));
    let classes = &Class::ALL[..if has_own { 4 } else { 1 }];
    let chance = |at: usize| {
        let (mut tally, scale) = ([0.0; LEVELS], others.len() as f64 / all_pairs);
        for seen in observed[..strangers].iter().filter(|seen| seen.pattern[at].level != Level::Blank) {
            tally[seen.pattern[at].level as usize] += seen.pairs * scale;
        }
        // A level that the sample missed is taken to be just below its reach.
        shares(tally.map(|count| count + 0.3 * (others.len() as f64 / 20_000.0).min(1.0)), FIRST_CHANCE, 1.0)
    };
    let chances = (0..evidence.fields.len()).map(chance).collect_vec();
    let model = |sizes: [f64; 4], tallies: &[[Tally; 4]]| {
        let columns = evidence.fields.iter().zip(tallies).zip(&chances).map(|((field, tallies), chance)| {
            let learned = classes.iter().filter_map(|&class| {
                let most = match (class, field.kind) {
                    (Class::Match, kind) => most_different(kind, has_people),
                    (Class::Household, Kind::Address) => 0.1,
                    _ => 1.0,
                };
                Some((class, shares(tallies[class as usize], first_guess(class, field.kind, has_people)?, most)))
            });
            Weights { column: field.name.clone(), kind: field.kind, chance: chance.clone(), classes: learned.collect() }
        });
        let columns = columns.collect_vec();
        let is_used = |class: &&Class| {
            **class == Class::Match || columns.iter().any(|column| column.classes.contains_key(*class))
        };
        let share = |&class: &Class| {
            (class, ((sizes[class as usize] + if class == Class::Match { 0.5 } else { 0.05 }) / all_pairs).min(0.5))
        };
        Model { records, shares: classes.iter().filter(is_used).map(share).collect(), columns }
    };
    let first = model([records as f64 / 4.0; 4], &vec![[[0.0; LEVELS]; 4]; evidence.fields.len()]);
    let fit = |learns_households: bool| {
        (0..ROUNDS).fold(first.clone(), |last, _| {
            let (sizes, mut tallies) = expect(&Scorer::new(&last, evidence), &observed);
            tallies
                .iter_mut()
                .filter(|_| !learns_households)
                .for_each(|tally| tally[Class::Household as usize] = [0.0; LEVELS]);
            model(sizes, &tallies)
        })
    };
    // If matches differ in all that is an entity's own as often as they may, they have taken the households' place.
    let is_at_limit = |column: &Weights| {
        column.classes[&Class::Match][&Level::Different] > 0.99 * most_different(column.kind, has_people)
    };
    let free = fit(true);
    let is_usurped = has_own && free.columns.iter().filter(|column| is_own(column.kind, has_people)).all(is_at_limit);
    if is_usurped { fit(false) } else { free }
}
