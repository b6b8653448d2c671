//! How good a part of a key each column would be: unchanging, meaningless, and not personal.

use arrow::array::Array;
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::Table;
use super::column::Label;
use super::naming::Name;
use crate::values::personal::{self, Personal};
use crate::{Result, names};

const MEASURES: &str = "count total amount sum qty amt cnt quantity price cost fee rate length size avg minutes seconds \
    milliseconds bytes distance delay elapsed duration weight height width age score rating balance bal tax discount \
    salary stock units percent pct speed temp lat lon latitude longitude elevation altitude population revenue level";
const PROSE: &str =
    "comment comments note notes description desc text message remark remarks link url keywords summary";
const LATER: &str = "actual end ended closed completed finished shipped delivered returned return receipt paid cancelled \
    canceled resolved";
const VERSIONS: &str = "updated update modified changed edited version ver revision rev lsn lastmodified lastupdated rowversion \
    modification modificacion actualizacion";
const STATES: &str = "status state flag active enabled";

/// What a column is, as far as keys go. The order is from the best part to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Nature {
    OwnId,
    Id,
    Code,
    Time,
    Number,
    Name,
    Changing,
    Measure,
    Prose,
    RowNumber,
    Personal,
}

pub(super) struct Part {
    pub name: Name,
    pub nature: Nature,
    pub personal: Option<Personal>,
    /// Rows with no value.
    pub blanks: usize,
    /// Whether it could order the versions of a record.
    pub is_version: bool,
    /// What it adds to the cost of a key. The cheapest key is the best.
    pub cost: f64,
}

impl Nature {
    fn cost(self) -> f64 {
        match self {
            Self::OwnId => 0.3,
            Self::Id => 0.9,
            Self::Code | Self::Time => 1.2,
            Self::Number => 2.4,
            Self::Name => 2.8,
            Self::Changing => 3.5,
            Self::Measure | Self::Prose => 6.0,
            Self::RowNumber => 7.0,
            Self::Personal => 9.0,
        }
    }

    /// What is wrong with such a part.
    pub fn flaw(self) -> Option<&'static str> {
        Some(match self {
            Self::OwnId | Self::Id | Self::Code | Self::Time | Self::Number => return None,
            Self::Name => "is a name, which may be corrected",
            Self::Changing => "is set or changed after a record is made",
            Self::Measure => "is an amount",
            Self::Prose => "is free text",
            Self::RowNumber => "is a row number, which the next export will hand out anew",
            Self::Personal => "is personal data",
        })
    }
}

impl Part {
    /// Whether a recommended key may hold it.
    pub fn is_eligible(&self) -> bool {
        self.nature <= Nature::Changing && self.blanks == 0
    }

    pub fn of_table(table: &Table) -> Result<Vec<Self>> {
        let names = Name::of_table(table.columns.iter().map(|column| column.name.as_str()));
        names.into_iter().enumerate().map(|(at, name)| Self::new(table, at, name)).collect()
    }

    fn new(table: &Table, at: usize, name: Name) -> Result<Self> {
        let column = &table.columns[at];
        let (kind, sample) = (&column.kind, column.sample()?);
        let share = |test: fn(&str) -> bool| {
            sample.iter().flatten().filter(|text| test(text)).count() as f64 / sample.len().max(1) as f64
        };
        let may_be_personal = *kind == DataType::Utf8 || personal::named(&column.name).is_some();
        let personal = personal::find(&column.name, &sample).filter(|_| may_be_personal).map(|(kind, _)| kind);
        let is_whole = kind.is_integer() || matches!(kind, DataType::Decimal128(_, 0));
        let is_version = name.has_ending(VERSIONS) && (is_whole || kind.is_temporal());
        let is_own = name.is_id && (name.stem.is_empty() || name.names_table(&table.name) >= 0.6);
        let is_surrogate = name.has("id key pk sk uuid guid");

        let nature = match () {
            () if personal.is_some() => Nature::Personal,
            () if is_whole && is_row_number(table, at, &name)? => Nature::RowNumber,
            () if kind.is_nested() => Nature::Prose,
            () if is_own && is_surrogate => Nature::OwnId,
            () if name.is_id || names::is_label(&column.name) => Nature::Id,
            () if kind.is_numeric() && (!is_whole || name.has_ending(MEASURES)) => Nature::Measure,
            () if is_version || name.has_ending(STATES) || *kind == DataType::Boolean => Nature::Changing,
            () if (kind.is_temporal() || name.has("time date at")) && name.has_ending(LATER) => Nature::Changing,
            () if kind.is_temporal() || name.has("year quarter month week day hour date period") && !name.has("of") => {
                Nature::Time
            }
            () if is_whole
                && (name.has("line seq sequence position index step number num no")
                    || column.distinct() == table.rows()) =>
            {
                Nature::Code
            }
            () if is_whole => Nature::Number,
            () if name.has_ending(PROSE) || share(|text| text.len() > 64 || text.contains("://")) > 0.3 => {
                Nature::Prose
            }
            () if name.has_ending("name title address city label") || share(|text| text.contains(' ')) > 0.2 => {
                Nature::Name
            }
            () => Nature::Code,
        };
        let blanks = column.rows_with(column.null) + column.rows_with(column.na.filter(|_| table.na_is_missing()));
        // Those who design tables put the key first.
        let cost = nature.cost() + 0.2 * (at as f64).ln_1p() + if blanks > 0 { 4.0 } else { 0.0 };
        Ok(Self { name, nature, personal, blanks, is_version, cost })
    }
}

/// 0, 1, 2 or 1, 2, 3 under no name, or a name that says so.
fn is_row_number(table: &Table, at: usize, name: &Name) -> Result<bool> {
    let (column, words) = (&table.columns[at], name.words.iter().filter(|word| word.parse::<u32>().is_err()).join(""));
    let is_named_so =
        ["index", "idx", "row", "rowno", "rownum", "rownumber", "rownames", "unnamed", "indexlevel", "level", "rn"]
            .contains(&words.as_str());
    let is_unnamed =
        at == 0 && column.name == "column_1" && !table.columns.iter().any(|other| other.name == "column_2");
    if !(is_named_so || is_unnamed) || column.distinct() != table.rows() {
        return Ok(false);
    }
    let counts_from = |first: i64| {
        Ok::<_, crate::Error>(
            column.labels()?.iter().zip(first..).all(|(label, number)| *label == Label::Whole(number)),
        )
    };
    Ok(counts_from(0)? || counts_from(1)? || name.has("unnamed level"))
}
