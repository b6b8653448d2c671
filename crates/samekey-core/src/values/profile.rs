//! A summary of every value in a column, from which its type is settled.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Field, Int64Type};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::json::{JsonFields, JsonText};
use super::number::{MAX_DIGITS, Number, parse_non_finite};
use super::text::to_text;
use super::time::Time;
use super::types::{list_of, naive, zoned};
use crate::{Result, names};

/// JSON nested deeper than this, or an object with more fields, is kept as text.
const MAX_DEPTH: usize = 16;
const MAX_FIELDS: usize = 1000;

/// How much a source says about its values' types.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Delimited text says nothing.
    Untyped,
    /// JSON tells numbers from strings, but has no dates and no sizes.
    Json,
    /// Parquet, Arrow and Delta have types.
    Typed,
}

/// The kinds of value seen, as bits.
mod seen {
    pub const BOOLEAN: u16 = 1;
    pub const NUMBER: u16 = 1 << 1;
    /// NaN, an infinity or an exponent: the source had floats.
    pub const FLOAT: u16 = 1 << 2;
    pub const NON_FINITE: u16 = 1 << 3;
    pub const DATE: u16 = 1 << 4;
    pub const NAIVE: u16 = 1 << 5;
    pub const ZONED: u16 = 1 << 6;
    pub const TEXT: u16 = 1 << 7;
    pub const NA: u16 = 1 << 8;
    pub const BLANK: u16 = 1 << 9;
    pub const LIST: u16 = 1 << 10;
    pub const OBJECT: u16 = 1 << 11;
    /// A spreadsheet's error, which says nothing of the type.
    pub const ERROR: u16 = 1 << 12;
    pub const NUMERIC: u16 = NUMBER | FLOAT | NON_FINITE;
}

/// What kinds of value a column holds, and how large its numbers are.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Profile {
    seen: u16,
    whole_digits: u32,
    scale: u32,
    precision: u32,
    /// The most decimals of any value written with a final zero, such as 12.50.
    padded_scale: u32,
    /// The most bits, sign included, that any whole number needs.
    bits: u32,
    item: Option<Box<Profile>>,
    fields: IndexMap<String, Profile>,
}

impl Profile {
    /// The profile of text cells or of packed or typed values.
    pub fn of(array: &ArrayRef) -> Result<Self> {
        use DataType::*;
        let mut profile = Self::default();
        match array.data_type() {
            _ if array.logical_null_count() == array.len() => {}
            Date32 => profile.seen = seen::DATE,
            Int8 | Int16 | Int32 | Int64 => {
                let wide = cast(array, &Int64)?;
                let wide = wide.as_primitive::<Int64Type>();
                [min(wide), max(wide)]
                    .into_iter()
                    .flatten()
                    .for_each(|end| profile.add_cell(itoa::Buffer::new().format(end)));
            }
            Decimal32(_, scale @ 1..) | Decimal64(_, scale @ 1..) => {
                profile.add_decimals(array, scale.unsigned_abs())?
            }
            _ => to_text(array, None)?.iter().flatten().for_each(|cell| profile.add_cell(cell)),
        }
        Ok(profile)
    }

