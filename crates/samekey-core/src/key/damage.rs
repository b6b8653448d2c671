//! The ways that a key is damaged on its way through other programs.

use std::fmt;

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;

/// How a new key differs from a stored key that it may have been.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Damage {
    /// Only in spaces or Unicode form.
    Spacing,
    /// The stored key has this many characters, and zeros in front that the new one lacks.
    ZerosLost(usize),
    /// Both spell one truth value, as `True` from pandas and `true` from Parquet do.
    Truth,
    /// The new key ends in `.0`.
    PointZero,
    /// The stored key is all in lower case, and the new one is not.
    Raised,
    /// The stored key is all in upper case, and the new one is not.
    Lowered,
}

impl Damage {
    /// The damage that would have turned `stored` into `new`, if any would.
    pub fn between(new: &str, stored: &str) -> Option<Self> {
        let (new, stored) = (tidy(new), tidy(stored));
        let zeros = |label: &str| label.bytes().take_while(|&byte| byte == b'0').count();
        if new == stored {
            return Some(Self::Spacing);
        }
        if without_padding(new.to_lowercase().as_bytes()) != without_padding(stored.to_lowercase().as_bytes()) {
            return None;
        }
        if ["true", "false"].iter().any(|word| new.eq_ignore_ascii_case(word) && stored.eq_ignore_ascii_case(word)) {
            return Some(Self::Truth);
        }
        let lost = (zeros(&new) < zeros(&stored)).then(|| Self::ZerosLost(stored.chars().count()));
        let others = [Self::PointZero, Self::Raised, Self::Lowered].into_iter();
        others.chain(lost).find(|damage| damage.pattern_holds(&stored) && !damage.pattern_holds(&new))
    }

    /// Whether a key follows the pattern that this damage breaks. It is damage only if all stored keys do.
    pub fn pattern_holds(self, label: &str) -> bool {
        match self {
            Self::Spacing => true,
            Self::Truth => label.eq_ignore_ascii_case("true") || label.eq_ignore_ascii_case("false"),
            Self::ZerosLost(width) => label.chars().count() == width,
            Self::PointZero => without_point_zero(label.as_bytes()).len() == label.len(),
            Self::Raised => !label.chars().any(char::is_uppercase),
            Self::Lowered => !label.chars().any(char::is_lowercase),
        }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Spacing => "but for spaces or Unicode form",
            Self::ZerosLost(_) => "with its leading zeros lost",
            Self::PointZero => "with .0 added",
            Self::Truth | Self::Raised | Self::Lowered => "with its letter case changed",
        })
    }
}

/// Trimmed, in NFC, and with each run of white space as one space.
pub(super) fn tidy(label: &str) -> String {
    let spaced = label.split_whitespace().join(" ");
    if spaced.is_ascii() { spaced } else { spaced.nfc().collect() }
}

/// Without zeros in front or `.0` behind.
#[inline]
pub(super) fn without_padding(label: &[u8]) -> &[u8] {
    let label = without_point_zero(label);
    &label[label.iter().take_while(|&&byte| byte == b'0').count()..]
}

#[inline]
fn without_point_zero(label: &[u8]) -> &[u8] {
    label.strip_suffix(b".0").unwrap_or(label)
}
