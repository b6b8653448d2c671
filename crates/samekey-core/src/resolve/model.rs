//! Fellegi and Sunter's model, with classes for pairs that have much in common and are still two entities.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::evidence::{Cell, Evidence, Pattern};
use super::{Kind, Level};

/// The levels that are evidence: all but [`Level::Blank`].
pub(super) const LEVELS: usize = 6;

/// Just above the first guess of how often a match has another id, so that only evidence gets past it.
const SELDOM: f64 = 0.025;
const MANY_MATCHES: f64 = 100.0;

/// What two records can be to each other, apart from strangers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    /// One entity.
    Match,
    /// They may share all but what is an entity's own, such as a given name or a date of birth.
    Household,
    /// The same, but for the surname.
    Colleagues,
    /// They may share places and labels.
    Neighbours,
}

impl Class {
    pub(super) const ALL: [Self; 4] = [Self::Match, Self::Household, Self::Colleagues, Self::Neighbours];
}

/// The share of pairs at each level.
pub type Shares = IndexMap<Level, f64>;

/// What was learned of one column.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Weights {
    /// Its name.
    pub column: String,
    /// How it is compared.
    pub kind: Kind,
    /// Among strangers.
    pub chance: Shares,
    /// In each class that is not like strangers here.
    #[serde(flatten)]
    pub classes: IndexMap<Class, Shares>,
}

/// What was learned of some records.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Model {
    /// How many there were.
    pub records: u64,
    /// The share of their pairs in each class.
    pub shares: IndexMap<Class, f64>,
    /// Each column that is evidence.
    pub columns: Vec<Weights>,
}

impl Weights {
    /// How many bits a level speaks for a match against strangers, for values of usual rarity.
    pub fn bits(&self, level: Level) -> Option<f64> {
        Some((self.classes.get(&Class::Match)?.get(&level)? / self.chance.get(&level)?).log2())
    }
}

impl Model {
    /// Whether all its numbers are shares, and none is missing.
    pub fn is_sound(&self) -> bool {
        let is_share = |share: &f64| *share > 0.0 && *share <= 1.0;
        let is_whole =
            |shares: &Shares| Level::ALL[..LEVELS].iter().all(|level| shares.get(level).is_some_and(is_share));
        self.records > 0
            && self.shares.contains_key(&Class::Match)
            && self.shares.values().all(is_share)
            && self.columns.iter().all(|column| column.classes.values().chain([&column.chance]).all(is_whole))
    }
}

/// A model as logarithms, in the order of some fields.
pub(super) struct Scorer {
    pub priors: [f64; 4],
    pub fields: Vec<FieldBits>,
    /// Whether it was learned from enough matches to say how often their ids differ.
    is_seasoned: bool,
}

#[derive(Clone, Copy)]
pub(super) struct FieldBits {
    /// How unlikely each level is among strangers.
    pub chance: [f64; LEVELS],
    pub classes: [Option<[f64; LEVELS]>; 4],
}

impl FieldBits {
    /// How unlikely a cell is among strangers. A slip in a common value tells no more than the value does.
    pub fn surprise(&self, cell: Cell) -> f64 {
        let (own, usual) = (f64::from(cell.rarity) / 2.0, self.chance[cell.level as usize]);
        match cell.level {
            Level::Same => own,
            Level::Near | Level::Close | Level::Swapped => own.min(usual),
            _ => usual,
        }
    }
}

impl Scorer {
    pub fn new(model: &Model, evidence: &Evidence) -> Self {
        let logs = |shares: &Shares| {
            std::array::from_fn(|level| shares.get(&Level::ALL[level]).map_or(0.0, |share| share.log2()))
        };
        let field = |name: &String| match model.columns.iter().find(|column| crate::names::same(&column.column, name)) {
            Some(column) => FieldBits {
                chance: logs(&column.chance).map(|log: f64| -log),
                classes: Class::ALL.map(|class| column.classes.get(&class).map(logs)),
            },
            None => FieldBits { chance: [0.0; LEVELS], classes: [None; 4] },
        };
        let mut priors =
            Class::ALL.map(|class| model.shares.get(&class).map_or(f64::NEG_INFINITY, |share| share.log2()));
        // Matches grow with the records, and pairs with their square.
        priors[0] = (priors[0] + (model.records as f64 / evidence.records.max(1) as f64).log2()).min(-1.0);
        let matches = model.shares.get(&Class::Match).map_or(0.0, |share| share * (model.records as f64).powi(2) / 2.0);
        Self {
            is_seasoned: matches >= MANY_MATCHES,
            priors,
            fields: evidence.fields.iter().map(|own| field(&own.name)).collect(),
        }
    }

    /// The odds of each class against strangers.
    pub fn odds(&self, pattern: &Pattern) -> [f64; 4] {
        let mut bits = self.priors;
        for (field, &cell) in self.fields.iter().zip(pattern).filter(|(_, cell)| cell.level != Level::Blank) {
            let surprise = field.surprise(cell);
            for (bits, shares) in bits.iter_mut().zip(&field.classes) {
                *bits += shares.as_ref().map_or(0.0, |shares| shares[cell.level as usize] + surprise);
            }
        }
        bits.map(|bits| bits.min(1000.0).exp2())
    }

    /// A name alone is not enough, and neither is any other one thing but an identifier. Nor may ids differ, unless
    /// those of matches have been seen to.
    pub fn may_link(&self, evidence: &Evidence, pattern: &Pattern) -> bool {
        let cells =
            || evidence.fields.iter().zip(&self.fields).zip(pattern).filter(|(_, cell)| cell.level != Level::Blank);
        let is_trusted = |bits: &FieldBits| {
            bits.classes[0].is_some_and(|shares| shares[LEVELS - 1].exp2() < SELDOM || !self.is_seasoned)
        };
        let things = cells().filter(|((field, _), _)| !field.kind.is_name()).count()
            + usize::from(cells().any(|((field, _), _)| field.kind.is_name()));
        (things > 1 || cells().any(|((field, _), _)| field.kind.identifies()))
            && !cells().any(|((field, bits), cell)| {
                field.kind == Kind::Id && cell.level == Level::Different && is_trusted(bits)
            })
    }

    /// The odds of a match against all else, in bits.
    pub fn score(&self, pattern: &Pattern) -> f32 {
        let [matched, others @ ..] = self.odds(pattern);
        (matched / (1.0 + others.iter().sum::<f64>())).log2() as f32
    }
}
