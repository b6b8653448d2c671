//! One column's distinct values, ready to be compared.

use arrow::array::StringArray;
use foldhash::HashMap;
use indexmap::IndexSet;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::Kind;
use super::compare::{self, Letters, Level, Word};
use super::normal::{is_placeholder, normal, plain};
use super::words::is_title;

/// In place of a value's number, for a blank.
pub(super) const BLANK: u32 = u32::MAX;
/// With no names to tell people apart by, more records than this with one identifier are too many.
const MOST_SHARED: usize = 25;
/// More names than this under one identifier are no household.
const MOST_NAMES: usize = 5;

type Texts = IndexSet<Box<str>, foldhash::fast::RandomState>;

#[derive(Clone, Copy)]
struct Value {
    letters: Letters,
    /// Where its text and its words end.
    text: usize,
    words: usize,
}

/// A record's value, with what spares most comparisons a look at its text.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub value: u32,
    pub letters: Letters,
    /// How unlikely it is, in half bits, once that has been counted.
    pub rarity: u8,
}

pub(super) struct Field {
    pub name: String,
    pub kind: Kind,
    /// Each record's value, numbered in order of first use.
    pub of: Vec<u32>,
    /// A first one that is empty, so that each starts where the one before ends.
    values: Vec<Value>,
    text: String,
    words: Vec<Word>,
    vocabulary: Texts,
}

/// A value that is no evidence, since too many records have it.
pub struct Ignored {
    /// Its column.
    pub column: String,
    /// Its normal form.
    pub value: String,
    /// Whether it is known to stand for no value.
    pub is_placeholder: bool,
    /// The records that have it.
    pub records: Vec<u32>,
}

impl Field {
    pub fn new(name: &str, kind: Kind, column: &StringArray, is_exact: bool) -> Self {
        let (mut texts, mut known) = (Texts::default(), HashMap::<&str, u32>::default());
        let mut number = |raw: &str| match normal(raw, kind) {
            normal if normal.is_empty() => BLANK,
            normal => texts.insert_full(if is_exact { raw.trim().into() } else { normal.into() }).0 as u32,
        };
        // An identifier seldom repeats, so it is quicker to normalise it again than to look it up.
        let mut value =
            |raw| if kind.identifies() { number(raw) } else { *known.entry(raw).or_insert_with(|| number(raw)) };
        let of = column.iter().map(|raw| raw.map_or(BLANK, &mut value)).collect();
        let values = vec![Value { letters: Letters::default(), text: 0, words: 0 }];
        let (text, words, vocabulary) = Default::default();
        let mut field = Self { name: name.to_owned(), kind, of, values, text, words, vocabulary };
        texts.iter().for_each(|text| field.push(text));
        let mut uses = vec![0u32; field.vocabulary.len()];
        field.words.iter().for_each(|word| uses[word.id as usize] += 1);
        let all = texts.len() as f32 + 20.0;
        field.words.iter_mut().for_each(|word| word.weight = (1.0 + all / (uses[word.id as usize] as f32 + 2.0)).ln());
        field
    }

    fn push(&mut self, text: &str) {
        if self.kind.has_words() {
            let words = text.split(' ').map(|word| Word {
                id: self.vocabulary.get_index_of(word).unwrap_or_else(|| self.vocabulary.insert_full(word.into()).0)
                    as u32,
                weight: 0.0,
                letters: Letters::of(word),
                is_number: word.starts_with(|first: char| first.is_ascii_digit()),
            });
            self.words.extend(words.sorted_by_key(|word| word.id).dedup_by(|a, b| a.id == b.id));
        }
        self.text.push_str(text);
        let letters = Letters::of(if self.kind == Kind::Email { text.split('@').next().unwrap_or(text) } else { text });
        self.values.push(Value { letters, text: self.text.len(), words: self.words.len() });
    }

    /// How many distinct values it has.
    pub fn distinct(&self) -> usize {
        self.values.len() - 1
    }

