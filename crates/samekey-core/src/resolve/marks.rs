//! The small words that are there to tell namesakes apart: `Mr` and `Mrs`, `Jr` and `Sr`, `Fund I` and `Fund II`.

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::normal::plain;
use super::{Column, Kind};

/// A record's title and numeral, each 0 if it has none.
#[derive(Clone, Copy, Default)]
pub(super) struct Marks([u8; 2]);

const NUMERALS: [&str; 8] = ["i", "ii", "iii", "iv", "v", "vi", "vii", "viii"];

impl Marks {
    pub fn of_each(columns: &[Column], records: usize) -> Vec<Self> {
        let has_people = columns.iter().any(|column| column.kind.is_name());
        let is_own =
            |column: &&Column| if has_people { column.kind.is_name() } else { column.kind == Kind::Organisation };
        let names: Vec<_> = columns.iter().filter(is_own).collect();
        let of_record = |record: usize| {
            let mut marks = Self::default();
            for name in names.iter().map(|column| column.values.value(record)).filter(|name| name.contains(' ')) {
                for word in plain(name).split(' ') {
                    let numeral = NUMERALS.iter().position(|numeral| *numeral == word).map(|at| at as u8 + 1);
                    match (word, has_people) {
                        ("mr" | "sir", true) => marks.0[0] = 1,
                        ("mrs" | "ms" | "miss", true) => marks.0[0] = 2,
                        ("sr", true) => marks.0[1] = 1,
                        ("jr", true) => marks.0[1] = 2,
                        // One letter in a person's name is an initial.
                        _ if numeral.is_some() && (word.len() > 1 || !has_people) => marks.0[1] = numeral.unwrap_or(0),
                        (_, false) if word.parse::<u64>().is_ok() => {
                            marks.0[1] = word.parse().unwrap_or(xxh3_64(word.as_bytes()) as u8)
                        }
                        _ => {}
                    }
                }
            }
            marks
        };
        (0..records).into_par_iter().map(of_record).collect()
    }

    pub fn clash(self, other: Self) -> bool {
        self.0.into_iter().zip(other.0).any(|(a, b)| a != 0 && b != 0 && a != b)
    }
}
