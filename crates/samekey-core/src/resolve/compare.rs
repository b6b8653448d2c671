//! How alike two values are.

use serde::{Deserialize, Serialize};

use super::{Kind, words};

/// How far two values agree, the best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    /// Equal once normalised.
    Same,
    /// One slip apart.
    Near,
    /// Two slips apart, a short form, or most of the words.
    Close,
    /// An initial, or some of the words.
    Partial,
    /// In another column of the other record.
    Swapped,
    /// None of those.
    Different,
    /// One has no value.
    Blank,
}

impl Level {
    /// In order.
    pub const ALL: [Self; 7] =
        [Self::Same, Self::Near, Self::Close, Self::Partial, Self::Swapped, Self::Different, Self::Blank];
}

impl std::fmt::Display for Level {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The bytes of a text in no order, so that most unlike texts are told apart without being read.
#[derive(Clone, Copy, Default)]
pub(super) struct Letters(u64);

impl Letters {
    pub fn of(text: &str) -> Self {
        Self(text.bytes().filter(|byte| *byte != b' ').fold(0, |seen, byte| {
            let (start, room) = if byte.is_ascii_digit() { (6 * (byte - b'0'), 6) } else { (2 * (byte % 32), 2) };
            let taken = ((seen >> start) as u8).trailing_ones().min(room - 1);
            seen | 1 << (u32::from(start) + taken)
        }))
    }

    /// At most twice the edits between the texts.
    pub fn apart(self, other: Self) -> u32 {
        (self.0 ^ other.0).count_ones()
    }

    /// Whether most of the shorter text's letters are in the other.
    fn mostly_shared(self, other: Self) -> bool {
        (self.0 & other.0).count_ones() * 3 >= self.0.count_ones().min(other.0.count_ones()) * 2
    }
}

/// What is left of two texts without the start and end that they share.
fn middles<'a>(a: &'a [u8], b: &'a [u8]) -> (&'a [u8], &'a [u8]) {
    let start = a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let (a, b) = (&a[start..], &b[start..]);
    let end = a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count();
    (&a[..a.len() - end], &b[..b.len() - end])
}

/// Whether at most this many insertions, deletions, changes or swaps of neighbours turn one into the other.
fn is_within(a: &[u8], b: &[u8], edits: usize) -> bool {
    if a.len().abs_diff(b.len()) > edits {
        return false;
    }
    let (a, b) = middles(a, b);
    let after = |left: usize, right: usize| is_within(&a[left..], &b[right..], edits - 1);
    a.len().max(b.len()) <= edits
        || (edits > 0
            && (after(1, 1)
                || after(1, 0)
                || after(0, 1)
                || (a.len() > 1 && b.len() > 1 && (a[0], a[1]) == (b[1], b[0]) && after(2, 2))))
}

pub(super) fn is_a_slip(a: &str, b: &str) -> bool {
    a.len().max(b.len()) > 2 && is_within(a.as_bytes(), b.as_bytes(), 1)
}

fn by_edits(a: &[u8], b: &[u8]) -> Level {
    match () {
        _ if a.len().max(b.len()) > 2 && is_within(a, b, 1) => Level::Near,
        _ if a.len().min(b.len()) > 5 && is_within(a, b, 2) => Level::Close,
        _ => Level::Different,
    }
}

fn differ_in_spaces(a: &[u8], b: &[u8]) -> bool {
    a.iter().filter(|byte| **byte != b' ').eq(b.iter().filter(|byte| **byte != b' '))
}

fn of_one_word_names(a: &str, b: &str) -> Level {
    let (short, long) = if a.len() <= b.len() { (a, b) } else { (b, a) };
    match () {
        _ if a == b => Level::Same,
        _ if is_a_slip(a, b) => Level::Near,
        _ if long.starts_with(short) => {
            if short.len() < 3 {
                Level::Partial
            } else {
                Level::Close
            }
        }
        _ if words::are_forms_of_one_name(a, b) => Level::Close,
        _ if !Letters::of(a).mostly_shared(Letters::of(b)) => Level::Different,
        _ if short.len() > 5 && is_within(a.as_bytes(), b.as_bytes(), 2) => Level::Close,
        _ => match strsim::jaro_winkler(a, b) {
            0.9.. => Level::Close,
            0.8.. => Level::Partial,
            _ => Level::Different,
        },
    }
}

fn of_names(a: &str, b: &str, kind: Kind) -> Level {
    if !a.bytes().chain(b.bytes()).any(|byte| byte == b' ') {
        return of_one_word_names(a, b);
    }
    let (mut few, mut many): (Vec<_>, Vec<_>) = (a.split(' ').take(8).collect(), b.split(' ').take(8).collect());
    if (few.len(), a) > (many.len(), b) {
        std::mem::swap(&mut few, &mut many);
    }
    // `john a` and `john b` are one edit apart, and two people.
    let has_initials = few.iter().chain(&many).any(|word| word.len() < 3) && few.len() == many.len();
    if differ_in_spaces(a.as_bytes(), b.as_bytes()) || (!has_initials && is_a_slip(a, b)) {
        return Level::Near;
    }
    let (mut whole, mut initials, mut worst) = (0, 0, Level::Same);
    for word in &few {
        let Some((level, at)) = many.iter().map(|other| of_one_word_names(word, other)).zip(0..).min() else { break };
        let is_initial = level == Level::Partial && word.len().min(many[at].len()) == 1;
        if level <= Level::Close || is_initial {
            (whole, initials) = (
                whole + usize::from(word.len() > 1 && !is_initial),
                initials + usize::from(word.len() == 1 || is_initial),
            );
            worst = worst.max(level);
            many.remove(at);
        }
    }
    match whole + initials == few.len() && (few.len() > 1 || kind != Kind::Name) {
        true if whole > 0 && (worst == Level::Same || kind == Kind::GivenName) && worst != Level::Close => Level::Near,
        true if whole > 0 => Level::Close,
        _ if whole > 0 || initials == few.len() => Level::Partial,
        _ => Level::Different,
    }
}

