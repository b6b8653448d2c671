//! The least and greatest text of a column chunk. Parquet's writer compares each value whole, twice, which takes a
//! fifth of its time; here a value's first 16 bytes nearly always settle it.

use arrow::array::{Array, ArrayRef, AsArray};
use parquet::data_type::ByteArray;
use parquet::file::statistics::Statistics;

/// Longer bounds are left out.
const LONGEST: usize = 128;

pub(super) fn text_statistics(runs: &[&ArrayRef]) -> Statistics {
    let mut bounds: Option<[(u128, &[u8]); 2]> = None;
    for texts in runs.iter().map(|run| run.as_string::<i32>()) {
        let bytes = texts.value_data();
        for (_, ends) in texts.value_offsets().windows(2).enumerate().filter(|(row, _)| texts.is_valid(*row)) {
            let (start, end) = (ends[0] as usize, ends[1] as usize);
            let text = (prefix(&bytes[start..], end - start), &bytes[start..end]);
            let [low, high] = bounds.get_or_insert([text; 2]);
            let is_in_doubt =
                |bound: &(u128, &[u8])| (text.0 == bound.0) & ((end - start > 16) | (end - start != bound.1.len()));
            if (text.0 < low.0) | (text.0 > high.0) | is_in_doubt(low) | is_in_doubt(high) {
                (*low, *high) = (text.min(*low), text.max(*high));
            }
        }
    }
    let bounds = bounds.filter(|bounds| bounds.iter().all(|(_, text)| text.len() <= LONGEST));
    let (low, high) =
        bounds.map(|[low, high]| (ByteArray::from(low.1.to_vec()), ByteArray::from(high.1.to_vec()))).unzip();
    Statistics::byte_array(low, high, None, Some(runs.iter().map(|run| run.null_count() as u64).sum()), false)
}

/// The first `length` of `bytes`, up to 16, as a number that sorts as they do.
#[inline]
fn prefix(bytes: &[u8], length: usize) -> u128 {
    let window =
        bytes.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
    u128::from_be_bytes(window) & !u128::MAX.unbounded_shr(8 * length.min(16) as u32)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::StringArray;
    use itertools::Itertools;

    use super::*;

    #[test]
    fn bounds_are_those_of_whole_values() {
        let texts = ["", "a", "a\0", "b", "0123456789abcdef", "0123456789abcdef!", "0123456789abcdef~", "\u{e9}"];
        for values in texts.into_iter().permutations(3) {
            let run: ArrayRef = Arc::new(values.iter().map(Some).chain([None]).collect::<StringArray>());
            let found = text_statistics(&[&run]);
            assert_eq!(found.min_bytes_opt(), values.iter().min().map(|text| text.as_bytes()));
            assert_eq!(found.max_bytes_opt(), values.iter().max().map(|text| text.as_bytes()));
            assert_eq!(found.null_count_opt(), Some(1));
        }
    }
}
