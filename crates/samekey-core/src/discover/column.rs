//! A column as a small integer for each row, equal just where the loader would call two keys equal.

use std::hash::Hash;
use std::sync::OnceLock;

use arrow::array::{Array, ArrayRef, AsArray, StringArray, new_empty_array};
use arrow::compute::{cast, interleave};
use arrow::datatypes::{DataType, Int64Type};
use foldhash::HashMap;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use crate::Result;
use crate::key::hash_keys;
use crate::values::to_text;

/// A dictionary-encoded column.
pub struct Column {
    pub(super) name: String,
    /// What its values are, even if they are compared as text.
    pub(super) kind: DataType,
    pub(super) codes: Vec<u32>,
    /// How many rows have each code.
    pub(super) counts: Vec<u32>,
    /// The codes of null and of the text `NA`.
    pub(super) null: Option<u32>,
    pub(super) na: Option<u32>,
    parts: Vec<ArrayRef>,
    /// The part and row where each code first occurs.
    firsts: Vec<(u32, u32)>,
    labels: OnceLock<Vec<Label>>,
}

/// A value in a form that compares across columns and tables: 7 is the text `7`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Label {
    Null,
    Whole(i64),
    /// A hash of its text. That is enough to count by, and a load proves any reference anyway.
    Other(u64),
}

impl Column {
    /// Encodes the consecutive `parts` of a column whose values are of `kind`.
    pub fn new(name: &str, kind: &DataType, mut parts: Vec<ArrayRef>) -> Result<Self> {
        let is_word = |part: &ArrayRef| {
            part.data_type().is_primitive() && !matches!(part.data_type(), DataType::Decimal128(19.., _))
        };
        let are_words = parts.iter().all(is_word);
        if !are_words {
            parts = parts
                .iter()
                .map(|part| Ok(std::sync::Arc::new(to_text(part, None)?) as ArrayRef))
                .collect::<Result<_>>()?;
        }
        let (codes, counts, firsts, null, na, labels) = Default::default();
        let mut column = Self {
            name: name.to_owned(),
            kind: kind.clone(),
            codes,
            counts,
            firsts,
            null,
            na,
            labels,
            parts: parts.clone(),
        };
        column.codes.reserve_exact(parts.iter().map(|part| part.len()).sum());
        if are_words {
            let mut seen = HashMap::default();
            for (at, part) in parts.iter().enumerate() {
                // The hash of one 64-bit value is a bijection, so here it may stand for the value.
                column.add(at, hash_keys(std::slice::from_ref(part))?.into_iter(), &mut seen);
            }
        } else {
            let mut seen = HashMap::default();
            for (at, texts) in parts.iter().map(|part| part.as_string::<i32>()).enumerate() {
                column.add(at, (0..texts.len()).map(|row| texts.value(row)), &mut seen);
            }
            column.na = seen.get("NA").copied();
        }
        Ok(column)
    }

    fn add<T: Hash + Eq>(&mut self, part: usize, values: impl Iterator<Item = T>, seen: &mut HashMap<T, u32>) {
        // A column that starts out unique probably stays so, and growing a large table is most of its cost.
        if part == 1 && seen.len() * 10 > self.codes.len() * 9 {
            seen.reserve(self.codes.capacity() - seen.len());
        }
        let nulls = self.parts[part].nulls();
        for (row, value) in values.enumerate() {
            let next = self.counts.len() as u32;
            let code = *if nulls.is_some_and(|nulls| nulls.is_null(row)) {
                self.null.get_or_insert(next)
            } else {
                seen.entry(value).or_insert(next)
            };
            if code == next {
                self.counts.push(0);
                self.firsts.push((part as u32, row as u32));
            }
            self.counts[code as usize] += 1;
            self.codes.push(code);
        }
    }

    pub(super) fn distinct(&self) -> usize {
        self.counts.len()
    }

    pub(super) fn rows_with(&self, code: Option<u32>) -> usize {
        code.map_or(0, |code| self.counts[code as usize] as usize)
    }

    /// The chance that two rows picked at random agree.
    pub(super) fn agreement(&self) -> f64 {
        self.counts.iter().map(|&count| f64::from(count).powi(2)).sum::<f64>()
            / (self.codes.len().max(1) as f64).powi(2)
    }

    fn values(&self, codes: impl Iterator<Item = usize>) -> Result<ArrayRef> {
        let places = codes.map(|code| (self.firsts[code].0 as usize, self.firsts[code].1 as usize)).collect_vec();
        let parts = self.parts.iter().map(AsRef::as_ref).collect_vec();
        Ok(if places.is_empty() { new_empty_array(&DataType::Utf8) } else { interleave(&parts, &places)? })
    }

    pub(super) fn text(&self, row: u32) -> Result<Option<String>> {
        let text = to_text(&self.values([self.codes[row as usize] as usize].into_iter())?, None)?;
        Ok(text.iter().next().flatten().map(str::to_owned))
    }

    fn sampled_codes(&self) -> impl Iterator<Item = usize> {
        const SAMPLE: usize = 256;
        (0..self.distinct())
            .step_by(self.distinct() / SAMPLE + 1)
            .filter(|&code| ![self.null, self.na].contains(&Some(code as u32)))
    }

    /// Some distinct values, from all over the column.
    pub(super) fn sample(&self) -> Result<StringArray> {
        to_text(&self.values(self.sampled_codes())?, Some(0))
    }

    pub(super) fn sample_labels(&self) -> Result<Vec<Label>> {
        labels(&self.values(self.sampled_codes())?)
    }

    /// The value of each code.
    pub(super) fn labels(&self) -> Result<&[Label]> {
        if self.labels.get().is_none() {
            drop(self.labels.set(labels(&self.values(0..self.distinct())?)?));
        }
        Ok(self.labels.get().map_or(&[], Vec::as_slice))
    }
}

fn labels(values: &ArrayRef) -> Result<Vec<Label>> {
    if values.data_type().is_signed_integer() {
        let wholes = cast(values, &DataType::Int64)?;
        return Ok(wholes
            .as_primitive::<Int64Type>()
            .iter()
            .map(|whole| whole.map_or(Label::Null, Label::Whole))
            .collect());
    }
    let label = |text: &str| match text.parse::<i64>() {
        Ok(whole) if itoa::Buffer::new().format(whole) == text => Label::Whole(whole),
        _ => Label::Other(xxh3_64(text.as_bytes())),
    };
    Ok(to_text(values, None)?.iter().map(|text| text.map_or(Label::Null, label)).collect())
}
