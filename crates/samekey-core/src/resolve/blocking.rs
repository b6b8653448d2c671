//! Finds the pairs that are worth comparing: those that share one rare thing, or two that are rare together.

use foldhash::HashMap;
use itertools::Itertools;
use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::Kind;
use super::evidence::Evidence;
use super::field::{BLANK, Field};

/// In a larger block, a record meets only this many on each side.
const WINDOW: usize = 8;
/// About how many strangers a record may meet, over all passes.
const STRANGERS: f32 = 24.0;
/// A block is kept if it is this many times the size that chance would give it.
const LIFT: f32 = 8.0;
const MOST_HANDLES: usize = 4;

/// Something to find a value by: itself, its start or a word of it.
#[derive(Clone, Copy, Default)]
struct Handle {
    hash: u32,
    /// The records that have it. None, for an unused place.
    count: u32,
}

/// Fields whose values may be swapped, and each record's handles in them.
struct Group {
    width: usize,
    handles: Vec<Handle>,
    is_name: bool,
}

fn hash(text: &str) -> u32 {
    xxh3_64(text.as_bytes()) as u32
}

/// With few fields a slip in each is likely, so their starts are handles too.
fn hashes(field: &Field, value: u32, has_few_fields: bool) -> Vec<u32> {
    let text = field.text(value);
    let start = |letters: usize| {
        has_few_fields.then(|| !hash(text.char_indices().nth(letters).map_or(text, |(end, _)| &text[..end])))
    };
    match field.kind {
        kind if kind.has_words() => {
            [hash(text)].into_iter().chain(field.rare_words(value).take(8).map(hash)).unique().collect()
        }
        Kind::GivenName => text.split(' ').take(1).map(hash).chain(start(1)).collect(),
        Kind::Surname => [hash(text)].into_iter().chain(start(3)).collect(),
        Kind::BirthDate => [hash(text)].into_iter().chain(start(4)).collect(),
        _ => vec![hash(text)],
    }
}

impl Group {
    fn new(fields: &[&Field], records: usize, has_few_fields: bool) -> Self {
        let of_field = |field: &&Field| {
            (0..field.distinct() as u32).map(|value| hashes(field, value, has_few_fields)).collect_vec()
        };
        let (hashes, mut counts) = (fields.iter().map(of_field).collect_vec(), HashMap::<u32, u32>::default());
        for (field, hashes) in fields.iter().zip(&hashes) {
            for (hashes, count) in hashes.iter().zip(field.counts()) {
                hashes.iter().for_each(|hash| *counts.entry(*hash).or_default() += count);
            }
        }
        let most = if has_few_fields { MOST_HANDLES } else { MOST_HANDLES / 2 };
        let each = hashes.iter().flatten().map(Vec::len).max().unwrap_or(0).clamp(1, most);
        let shared = |hashes: &Vec<u32>| {
            let shared =
                hashes.iter().map(|&hash| Handle { hash, count: counts[&hash] }).filter(|handle| handle.count > 1);
            shared.pad_using(each, |_| Handle::default()).take(each).collect_vec()
        };
        let width = each * fields.len();
        let mut handles = vec![Handle::default(); width * records];
        for (at, (field, hashes)) in fields.iter().zip(&hashes).enumerate() {
            let of_values = hashes.iter().flat_map(shared).collect_vec();
            for (row, &value) in handles.chunks_mut(width).zip(&field.of).filter(|(_, value)| **value != BLANK) {
                row[at * each..][..each].copy_from_slice(&of_values[value as usize * each..][..each]);
            }
        }
        Self { width, handles, is_name: fields[0].kind.is_name() || fields[0].kind == Kind::Organisation }
    }

    fn of(&self, record: u32) -> &[Handle] {
        &self.handles[record as usize * self.width..][..self.width]
    }
}

/// A record in a block.
#[derive(Clone, Copy)]
struct Entry {
    block: u64,
    record: u32,
    /// The fewest records that make its block worth comparing.
    least: u32,
}

struct Passes<'a> {
    evidence: &'a Evidence,
    is_open: &'a [bool],
    /// The open records, if they are few enough that only their blocks should be gathered.
    few: Option<Vec<u32>>,
    /// How many records a block may have by chance.
    chance: f32,
}