    fn add_decimals(&mut self, array: &ArrayRef, scale: u8) -> Result<()> {
        let digits_type =
            if array.data_type().primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 };
        let digits = arrow::array::make_array(array.to_data().into_builder().data_type(digits_type).build()?);
        let digits = cast(&digits, &DataType::Int64)?;
        let digits = digits.as_primitive::<Int64Type>();
        let ends_in_zero = |wanted: bool, unit: i64| digits.iter().flatten().any(|value| (value % unit == 0) == wanted);
        let largest = [min(digits), max(digits)].into_iter().flatten().map(i64::unsigned_abs).max().unwrap_or(0);
        let scale = u32::from(scale);
        self.seen = seen::NUMBER;
        self.precision = largest.checked_ilog10().map_or(0, |log| log + 1);
        self.whole_digits = self.precision.saturating_sub(scale);
        self.bits = 65 - (largest / 10u64.pow(scale)).leading_zeros();
        self.scale =
            (1..=scale).find(|&zeros| ends_in_zero(false, 10i64.pow(zeros))).map_or(0, |zeros| scale + 1 - zeros);
        self.padded_scale = if ends_in_zero(true, 10) { scale } else { 0 };
        Ok(())
    }

    /// Adds a cell of delimited text.
    #[inline]
    pub fn add_cell(&mut self, cell: &str) {
        // Once a column is text, only its numbers still matter: they may widen a stored type.
        if self.seen & seen::TEXT == 0 || cell.as_bytes().first().is_none_or(|&first| first <= b'9') {
            self.examine(cell);
        }
    }

    fn examine(&mut self, cell: &str) {
        let cell = cell.trim_ascii();
        match cell.as_bytes().first() {
            None => self.seen |= seen::BLANK,
            Some(b'0'..=b'9' | b'-' | b'.') if let Some(number) = Number::parse(cell.as_bytes()) => {
                self.add_number(number, number.label_like);
            }
            Some(b'0'..=b'9') => self.add_string(cell),
            Some(b'#') if super::is_error(cell) => self.seen |= seen::ERROR,
            _ if cell == "NA" => self.seen |= seen::NA,
            _ if parse_non_finite(cell).is_some() => self.seen |= seen::NON_FINITE,
            _ if super::convert::parse_boolean(cell).is_some() => self.seen |= seen::BOOLEAN,
            _ => self.seen |= seen::TEXT,
        }
    }

    /// Adds a JSON value.
    pub fn add_json(&mut self, value: &JsonText<'_>) {
        self.add_nested(value, 0);
    }

    fn add_nested(&mut self, value: &JsonText<'_>, depth: usize) {
        let literal = match value {
            JsonText::Null => return,
            JsonText::String(text) => return self.add_string(text),
            JsonText::Literal(literal) => *literal,
        };
        let add = |profile: &mut Self, raw: &RawValue| match JsonText::new(raw) {
            Ok(inner) => profile.add_nested(&inner, depth + 1),
            Err(_) => profile.seen |= seen::TEXT,
        };
        match literal.as_bytes().first() {
            Some(b't' | b'f') => self.seen |= seen::BOOLEAN,
            _ if let Some(number) = Number::parse(literal.as_bytes()) => self.add_number(number, false),
            _ if depth >= MAX_DEPTH || self.seen & seen::TEXT != 0 => self.seen |= seen::TEXT,
            Some(b'[') if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(literal) => {
                self.seen |= seen::LIST;
                items.into_iter().for_each(|raw| add(self.item.get_or_insert_default(), raw));
            }
            Some(b'{') if let Ok(JsonFields(fields)) = serde_json::from_str(literal) => {
                self.seen |= seen::OBJECT;
                fields.into_iter().for_each(|(name, raw)| add(self.fields.entry(name.into_owned()).or_default(), raw));
                self.limit_fields();
            }
            _ => self.seen |= seen::TEXT,
        }
    }

    fn limit_fields(&mut self) {
        if self.fields.len() > MAX_FIELDS {
            self.seen |= seen::TEXT;
            self.fields.clear();
        }
    }

    fn add_string(&mut self, text: &str) {
        self.seen |= match Time::parse(text.as_bytes()) {
            Some(Time { nanos: 0, clocked: false, .. }) => seen::DATE,
            Some(Time { nanos: 0, zoned: false, .. }) => seen::NAIVE,
            Some(Time { nanos: 0, zoned: true, .. }) => seen::ZONED,
            _ => seen::TEXT,
        };
    }

    fn add_number(&mut self, number: Number, label_like: bool) {
        if label_like {
            self.seen |= seen::TEXT;
        }
        if number.padded {
            return;
        }
        self.seen |= if number.exponent { seen::FLOAT } else { seen::NUMBER };
        self.whole_digits = self.whole_digits.max(number.whole_digits());
        self.precision = self.precision.max(number.precision());
        self.scale = self.scale.max(number.scale.max(0).unsigned_abs());
        if !number.exponent && number.written_scale > number.scale.unsigned_abs() {
            self.padded_scale = self.padded_scale.max(number.written_scale);
        }
        if number.scale <= 0 {
            let bits = number.at_scale(0).map_or(u32::MAX, |whole| 129 - (whole ^ (whole >> 127)).leading_zeros());
            self.bits = self.bits.max(bits);
        }
    }

    /// Adds all that another profile has seen.
    pub fn merge(&mut self, other: &Self) {
        self.seen |= other.seen;
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
        self.precision = self.precision.max(other.precision);
        self.padded_scale = self.padded_scale.max(other.padded_scale);
        self.bits = self.bits.max(other.bits);
        if let Some(item) = &other.item {
            self.item.get_or_insert_default().merge(item);
        }
        for (name, field) in &other.fields {
            self.fields.entry(name.clone()).or_default().merge(field);
        }
        self.limit_fields();
    }

    /// Whether every value was null.
    pub fn is_empty(&self) -> bool {
        self.seen == 0
    }

    /// Whether any value was a number.
    pub fn has_numbers(&self) -> bool {
        self.seen & seen::NUMERIC != 0
    }

    /// Whether any value was neither a number, a truth value nor an ISO 8601 time.
    pub fn has_text(&self) -> bool {
        self.seen & seen::TEXT != 0
    }

    /// Whether any value was a spreadsheet's error.
    pub fn has_errors(&self) -> bool {
        self.seen & seen::ERROR != 0
    }

    /// The decimals to show so that 12.50 is not written back as 12.5.
    pub fn padded_scale(&self) -> u8 {
        self.padded_scale.min(MAX_DIGITS) as u8
    }

    /// The digits needed before and after the point, unless a value is not finite.
    pub fn decimal_size(&self) -> Option<(u32, u32)> {
        (self.seen & seen::NON_FINITE == 0).then_some((self.whole_digits, self.scale))
    }

    /// The profile of a list's items.
    pub fn item(&self) -> Option<&Self> {
        self.item.as_deref()
    }

    /// The profiles of an object's fields.
    pub fn fields(&self) -> &IndexMap<String, Self> {
        &self.fields
    }

    /// The type that all values suggest. A double is only a guess until [`Self::fits`] or a trial says so.
    pub fn natural_type(&self) -> DataType {
        let only = |kinds: u16| self.seen & !(kinds | seen::BLANK | seen::ERROR) == 0 && self.seen & kinds != 0;
        let scale = self.scale.max(self.padded_scale);
        match () {
            () if self.has_numbers() && only(seen::NUMERIC | seen::NA) => match self.whole_digits + scale {
                _ if self.seen & (seen::FLOAT | seen::NON_FINITE) != 0 => DataType::Float64,
                _ if scale == 0 && self.bits <= 64 => DataType::Int64,
                ..=18 => DataType::Decimal128(18, scale as i8),
                19..=MAX_DIGITS => DataType::Decimal128(MAX_DIGITS as u8, scale as i8),
                _ => DataType::Float64,
            },
            () if only(seen::BOOLEAN) => DataType::Boolean,
            () if only(seen::DATE) => DataType::Date32,
            () if only(seen::DATE | seen::NAIVE) => naive(),
            () if only(seen::ZONED) => zoned(),
            () if only(seen::LIST) => match self.item() {
                Some(item) if !item.is_mixed() => list_of(item.natural_type()),
                Some(_) => DataType::Utf8,
                None => list_of(DataType::Utf8),
            },
            () if only(seen::OBJECT) && self.has_storable_fields() => DataType::Struct(
                self.fields.iter().map(|(name, field)| Field::new(name, field.natural_type(), true)).collect(),
            ),
            () => DataType::Utf8,
        }
    }

    /// Strings beside other JSON values, which a text type would make look alike.
    fn is_mixed(&self) -> bool {
        self.seen & (seen::NUMERIC | seen::BOOLEAN) != 0 && self.natural_type() == DataType::Utf8
    }

    fn has_storable_fields(&self) -> bool {
        use itertools::Itertools;
        !self.fields.is_empty()
            && self.fields.keys().map(|name| names::fold(name)).all_unique()
            && !self.fields.contains_key("")
    }

    /// Whether the numbers among the values are sure to fit a numeric type.
    pub fn numbers_fit(&self, data_type: &DataType) -> bool {
        let whole = |bits: u32| self.decimal_size().is_some() && self.scale == 0 && self.bits <= bits;
        let modest = self.whole_digits < 37 && self.scale < 37;
        match data_type {
            DataType::Int8 => whole(8),
            DataType::Int16 => whole(16),
            DataType::Int32 => whole(32),
            DataType::Int64 => whole(64),
            DataType::Decimal128(digits, scale) => self.decimal_size().is_some_and(|(whole, decimals)| {
                let scale = u32::from(scale.unsigned_abs());
                decimals <= scale && whole + scale <= u32::from(*digits)
            }),
            DataType::Float32 => modest && self.precision <= 6,
            DataType::Float64 => modest && self.precision <= 15,
            _ => false,
        }
    }

    /// Whether every value but a spreadsheet's errors is sure to fit. If not, only trying them tells.
    pub fn fits(&self, data_type: &DataType) -> bool {
        let only = |kinds: u16| self.seen & !(kinds | seen::BLANK | seen::ERROR) == 0;
        match data_type {
            _ if self.is_empty() => true,
            DataType::Utf8 => true,
            DataType::Boolean => only(seen::BOOLEAN),
            DataType::Date32 => only(seen::DATE),
            DataType::Timestamp(_, None) => only(seen::DATE | seen::NAIVE),
            DataType::Timestamp(_, Some(_)) => only(seen::ZONED),
            _ => only(seen::NUMERIC | seen::NA) && self.numbers_fit(data_type),
        }
    }
}
