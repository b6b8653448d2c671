//! The page of a resolution: its weights, the sizes of its entities, and the doubtful pairs side by side.

use std::collections::BTreeMap;

use itertools::Itertools;
use samekey_core::report::thousands;
use samekey_core::resolve::{Level, Model, Rule};

use super::escaped;
use super::page::{grid, head, notes};
use crate::Resolved;

pub(crate) struct Review<'a> {
    pub resolved: &'a Resolved,
    pub model: Option<&'a Model>,
    pub rules: &'a [Rule],
    /// How many entities have each number of records.
    pub sizes: BTreeMap<usize, usize>,
    pub pairs: Vec<Pair<'a>>,
}

pub(crate) struct Pair<'a> {
    pub labels: [&'a str; 2],
    pub values: Vec<(&'a str, [&'a str; 2])>,
    pub probability: Option<f64>,
    pub is_linked: bool,
}

fn side_by_side(pair: &Pair<'_>) -> String {
    let row = |(name, [a, b]): &(&str, [&str; 2])| {
        let class =
            if a.is_empty() || b.is_empty() || a.to_lowercase() == b.to_lowercase() { "" } else { " class=\"note\"" };
        format!("<tr{class}><th>{}</th><td>{}</td><td>{}</td></tr>\n", escaped(name), escaped(a), escaped(b))
    };
    format!(
        "<table class=\"pair\"><caption>{}{}</caption>\n<tr><th></th><th>{}</th><th>{}</th></tr>\n{}</table>\n",
        if pair.is_linked { "One entity" } else { "Kept apart" },
        pair.probability.map(|own| format!(", at a probability of {own:.2}")).unwrap_or_default(),
        escaped(pair.labels[0]),
        escaped(pair.labels[1]),
        pair.values.iter().map(row).join(""),
    )
}

pub(crate) fn review(review: &Review<'_>) -> String {
    let weights = review.model.iter().flat_map(|model| &model.columns).map(|weights| {
        std::array::from_fn(|at| match at {
            0 => weights.column.clone(),
            1 => weights.kind.to_string(),
            _ => weights.bits(Level::ALL[at - 2]).map(|bits| format!("{bits:+.1}")).unwrap_or_default(),
        })
    });
    let most = review.sizes.values().copied().max().unwrap_or(1) as f64;
    let bar = |count: usize| "█".repeat((30.0 * count as f64 / most).ceil() as usize);
    let sizes =
        review.sizes.iter().map(|(&size, &count)| [thousands(size as u64), thousands(count as u64), bar(count)]);
    let ignored = review
        .resolved
        .ignored
        .iter()
        .map(|own| [own.column.clone(), own.value.clone(), thousands(own.records), own.example.clone()]);
    format!(
        "{}<p>{}.</p>\n{}{}{}{}{}<h2>Doubtful pairs</h2>\n<p>{}</p>\n{}</html>\n",
        head("Entities"),
        review.resolved,
        notes(&review.resolved.notes),
        grid(
            "Weights, in bits for a match; a rare value counts for more",
            ["Column", "Kind", "Same", "Near", "Close", "Partial", "Swapped", "Different"],
            weights
        ),
        grid("Rules", ["Any one suffices"], review.rules.iter().map(|rule| [rule.to_string()])),
        grid("Sizes", ["Records", "Entities", ""], sizes),
        grid("Values that too many records share", ["Column", "Value", "Records", "Such as"], ignored),
        if review.pairs.is_empty() {
            "There are none."
        } else {
            "To settle one, put its two records in the file of --decisions."
        },
        review.pairs.iter().map(side_by_side).join(""),
    )
}
