//! The least and greatest text of a column chunk. Parquet's writer compares each value whole, twice, which takes a
//! fifth of its time; here a number made of a value's first bytes nearly always settles it.

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use itertools::Itertools;
use parquet::data_type::ByteArray;
use parquet::file::statistics::Statistics;

/// Longer bounds are left out.
const LONGEST: usize = 128;
/// The bytes of a value that its rank holds.
const RANKED: usize = 7;

pub(super) fn text_statistics(runs: &[&ArrayRef]) -> Statistics {
    let bounds = runs.iter().filter_map(|run| bounds(run.as_string())).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let bounds = bounds.filter(|(low, high)| low.len().max(high.len()) <= LONGEST);
    let (low, high) = bounds.map(|(low, high)| (ByteArray::from(low), ByteArray::from(high))).unzip();
    Statistics::byte_array(low, high, None, Some(runs.iter().map(|run| run.null_count() as u64).sum()), false)
}

fn bounds(texts: &StringArray) -> Option<(&str, &str)> {
    let bytes = texts.value_data();
    let ranks: Vec<u64> = texts
        .value_offsets()
        .windows(2)
        .map(|ends| rank(&bytes[ends[0] as usize..], (ends[1] - ends[0]) as usize))
        .collect();
    let widen = |(low, high): (u64, u64), rank: u64| (low.min(rank), high.max(rank));
    let (low, high) = match texts.nulls() {
        Some(nulls) => nulls.valid_indices().map(|row| ranks[row]).fold((u64::MAX, 0), widen),
        None => ranks.iter().copied().fold((u64::MAX, 0), widen),
    };
    let with_rank = |wanted: u64| {
        let rows = ranks.iter().positions(move |&rank| rank == wanted).filter(|&row| texts.is_valid(row));
        rows.map(|row| texts.value(row)).take(if usize::from(wanted as u8) <= RANKED { 1 } else { usize::MAX })
    };
    with_rank(low).min().zip(with_rank(high).max())
}

/// A number that sorts as the first `length` of `bytes` do: their start, then their length or that they go on.
#[inline(always)]
fn rank(bytes: &[u8], length: usize) -> u64 {
    let word =
        bytes.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
    u64::from_be_bytes(word) & !(u64::MAX >> (8 * length.min(RANKED))) | length.min(RANKED + 1) as u64
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn bounds_are_those_of_whole_values() {
        let texts = ["", "a", "a\0", "b", "0123456", "0123456!~", "0123456~", "\u{e9}"];
        for values in texts.into_iter().permutations(3) {
            let run: ArrayRef = Arc::new(values.iter().map(Some).chain([None]).collect::<StringArray>());
            let found = text_statistics(&[&run]);
            assert_eq!(found.min_bytes_opt(), values.iter().min().map(|text| text.as_bytes()));
            assert_eq!(found.max_bytes_opt(), values.iter().max().map(|text| text.as_bytes()));
            assert_eq!(found.null_count_opt(), Some(1));
        }
    }
}