impl Passes<'_> {
    fn entries(&self, first: &Group, second: &Group, record: u32, mut found: impl FnMut(Entry)) {
        let (is_one, alone) = (std::ptr::eq(first, second), WINDOW as f32 + 2.0 * self.chance);
        let spread = |handle: &Handle| {
            u64::from(handle.hash)
                .wrapping_mul(0x9E37_79B9_7F4A_7C15)
                .rotate_left(29)
                .wrapping_mul(0xD6E8_FEB8_6659_FD93)
        };
        for (at, a) in first.of(record).iter().enumerate() {
            if a.count as f32 <= alone {
                if is_one && a.count > 0 {
                    found(Entry { block: spread(a), record, least: 2 });
                }
                continue;
            }
            for b in second.of(record)[if is_one { at + 1 } else { 0 }..].iter().filter(|b| b.count as f32 > alone) {
                let expected = a.count as f32 * b.count as f32 / self.evidence.records as f32;
                let least = if expected <= self.chance { 2.0 } else { (LIFT * expected).max(WINDOW as f32) };
                if expected <= self.chance
                    || ((first.is_name || second.is_name) && least <= a.count.min(b.count) as f32)
                {
                    found(Entry { block: spread(a).wrapping_add(spread(b)), record, least: least as u32 });
                }
            }
        }
    }

    fn pass(&self, first: &Group, second: &Group) -> Vec<(u32, u32)> {
        let wanted = self.few.as_ref().map(|few| {
            let mut blocks = foldhash::HashSet::default();
            few.iter().for_each(|&record| self.entries(first, second, record, |entry| _ = blocks.insert(entry.block)));
            blocks
        });
        let mut entries = Vec::new();
        for record in 0..self.evidence.records as u32 {
            self.entries(first, second, record, |entry| {
                if wanted.as_ref().is_none_or(|wanted| wanted.contains(&entry.block)) {
                    entries.push(entry);
                }
            });
        }
        self.pairs(entries)
    }

    fn pairs(&self, mut entries: Vec<Entry>) -> Vec<(u32, u32)> {
        entries.sort_unstable_by_key(|entry| entry.block);
        let mut pairs = Vec::new();
        for block in entries.chunk_by_mut(|a, b| a.block == b.block).filter(|block| block.len() > 1) {
            if block.iter().any(|entry| block.len() < entry.least as usize) {
                continue;
            }
            if block.len() > WINDOW + 1 {
                let values = |entry: &Entry| self.evidence.values(entry.record).chain([entry.record]);
                block.sort_unstable_by(|a, b| values(a).cmp(values(b)));
            }
            for (at, a) in block.iter().map(|entry| entry.record).enumerate() {
                let others = block[at + 1..].iter().take(WINDOW).map(|entry| entry.record);
                pairs.extend(
                    others
                        .filter(|&b| a != b && (self.is_open[a as usize] || self.is_open[b as usize]))
                        .map(|b| (a.min(b), a.max(b))),
                );
            }
        }
        pairs
    }
}

/// The pairs, ascending, of which at least one record `is_open`.
pub(super) fn candidates(evidence: &Evidence, is_open: &[bool]) -> Vec<(u32, u32)> {
    let has_few_fields = evidence.fields.len() <= 6;
    let families = evidence
        .fields
        .chunk_by(|a, b| a.kind.is_swapped_with(b.kind))
        .map(|fields| fields.iter().collect_vec())
        .collect_vec();
    let groups: Vec<_> = families
        .par_iter()
        .with_max_len(1)
        .map(|fields| Group::new(fields, evidence.records, has_few_fields))
        .collect();
    let both =
        (0..groups.len()).flat_map(|first| (first..groups.len()).map(move |second| (first, second))).collect_vec();
    let open = is_open.iter().positions(|is_open| *is_open).map(|record| record as u32).collect_vec();
    let few = (open.len() * 8 < evidence.records).then_some(open);
    let passes = Passes { evidence, is_open, few, chance: (STRANGERS / both.len() as f32).min(8.0) };
    // Records that agree in everything meet, however common each of their values is.
    let whole = |record| Entry {
        block: evidence
            .values(record)
            .fold(0, |hash: u64, value| (hash.rotate_left(23) ^ u64::from(value)).wrapping_mul(0x9E37_79B9_7F4A_7C15)),
        record,
        least: 2,
    };
    let sorted = |mut pairs: Vec<(u32, u32)>| {
        pairs.sort_unstable_by_key(|&(a, b)| u64::from(a) << 32 | u64::from(b));
        pairs.dedup();
        pairs
    };
    let joined = |a: Vec<(u32, u32)>, b: Vec<(u32, u32)>| a.into_iter().merge(b).dedup().collect();
    let found = both
        .par_iter()
        .with_max_len(1)
        .map(|&(first, second)| sorted(passes.pass(&groups[first], &groups[second])))
        .reduce(Vec::new, joined);
    joined(found, sorted(passes.pairs((0..evidence.records as u32).map(whole).collect())))
}
