//! The hash that finds a key. It is stored in indexes, so it is defined here and by nothing else:
//!
//! ```text
//! hash  = 0, then for each part in order: mix(hash * 0x9E3779B97F4A7C15 + part)
//! part  = null         0x6E756C6C
//!         text         XXH3-64 of the folded UTF-8
//!         bytes        XXH3-64
//!         float        the bits of the double, with one NaN and one zero
//!         anything else  the integer that Arrow holds: its low 64 bits, xor mix(what is left above them)
//! mix   = the SplitMix64 finaliser
//! ```
//!
//! Text is folded so that a key and its damaged spellings share a hash. The lookup that finds a key then also
//! finds the stored key that a spreadsheet mangled, at no further cost.

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int32Type, Int64Type};
use xxhash_rust::xxh3::xxh3_64;

use super::damage::{tidy, without_padding};
use crate::Result;

const NULL: u64 = 0x6E75_6C6C;

/// Names the way that keys hash. An index made under another name must be rebuilt.
pub fn hash_scheme() -> String {
    // Folding follows the Unicode tables, which a new compiler may extend.
    format!("1 {:?} {:?}", char::UNICODE_VERSION, unicode_normalization::UNICODE_VERSION)
}

fn mix(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    value ^ (value >> 31)
}

/// Each row's hash. Equal keys have equal hashes; equal hashes prove nothing.
pub fn hash_keys(parts: &[ArrayRef]) -> Result<Vec<u64>> {
    let mut hashes = vec![0; parts.first().map_or(0, |part| part.len())];
    for part in parts {
        match part.data_type() {
            DataType::Utf8 => add_text(&mut hashes, part.as_string()),
            DataType::Binary => {
                add(&mut hashes, part, part.as_binary::<i32>().iter().map(|bytes| bytes.map_or(0, xxh3_64)))
            }
            DataType::Int32 => {
                add(&mut hashes, part, part.as_primitive::<Int32Type>().values().iter().map(|&v| v as u64))
            }
            DataType::Float32 | DataType::Float64 => {
                let doubles = cast(part, &DataType::Float64)?;
                let bits = |&value: &f64| if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits();
                add(&mut hashes, part, doubles.as_primitive::<Float64Type>().values().iter().map(bits));
            }
            DataType::Decimal128(..) => {
                let halves = |&value: &i128| value as u64 ^ mix(((value - i128::from(value as i64)) >> 64) as u64);
                add(&mut hashes, part, part.as_primitive::<Decimal128Type>().values().iter().map(halves));
            }
            _ => {
                let integers = cast(part, &DataType::Int64)?;
                add(&mut hashes, part, integers.as_primitive::<Int64Type>().values().iter().map(|&v| v as u64));
            }
        }
    }
    Ok(hashes)
}

/// Sorts by a number that is spread as evenly as a hash: one pass deals the items nearly into place.
pub fn sort_by_hash<T: Copy>(items: &mut Vec<T>, hash: impl Fn(&T) -> u64) {
    const LONGEST_RUN: u32 = 24;
    let (low, high) = items.iter().map(&hash).fold((u64::MAX, 0), |(low, high), hash| (low.min(hash), high.max(hash)));
    if items.len() < 256 || low == high {
        return items.sort_unstable_by_key(hash);
    }
    let shift = (u64::BITS - (high - low).leading_zeros()).saturating_sub(items.len().ilog2() + 1);
    let slot = |item: &T| ((hash(item) - low) >> shift) as usize;
    let mut next = vec![0u32; ((high - low) >> shift) as usize + 1];
    items.iter().for_each(|item| next[slot(item)] += 1);
    let (mut start, mut longest) = (0, 0);
    for count in &mut next {
        longest = longest.max(*count);
        start += std::mem::replace(count, start);
    }
    let mut dealt = items.clone();
    for item in items.iter() {
        let place = &mut next[slot(item)];
        dealt[*place as usize] = *item;
        *place += 1;
    }
    *items = dealt;
    if longest > LONGEST_RUN {
        return items.sort_unstable_by_key(hash);
    }
    for at in 1..items.len() {
        let (item, mut place) = (items[at], at);
        while place > 0 && hash(&items[place - 1]) > hash(&item) {
            items[place] = items[place - 1];
            place -= 1;
        }
        items[place] = item;
    }
}

fn add(hashes: &mut [u64], part: &dyn Array, values: impl Iterator<Item = u64>) {
    let step = |hash: &mut u64, value: u64| *hash = mix(hash.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_add(value));
    let pairs = hashes.iter_mut().zip(values);
    match part.nulls().filter(|nulls| nulls.null_count() > 0) {
        None => pairs.for_each(|(hash, value)| step(hash, value)),
        Some(nulls) => pairs.zip(nulls).for_each(|((hash, value), valid)| step(hash, if valid { value } else { NULL })),
    }
}

fn add_text(hashes: &mut [u64], labels: &StringArray) {
    let offsets = labels.value_offsets();
    let start = offsets[0] as usize;
    let lowered = labels.value_data()[start..offsets[labels.len()] as usize].to_ascii_lowercase();
    let is_plain = |bytes: &[u8]| bytes.iter().fold(true, |plain, byte| plain & byte.is_ascii_graphic());
    let all_plain = is_plain(&lowered);
    let values = offsets.windows(2).enumerate().map(|(row, ends)| {
        let label = &lowered[ends[0] as usize - start..ends[1] as usize - start];
        if all_plain || is_plain(label) {
            xxh3_64(without_padding(label))
        } else {
            xxh3_64(without_padding(tidy(labels.value(row)).to_lowercase().as_bytes()))
        }
    });
    add(hashes, labels, values);
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn damaged_spellings_share_a_hash_and_other_keys_do_not() {
        let hashes = |labels: Vec<&str>| hash_keys(&[Arc::new(StringArray::from(labels))]).unwrap();
        let stored = hashes(vec!["00123", "7", "ab12", "caf\u{e9}", "a b"]);
        assert_eq!(stored, hashes(vec!["123", "7.0", " AB12", "CAFE\u{301}", "a\u{a0} b"]));
        let others = hashes(vec!["1230", "70", "ab120", "cafe", "ab"]);
        assert!(stored.iter().all(|hash| !others.contains(hash)));
    }
}
