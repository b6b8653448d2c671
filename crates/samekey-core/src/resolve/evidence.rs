//! What two records have in common, column by column.

use arrow::array::{Array, StringArray};
use itertools::Itertools;
use rayon::prelude::*;

use super::compare::{Level, is_a_slip};
use super::field::{BLANK, Field, Held, Ignored};
use super::normal::split_name;
use super::{Column, Kind};

/// The most columns that are weighed.
pub const MOST_FIELDS: usize = 24;
/// A small file is taken for part of a world with this many more entities, in which its values are rare.
const UNSEEN: f32 = 200.0;
/// How much less often two entities have one identifier than its count suggests.
const IDENTIFIER_ODDS: f32 = 100.0;

/// One column of a pair.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Cell {
    pub level: Level,
    /// How unlikely the commoner of two alike values is, in half bits.
    pub rarity: u8,
}

pub(super) type Pattern = [Cell; MOST_FIELDS];

pub(super) struct Evidence {
    pub fields: Vec<Field>,
    pub records: usize,
    /// The values of each record in turn, so that a pair costs few misses of the cache.
    rows: Vec<Held>,
    /// For each field, those that its values stray into.
    partners: Vec<Vec<usize>>,
}

/// The column that best tells one entity from its relatives.
pub(super) fn names(columns: &[Column]) -> Option<&StringArray> {
    let kinds = [Kind::GivenName, Kind::Name, Kind::Surname, Kind::Organisation];
    kinds.iter().find_map(|kind| columns.iter().find(|column| column.kind == *kind)).map(|column| &column.values)
}

/// The columns to weigh, with whole names taken apart to fill in for given names and surnames.
fn weighed(columns: &[Column]) -> Vec<Column> {
    let mut weighed =
        columns.iter().filter(|column| !matches!(column.kind, Kind::Ignore | Kind::Name)).cloned().collect_vec();
    for whole in columns.iter().filter(|column| column.kind == Kind::Name) {
        let split = (0..whole.values.len())
            .into_par_iter()
            .map(|row| whole.values.is_valid(row).then(|| split_name(whole.values.value(row))));
        let parts: (Vec<_>, Vec<_>) = split.map(Option::unwrap_or_default).unzip();
        for (kind, parts) in [(Kind::GivenName, parts.0), (Kind::Surname, parts.1)] {
            match weighed.iter_mut().find(|column| column.kind == kind) {
                Some(own) => {
                    own.values = own
                        .values
                        .iter()
                        .zip(&parts)
                        .map(|(own, part)| own.filter(|own| !own.trim().is_empty()).or(Some(part)))
                        .collect()
                }
                None => weighed.push(Column {
                    name: format!("{} ({kind})", whole.name),
                    kind,
                    values: StringArray::from_iter_values(parts),
                }),
            }
        }
    }
    weighed.sort_by_key(|column| column.kind);
    weighed.truncate(MOST_FIELDS);
    weighed
}

impl Evidence {
    pub fn new(columns: &[Column], records: usize, most_shared: Option<usize>) -> (Self, Vec<Ignored>) {
        let columns = weighed(columns);
        let field = |column: &Column| {
            let mut field = Field::new(&column.name, column.kind, &column.values, false);
            let ignored =
                if column.kind.identifies() { field.ignore_shared(names(&columns), most_shared) } else { Vec::new() };
            (field, ignored)
        };
        let (fields, ignored): (Vec<_>, Vec<_>) = columns.par_iter().with_max_len(1).map(field).unzip();
        let rows = (0..records * fields.len())
            .into_par_iter()
            .map(|at| fields[at % fields.len()].held(at / fields.len()))
            .collect();
        let partners = |at: usize| {
            (0..fields.len())
                .filter(|&other| other != at && fields[at].kind.is_swapped_with(fields[other].kind))
                .collect()
        };
        let partners = (0..fields.len()).map(partners).collect();
        (Self { fields, records, rows, partners }, ignored.into_iter().flatten().collect())
    }

    /// Finds how rare each value is among `entities`, since an entity with many records makes no value common.
    pub fn count(&mut self, entities: &[u32]) {
        let mut members = entities.iter().copied().zip(0..).collect::<Vec<(u32, u32)>>();
        members.par_sort_unstable();
        let rarities = |field: &Field| {
            let (mut counts, mut all, mut last) = (vec![(0u32, BLANK); field.distinct()], UNSEEN, BLANK);
            for &(entity, record) in &members {
                if let Some((count, seen)) = counts.get_mut(field.of[record as usize] as usize) {
                    *count += u32::from(std::mem::replace(seen, entity) != entity);
                    all += f32::from(std::mem::replace(&mut last, entity) != entity);
                }
            }
            let odds = if matches!(field.kind, Kind::Email | Kind::Id) { IDENTIFIER_ODDS } else { 1.0 };
            counts
                .iter()
                .map(|(count, _)| (2.0 * (odds * all / (*count as f32 - 1.0).max(0.5)).log2()).round() as u8)
                .collect()
        };
        let rarities: Vec<Vec<u8>> = self.fields.par_iter().map(rarities).collect();
        self.rows.par_chunks_mut(rarities.len().max(1)).for_each(|row| {
            row.iter_mut()
                .zip(&rarities)
                .for_each(|(held, all)| held.rarity = all.get(held.value as usize).copied().unwrap_or(0));
        });
    }

    pub fn values(&self, record: u32) -> impl Iterator<Item = u32> {
        self.row(record).iter().map(|held| held.value)
    }

    fn row(&self, record: u32) -> &[Held] {
        &self.rows[record as usize * self.fields.len()..][..self.fields.len()]
    }

    /// The cell of a field whose value one record has in the field `to`. A lone stray counts once, in the later field:
    /// relatives share a surname, whichever column it is in.
    fn crosswise(&self, [at, to]: [usize; 2], [a, b]: [&[Held]; 2]) -> Option<Cell> {
        let (here, there) = (&self.fields[at], &self.fields[to]);
        let cell = |own: Held, other: Held| match () {
            _ if own.value == BLANK || other.value == BLANK => Cell { level: Level::Blank, rarity: 0 },
            _ if own.letters.apart(other.letters) <= 2 && is_a_slip(here.text(own.value), there.text(other.value)) => {
                Cell { level: Level::Swapped, rarity: own.rarity.min(other.rarity) }
            }
            _ => Cell { level: Level::Different, rarity: 0 },
        };
        let mut cells = [cell(a[at], b[to]), cell(b[at], a[to])];
        cells.sort_unstable();
        (cells[0].level == Level::Swapped && there.level(a[to], b[to]) > Level::Close)
            .then_some(cells[usize::from(at < to)])
    }

    pub fn pattern(&self, (a, b): (u32, u32)) -> Pattern {
        let (mut pattern, a, b) = ([Cell { level: Level::Blank, rarity: 0 }; MOST_FIELDS], self.row(a), self.row(b));
        for (at, field) in self.fields.iter().enumerate() {
            pattern[at] = match field.level(a[at], b[at]) {
                level @ (Level::Same | Level::Near | Level::Close) => {
                    Cell { level, rarity: a[at].rarity.min(b[at].rarity) }
                }
                level @ (Level::Different | Level::Blank) => self.partners[at]
                    .iter()
                    .find_map(|&to| self.crosswise([at, to], [a, b]))
                    .unwrap_or(Cell { level, rarity: 0 }),
                level => Cell { level, rarity: 0 },
            };
        }
        pattern
    }
}