    fn span(&self, value: u32) -> std::ops::Range<usize> {
        self.values[value as usize].text..self.values[value as usize + 1].text
    }

    pub fn text(&self, value: u32) -> &str {
        &self.text[self.span(value)]
    }

    fn letters(&self, value: u32) -> Letters {
        self.values[value as usize + 1].letters
    }

    fn words(&self, value: u32) -> &[Word] {
        &self.words[self.values[value as usize].words..self.values[value as usize + 1].words]
    }

    /// A value's words, the rarest first.
    pub fn rare_words(&self, value: u32) -> impl Iterator<Item = &str> {
        let words = self.words(value).iter().sorted_by(|a, b| b.weight.total_cmp(&a.weight));
        words.map(|word| &*self.vocabulary[word.id as usize])
    }

    pub fn held(&self, record: usize) -> Held {
        let value = self.of[record];
        Held { value, letters: if value == BLANK { Letters::default() } else { self.letters(value) }, rarity: 0 }
    }

    #[inline]
    pub fn level(&self, a: Held, b: Held) -> Level {
        match () {
            _ if a.value == BLANK || b.value == BLANK => Level::Blank,
            _ if a.value == b.value => Level::Same,
            _ if compare::are_far_apart(self.kind, a.letters, b.letters) => Level::Different,
            _ if self.kind.has_words() => {
                let side =
                    |own: Held| (&self.text.as_bytes()[self.span(own.value)], own.letters, self.words(own.value));
                compare::of_words(self.kind, side(a), side(b), |word| &self.vocabulary[word as usize])
            }
            _ => compare::of_values(self.kind, self.text(a.value), self.text(b.value)),
        }
    }

    /// The records that have each value.
    pub fn counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.distinct()];
        self.of.iter().filter(|value| **value != BLANK).for_each(|value| counts[*value as usize] += 1);
        counts
    }

    /// Blanks the values that too many share: more records than `most`, or else records under too many `names`.
    pub fn ignore_shared(&mut self, names: Option<&StringArray>, most: Option<usize>) -> Vec<Ignored> {
        let counts = self.counts();
        let is_filler = |value: u32| counts[value as usize] > 1 && is_placeholder(self.text(value), self.kind);
        let is_suspect = (0..)
            .zip(&counts)
            .map(|(value, &count)| count as usize > most.unwrap_or(MOST_NAMES) || is_filler(value))
            .collect_vec();
        let holders = self
            .of
            .iter()
            .copied()
            .zip(0..)
            .filter(|(value, _)| is_suspect.get(*value as usize) == Some(&true))
            .sorted_unstable()
            .collect_vec();
        let is_too_shared = |records: &[u32]| {
            let named =
                names.iter().flat_map(|names| records.iter().map(|&record| plain(names.value(record as usize))));
            let start = |name: String| {
                name.split(' ').find(|word| !word.is_empty() && !is_title(word)).map(|word| xxh3_64(word.as_bytes()))
            };
            let starts =
                named.filter_map(start).sorted_unstable().dedup_with_count().map(|(count, _)| count).collect_vec();
            let commonest = starts.iter().copied().max().unwrap_or(0);
            most.is_some()
                || (commonest * 2 < records.len() && (starts.len() > MOST_NAMES || records.len() > MOST_SHARED))
        };
        let holders = holders
            .chunk_by(|a, b| a.0 == b.0)
            .map(|run| (run[0].0, run.iter().map(|(_, record)| *record).collect_vec()));
        let ignored = holders.filter(|(value, records)| is_filler(*value) || is_too_shared(records));
        let ignored = ignored
            .map(|(value, records)| Ignored {
                column: self.name.clone(),
                value: self.text(value).to_owned(),
                is_placeholder: is_filler(value),
                records,
            })
            .collect_vec();
        ignored.iter().flat_map(|ignored| &ignored.records).for_each(|&record| self.of[record as usize] = BLANK);
        ignored
    }
}