fn of_dates(a: &str, b: &str) -> Level {
    let (x, y) = (a.as_bytes(), b.as_bytes());
    let are_whole = x.len() == 8 && y.len() == 8;
    let is_same_year = x.len() >= 4 && x.get(..4) == y.get(..4);
    let is_vague = |date: &[u8]| matches!(&date[4..], b"" | b"0101" | b"0000");
    match () {
        _ if is_a_slip(a, b) || (are_whole && is_same_year && x[4..6] == y[6..] && x[6..] == y[4..6]) => Level::Near,
        _ if is_same_year && (is_vague(x) || is_vague(y)) => Level::Close,
        _ if are_whole && x.iter().zip(y).filter(|(x, y)| x != y).count() == 2 => Level::Partial,
        _ => Level::Different,
    }
}

/// Namesakes have addresses that differ in a number or the domain, so only a slip in the letters is near.
fn of_emails(a: &str, b: &str) -> Level {
    let (x, y) = middles(a.as_bytes(), b.as_bytes());
    match () {
        _ if is_a_slip(a, b) && !x.iter().chain(y).any(u8::is_ascii_digit) => Level::Near,
        _ if a.split('@').next() == b.split('@').next() => Level::Partial,
        _ => Level::Different,
    }
}

/// Whether two values are different by their letters alone.
pub(super) fn are_far_apart(kind: Kind, a: Letters, b: Letters) -> bool {
    match kind {
        Kind::Surname => !a.mostly_shared(b),
        Kind::Email => a.apart(b) > 2,
        Kind::Id | Kind::Phone | Kind::Place | Kind::Label => a.apart(b) > 4,
        _ => false,
    }
}

/// The level of two unequal values that are not sets of words.
pub(super) fn of_values(kind: Kind, a: &str, b: &str) -> Level {
    match kind {
        Kind::GivenName | Kind::Surname | Kind::Name => of_names(a, b, kind),
        Kind::BirthDate | Kind::Date => of_dates(a, b),
        Kind::Email => of_emails(a, b),
        _ => by_edits(a.as_bytes(), b.as_bytes()),
    }
}

/// One word of a value, and how much it tells.
#[derive(Clone, Copy)]
pub(super) struct Word {
    pub id: u32,
    pub weight: f32,
    pub letters: Letters,
    pub is_number: bool,
}

/// The level of two unequal values by the weight of the words that they share. Each side is in order of `id`.
pub(super) fn of_words<'a>(
    kind: Kind,
    a: (&[u8], Letters, &[Word]),
    b: (&[u8], Letters, &[Word]),
    text: impl Fn(u32) -> &'a str,
) -> Level {
    let (few, many) = if (a.2.len(), a.0.len()) <= (b.2.len(), b.0.len()) { (a.2, b.2) } else { (b.2, a.2) };
    let (mut shared, mut shares_number) = (0.0, false);
    for word in few {
        let is_alike = |other: &&Word| {
            !other.is_number && word.letters.apart(other.letters) <= 2 && {
                let (word, other) = (text(word.id), text(other.id));
                word.len().min(other.len()) > 3 && is_a_slip(word, other)
            }
        };
        if many.binary_search_by_key(&word.id, |other| other.id).is_ok() {
            (shared, shares_number) = (shared + 2.0 * word.weight, shares_number || word.is_number);
        } else if !word.is_number && many.len() <= 16 {
            shared += many.iter().find(is_alike).map_or(0.0, |other| 0.9 * (word.weight + other.weight));
        }
    }
    let weight = |words: &[Word]| words.iter().map(|word| word.weight).sum::<f32>();
    let numbers_differ = !shares_number && [few, many].iter().all(|words| words.iter().any(|word| word.is_number));
    let (dice, inside) = (shared / (weight(few) + weight(many)), shared / 2.0 / weight(few).min(weight(many)));
    let spelling = match a.1.apart(b.1) {
        0 if differ_in_spaces(a.0, b.0) => Level::Near,
        ..=4 if a.0.len().min(b.0.len()) > 5 => by_edits(a.0, b.0),
        _ => Level::Different,
    };
    let level = match () {
        _ if dice >= 0.85 => Level::Near,
        _ if dice >= 0.65 || (inside >= 0.85 && dice >= 0.45) => Level::Close,
        _ if dice >= if kind == Kind::Text { 0.15 } else { 0.35 } => Level::Partial,
        _ => Level::Different,
    };
    level.min(spelling).max(if numbers_differ { Level::Partial } else { Level::Same })
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn edits_are_counted_as_a_library_counts_them() {
        let texts = (0..5).flat_map(|length| std::iter::repeat_n("abc".chars(), length).multi_cartesian_product());
        let texts = texts.map(String::from_iter).collect_vec();
        for (a, b) in texts.iter().cartesian_product(&texts) {
            for edits in 0..3 {
                assert_eq!(
                    is_within(a.as_bytes(), b.as_bytes(), edits),
                    strsim::osa_distance(a, b) <= edits,
                    "{a} {b}"
                );
            }
            assert!(Letters::of(a).apart(Letters::of(b)) as usize <= 2 * strsim::osa_distance(a, b));
        }
    }
}
