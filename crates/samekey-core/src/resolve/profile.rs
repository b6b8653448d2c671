//! Which record each of an entity's values is taken from.

use std::cmp::Reverse;
use std::fmt;
use std::str::FromStr;

use arrow::array::{Array, StringArray};
use itertools::Itertools;

use super::normal::plain;
use super::words::means_blank;
use crate::values::Moment;
use crate::{Error, Result};

/// How one of an entity's records is chosen. The other two break ties.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Choice {
    /// The value that most of them have.
    #[default]
    Frequent,
    /// The highest version.
    Recent,
    /// The source that comes first.
    Priority,
}

const CHOICES: [(&str, Choice); 3] =
    [("frequent", Choice::Frequent), ("recent", Choice::Recent), ("priority", Choice::Priority)];

/// A choice for columns that come from one record, as in `street,city=recent`; or, with none, for all others.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preference {
    /// The columns.
    pub columns: Vec<String>,
    /// The choice.
    pub choice: Choice,
}

impl FromStr for Preference {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        let (columns, choice) = given.rsplit_once('=').unwrap_or(("", given));
        let columns = columns.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect();
        let expected = "frequent, recent or priority, perhaps after columns, as in street,city=recent";
        let known = CHOICES.iter().find(|(name, _)| *name == choice.trim());
        known
            .map(|&(_, choice)| Self { columns, choice })
            .ok_or_else(|| Error::Syntax { given: given.into(), expected })
    }
}

impl fmt::Display for Preference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (columns, choice) = (self.columns.join(","), CHOICES[self.choice as usize].0);
        write!(f, "{columns}{}{choice}", if columns.is_empty() { "" } else { "=" })
    }
}

crate::rules::serde_as_text!(Preference);

/// What a choice goes by, for each record.
pub struct Standing {
    /// Empty, if records have no version.
    pub versions: Vec<Option<Moment>>,
    /// Its source's place, from 0.
    pub ranks: Vec<u32>,
}

impl Standing {
    /// The one of an entity's `records` to take some columns from, unless all are blank there.
    pub fn choose(&self, records: &[u32], columns: &[&StringArray], choice: Choice) -> Option<u32> {
        let values = |record: u32| {
            columns.iter().map(
                move |column| if column.is_valid(record as usize) { column.value(record as usize).trim() } else { "" },
            )
        };
        let mut filled = records.iter().copied().filter(|&record| values(record).any(|value| !value.is_empty()));
        if records.len() == 1 {
            return filled.next();
        }
        let filled = filled
            .max_set_by_key(|&record| {
                values(record).any(|value| value.len() > 14 || !(value.is_empty() || means_blank(&plain(value))))
            })
            .into_iter();
        let filled = filled.sorted_by(|&a, &b| values(a).cmp(values(b))).collect_vec();
        let counted = filled
            .chunk_by(|&a, &b| values(a).eq(values(b)))
            .flat_map(|equal| equal.iter().map(|&record| (record, equal.len())));
        let merit = |&(record, count): &(u32, usize)| {
            let (version, rank) =
                (self.versions.get(record as usize).copied().flatten(), Reverse(self.ranks[record as usize]));
            let first = (version.filter(|_| choice == Choice::Recent), (choice == Choice::Priority).then_some(rank));
            (first, count, version, rank, Reverse(record))
        };
        counted.max_by_key(merit).map(|(record, _)| record)
    }
}
