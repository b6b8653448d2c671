//! A point on a history's axis, whichever type of column it came from.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Int64Type, TimeUnit};

use super::time::{DAY, write_time};
use super::{Number, Time, convert_exactly, to_text};
use crate::key::log_position;
use crate::rules::serde_as_text;
use crate::{Error, Result};

const BILLION: i128 = 1_000_000_000;
/// Times lie around this, and numbers far below it. It is stored, so it never changes.
const EPOCH: i128 = 1 << 120;

/// A time, in nanoseconds, or a number, in billionths. A date is its midnight, and a time with no zone is in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(i128);

impl Moment {
    /// Before all others. It also stands for null.
    pub const NONE: Self = Self(i128::MIN);
    /// After all others.
    pub const NEVER: Self = Self(i128::MAX);
    /// The type in which moments are remembered.
    pub const STORED: DataType = DataType::Decimal128(38, 0);

    /// A time in microseconds since 1970.
    pub fn of_micros(micros: i64) -> Self {
        Self(EPOCH + i128::from(micros) * 1000)
    }

    /// The next time that a table can hold.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1000))
    }

    /// A second earlier.
    #[must_use]
    pub fn second_before(self) -> Self {
        Self(self.0.saturating_sub(BILLION))
    }

    /// So many seconds or whole numbers earlier, and cut to a whole one.
    #[must_use]
    pub fn less(self, units: u64) -> Self {
        let origin = if self.is_time() { EPOCH } else { 0 };
        Self(origin + (self.0.saturating_sub(origin).div_euclid(BILLION) - i128::from(units)).saturating_mul(BILLION))
    }

    /// Whether it is a time, and not a number.
    pub fn is_time(self) -> bool {
        self.0 >= EPOCH / 2
    }

    /// Itself, unless it is [`Self::NONE`] or [`Self::NEVER`].
    pub fn known(self) -> Option<Self> {
        (self != Self::NONE && self != Self::NEVER).then_some(self)
    }

    fn parse(text: &str) -> Option<Self> {
        match Number::parse(text.as_bytes()).or_else(|| log_position(text)) {
            Some(number) => number.at_scale(9).filter(|ticks| ticks.abs() < EPOCH / 2).map(Self),
            None => {
                Time::parse(text.as_bytes()).map(|time| Self(Self::of_micros(time.micros).0 + i128::from(time.nanos)))
            }
        }
    }

    /// Each value of a column. One that is null, or neither a time nor a number, is [`Self::NONE`].
    pub fn read(column: &ArrayRef) -> Result<Vec<Self>> {
        let scaled = |origin: i128, unit: i128| {
            let ticks = cast(column, &DataType::Int64)?;
            let moment = |ticks: i64| Self(origin + i128::from(ticks) * unit);
            Ok(ticks.as_primitive::<Int64Type>().iter().map(|ticks| ticks.map_or(Self::NONE, moment)).collect())
        };
        match column.data_type() {
            _ if column.logical_null_count() == column.len() => Ok(vec![Self::NONE; column.len()]),
            DataType::Date32 => scaled(EPOCH, i128::from(DAY) * 1000),
            DataType::Timestamp(TimeUnit::Microsecond, _) => scaled(EPOCH, 1000),
            DataType::Int32 | DataType::Int64 => scaled(0, BILLION),
            _ => {
                let parse = |text: Option<&str>| text.and_then(|text| Self::parse(text.trim())).unwrap_or(Self::NONE);
                Ok(to_text(column, None)?.iter().map(parse).collect())
            }
        }
    }

    /// A column of type `to`, with null for each moment that is not known. A time is cut to what the type holds.
    pub fn write(moments: impl Iterator<Item = Self>, to: &DataType) -> Result<ArrayRef> {
        let moments = moments.map(Self::known);
        let unit = match to {
            DataType::Date32 => i128::from(DAY) * 1000,
            DataType::Timestamp(..) => 1000,
            _ if to.is_integer() => BILLION,
            _ => {
                let texts: StringArray = moments.map(|moment| Some(moment?.to_string())).collect();
                return Ok(convert_exactly(&(Arc::new(texts) as ArrayRef), to)?);
            }
        };
        let origin = if to.is_temporal() { EPOCH } else { 0 };
        let ticks: Int64Array = moments.map(|moment| (moment?.0 - origin).div_euclid(unit).try_into().ok()).collect();
        Ok(cast(&ticks, to)?)
    }

    /// What is left of it in a column of type `to`, if anything.
    pub fn in_type(self, to: &DataType) -> Option<Self> {
        let is_right_kind = *to == DataType::Utf8 || self.is_time() == to.is_temporal();
        Self::read(&Self::write([self].into_iter(), to).ok().filter(|_| is_right_kind)?).ok()?[0].known()
    }

    /// A column of type [`Self::STORED`].
    pub fn store(moments: impl Iterator<Item = Self>) -> ArrayRef {
        let ticks: Decimal128Array = moments.map(|moment| Some(moment.known()?.0)).collect();
        Arc::new(ticks.with_data_type(Self::STORED))
    }

    /// The moments that [`Self::store`] wrote.
    pub fn restore(column: &ArrayRef) -> Vec<Self> {
        column.as_primitive::<Decimal128Type>().iter().map(|ticks| ticks.map_or(Self::NONE, Self)).collect()
    }
}

impl FromStr for Moment {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        let expected = "an ISO 8601 date or time, such as 2027-01-31 or 2027-01-31T09:00Z, or a version's number";
        Self::parse(given.trim()).ok_or_else(|| Error::Syntax { given: given.to_owned(), expected })
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_time() {
            let (sign, ticks) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs());
            let number = format!("{sign}{}.{:09}", ticks / BILLION as u128, ticks % BILLION as u128);
            return f.write_str(number.trim_end_matches('0').trim_end_matches('.'));
        }
        let (nanos, mut text) = (self.0 - EPOCH, Vec::new());
        match i64::try_from(nanos) {
            Ok(nanos) => write_time(nanos, BILLION as i64, &mut text),
            Err(_) => write_time(nanos.div_euclid(1000) as i64, 1_000_000, &mut text),
        }
        let text = String::from_utf8_lossy(&text);
        match text.strip_suffix("T00:00:00") {
            Some(date) => f.write_str(date),
            None => write!(f, "{text}Z"),
        }
    }
}

serde_as_text!(Moment);
