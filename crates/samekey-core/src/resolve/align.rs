//! Finds which columns of two sources hold the same thing under other names.

use foldhash::HashSet;
use itertools::Itertools;
use rayon::prelude::*;

use super::field::Field;
use super::{Column, Kind};
use crate::names;

/// The least share of the smaller set of values that two columns of no telling kind must have in common.
const LEAST_SHARED: f64 = 0.3;
/// Words that say that a column is about someone else.
const OTHERS: &str =
    "manager spouse partner parent mother father guardian emergency agent rep referrer owner assistant";

/// Pairs of positions in `theirs` and `ours`, each used at most once.
pub fn align(theirs: &[Column], ours: &[Column]) -> Vec<(usize, usize)> {
    let distinct = |column: &Column| {
        let field = Field::new(&column.name, column.kind, &column.values, false);
        (0..field.distinct() as u32)
            .map(|value| xxhash_rust::xxh3::xxh3_64(field.text(value).as_bytes()))
            .collect::<HashSet<_>>()
    };
    let [their_values, our_values] = [theirs, ours].map(|columns| columns.par_iter().map(distinct).collect::<Vec<_>>());
    let likeness = |(a, b): (usize, usize)| {
        let (x, y, kinds) = (&their_values[a], &our_values[b], [theirs[a].kind, ours[b].kind]);
        let (common, fewer) = (x.intersection(y).count(), x.len().min(y.len()).max(1));
        let is_vague =
            |kind: &Kind| matches!(kind, Kind::Label | Kind::Text | Kind::Place | Kind::Date | Kind::Id | Kind::Ignore);
        // Small numbers are in every table.
        let has_numbers = theirs[a]
            .values
            .iter()
            .flatten()
            .all(|value| value.trim().len() < 4 && value.trim().parse::<i16>().is_ok());
        let is_by_kind = kinds[0] == kinds[1] && !is_vague(&kinds[0]);
        let is_by_values = common as f64 >= LEAST_SHARED * fewer as f64
            && !has_numbers
            && !kinds.iter().all(|kind| *kind == Kind::Ignore)
            && (kinds[0] == kinds[1] || kinds.iter().any(is_vague));
        let is_by_name = names::words(&theirs[a].name).concat() == names::words(&ours[b].name).concat();
        let merit = common as f64 / (x.len() + y.len()).max(1) as f64
            + f64::from(is_by_kind)
            + 2.0 * f64::from(is_by_name)
            + names::likeness(&theirs[a].name, &ours[b].name) / 100.0;
        let is_anothers = |column: &Column| names::has_word(&column.name, OTHERS);
        (((is_by_kind || is_by_values) && is_anothers(&theirs[a]) == is_anothers(&ours[b])) || is_by_name)
            .then_some((merit, a, b))
    };
    let mut pairs = Vec::<(usize, usize)>::new();
    for (_, a, b) in
        (0..theirs.len()).cartesian_product(0..ours.len()).filter_map(likeness).sorted_by(|a, b| b.0.total_cmp(&a.0))
    {
        if pairs.iter().all(|taken| taken.0 != a && taken.1 != b) {
            pairs.push((a, b));
        }
    }
    pairs
}
