//! What a column holds, by its name and its values.

use std::str::FromStr;

use arrow::array::StringArray;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::normal::{date, plain};
use super::words;
use crate::Error;
use crate::names::{self, has_word};

const SAMPLE: usize = 400;

/// What a column holds, which says how its values are compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// A first or middle name.
    GivenName,
    /// A family name.
    Surname,
    /// A person's whole name.
    Name,
    /// A firm's name.
    Organisation,
    /// A date of birth.
    BirthDate,
    /// A number that is one person's or firm's alone.
    Id,
    /// An email address.
    Email,
    /// A phone number.
    Phone,
    /// A street address, or a line of one.
    Address,
    /// A town, region or postcode.
    Place,
    /// Any other date.
    Date,
    /// Any other short value.
    Label,
    /// Words.
    Text,
    /// No evidence.
    Ignore,
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(given: &str) -> crate::Result<Self> {
        const EXPECTED: &str = "given-name, surname, name, organisation, birth-date, id, email, phone, address, place, \
                                date, label, text or ignore";
        serde_json::from_value(given.trim().into())
            .map_err(|_| Error::Syntax { given: given.into(), expected: EXPECTED })
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Some of a column's distinct values, the same ones in whatever order they come, and whether none repeats.
fn sample(values: &StringArray) -> (Vec<&str>, bool) {
    let filled = values.iter().flatten().map(str::trim).filter(|value| !value.is_empty());
    let mut hashed = filled.map(|value| (xxh3_64(value.as_bytes()), value)).collect_vec();
    let all = hashed.len();
    hashed.sort_unstable_by_key(|(hash, _)| *hash);
    hashed.dedup_by_key(|(hash, _)| *hash);
    (hashed.iter().take(SAMPLE).map(|(_, value)| *value).collect(), hashed.len() == all)
}

impl Kind {
    /// The kind of a column.
    pub fn of(name: &str, values: &StringArray) -> Self {
        let (sample, is_unique) = sample(values);
        let share = |test: &dyn Fn(&str) -> bool| {
            sample.iter().filter(|value| test(value)).count() as f64 / sample.len().max(1) as f64
        };
        let with_word = |test: fn(&str) -> bool| share(&|value| plain(value).split(' ').any(test));
        let joined = names::words(name).concat();
        let is = |list: &str| has_word(name, list) || list.split(' ').any(|word| word == joined);
        let digits = |value: &str| value.bytes().filter(u8::is_ascii_digit).count();
        let has_digits = share(&|value| digits(value) > 0) > 0.5;
        let is_named = is("name names nm nom");
        let word_count = |value: &str| value.split_whitespace().count();
        let years =
            sample.iter().filter_map(|value| date(value, true)?[..4].parse::<u32>().ok()).sorted().collect_vec();
        let is_date = years.len() * 10 > sample.len() * 7;
        let is_phone = |value: &str| {
            (9..=15).contains(&digits(value))
                && value.contains(['+', '(', '-', ' '])
                && !value.contains(':')
                && value.bytes().filter(u8::is_ascii_alphabetic).count() < 4
        };
        let is_firm = with_word(words::is_of_a_firm) > 0.1;
        let is_person = !has_digits && with_word(words::is_given_name) > 0.04;
        match () {
            _ if sample.is_empty() || name.starts_with('_') => Self::Ignore,
            _ if share(&|value| value.contains('@') && word_count(value) == 1) > 0.6 => Self::Email,
            _ if is("birth dob born birthdate birthday birthyear dateofbirth") && has_digits => Self::BirthDate,
            _ if is("ssn sin nino nin passport tax vat ein duns lei npi orcid licence license socsecid nationalid")
                && has_digits
                && !is_date
                && !names::is_quantity(name) =>
            {
                Self::Id
            }
            _ if is("phone telephone tel mobile cell fax") && has_digits => Self::Phone,
            _ if is("created updated modified timestamp version") || names::is_quantity(name) => Self::Ignore,
            _ if is_date && share(&|value| value.contains(':') && !value.contains("00:00:00")) > 0.5 => Self::Ignore,
            // Only births spread over a lifetime.
            _ if is_date && years[years.len() * 9 / 10] - years[years.len() / 10] > 35 && !is("death died") => {
                Self::BirthDate
            }
            _ if is_date => Self::Date,
            _ if is(
                "city town suburb state county country region province zip zipcode postcode postal postalcode locality place location",
            ) =>
            {
                Self::Place
            }
            _ if is("address addr street") && share(&|value| digits(value) == value.len()) < 0.5 => Self::Address,
            _ if share(&|value| value.contains('.') && value.parse::<f64>().is_ok()) > 0.5 => Self::Ignore,
            _ if share(&is_phone) > 0.7 => Self::Phone,
            _ if has_digits && with_word(words::is_of_a_street) > 0.3 => Self::Address,
            // A number that never repeats counts rows, and neighbouring rows are no evidence.
            _ if has_digits && is_unique && share(&|value| word_count(value) == 1) > 0.9 => Self::Ignore,
            _ if is("firstname forename givenname fname middlename first middle given")
                && !is("surname")
                && !has_digits =>
            {
                Self::GivenName
            }
            _ if is("surname lastname familyname lname last family")
                && !has_digits
                && share(&|value| word_count(value) == 1) > 0.3 =>
            {
                Self::Surname
            }
            _ if !has_digits
                && (is_firm || is("company organisation organization org employer business firm assignee")) =>
            {
                Self::Organisation
            }
            _ if is_person && share(&|value| word_count(value) == 1) > 0.8 => Self::GivenName,
            _ if is_person && share(&|value| word_count(value) <= 4 && !value.contains([';', '|', '['])) > 0.8 => {
                Self::Name
            }
            _ if is_named && !has_digits => Self::Organisation,
            _ if share(&|value| plain(value).split(' ').count() > 2) > 0.3 => Self::Text,
            _ => Self::Label,
        }
    }

    /// Whether two entities should never share a value.
    pub(super) fn identifies(self) -> bool {
        matches!(self, Self::Id | Self::Email | Self::Phone)
    }

    pub(super) fn is_name(self) -> bool {
        matches!(self, Self::GivenName | Self::Surname | Self::Name)
    }

    /// Whether values are compared as sets of words.
    pub(super) fn has_words(self) -> bool {
        matches!(self, Self::Organisation | Self::Address | Self::Text)
    }

    /// Whether people put a value of this kind into a column of the other.
    pub(super) fn is_swapped_with(self, other: Self) -> bool {
        (self.is_name() && other.is_name())
            || (self == other && matches!(self, Self::Address | Self::Phone | Self::Email))
    }
}
