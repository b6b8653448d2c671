//! The types that a table can have, and their names.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};

use super::number::MAX_DIGITS;
use crate::{Error, Result};

/// An instant.
pub fn zoned() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// A date and time with no zone.
pub fn naive() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, None)
}

pub(super) fn list_of(item: DataType) -> DataType {
    DataType::List(Arc::new(Field::new("element", item, true)))
}

/// The table type that holds values of any Arrow type. What Delta has no type for becomes text.
pub fn storable(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Null => data_type.clone(),
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Date32 | Date64 => Date32,
        Timestamp(_, None) => naive(),
        Timestamp(_, Some(_)) => zoned(),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale) | Decimal256(digits, scale) => {
            let digits = u32::from(*digits) + u32::from(scale.min(&0).unsigned_abs());
            Decimal128(digits.min(MAX_DIGITS) as u8, (*scale).clamp(0, MAX_DIGITS as i8))
        }
        Dictionary(_, values) => storable(values),
        RunEndEncoded(_, values) => storable(values.data_type()),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
            list_of(storable_inside(item.data_type()))
        }
        Struct(fields) if !fields.is_empty() => Struct(
            fields.iter().map(|field| Field::new(field.name(), storable_inside(field.data_type()), true)).collect(),
        ),
        Map(entries, _) => match entries.data_type() {
            Struct(pair) if pair.len() == 2 => {
                let key = Field::new("key", storable_inside(pair[0].data_type()), false);
                let value = Field::new("value", storable_inside(pair[1].data_type()), true);
                Map(Arc::new(Field::new("key_value", Struct(Fields::from(vec![key, value])), false)), false)
            }
            _ => Utf8,
        },
        _ => Utf8,
    }
}

fn storable_inside(data_type: &DataType) -> DataType {
    Some(storable(data_type)).filter(|stored| *stored != DataType::Null).unwrap_or(DataType::Utf8)
}

/// Whether `data_type` is `wanted` or has it anywhere inside.
pub fn holds_type(data_type: &DataType, wanted: &DataType) -> bool {
    data_type == wanted
        || match data_type {
            DataType::List(item) | DataType::Map(item, _) => holds_type(item.data_type(), wanted),
            DataType::Struct(fields) => fields.iter().any(|field| holds_type(field.data_type(), wanted)),
            _ => false,
        }
}

/// Each type's names; the first is the one that messages use.
fn named_types() -> [(&'static str, DataType); 12] {
    [
        ("text string varchar str", DataType::Utf8),
        ("int64 int integer bigint long", DataType::Int64),
        ("int32", DataType::Int32),
        ("int16 smallint short", DataType::Int16),
        ("int8 tinyint byte", DataType::Int8),
        ("double float float64", DataType::Float64),
        ("float32 real", DataType::Float32),
        ("boolean bool", DataType::Boolean),
        ("date", DataType::Date32),
        ("timestamp timestamptz", zoned()),
        ("timestamp_ntz datetime", naive()),
        ("binary bytes", DataType::Binary),
    ]
}

/// The type that `--type` names. `None` is a bare `decimal`, whose size follows the values.
pub fn parse_type(given: &str) -> Result<Option<DataType>> {
    let name = given.to_lowercase().replace(' ', "");
    if let Some((_, found)) = named_types().into_iter().find(|(names, _)| names.split(' ').any(|known| known == name)) {
        return Ok(Some(found));
    }
    let sized = |size: &str| {
        let size = size.strip_prefix('(')?.strip_suffix(')')?;
        let (digits, scale) = size.split_once(',').unwrap_or((size, "0"));
        let (digits, scale) = (digits.parse::<u8>().ok()?, scale.parse::<u8>().ok()?);
        ((1..=MAX_DIGITS as u8).contains(&digits) && scale <= digits)
            .then_some(DataType::Decimal128(digits, scale as i8))
    };
    let size = name.strip_prefix("decimal").or_else(|| name.strip_prefix("numeric"));
    size.and_then(|size| if size.is_empty() { Some(None) } else { sized(size).map(Some) }).ok_or_else(|| {
        Error::Syntax {
            given: given.to_owned(),
            expected: "text, int, decimal, decimal(18,2), double, boolean, date, timestamp, timestamp_ntz or binary",
        }
    })
}

/// A type's name, as `--type` takes it.
pub fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Decimal128(digits, scale) => format!("decimal({digits},{scale})"),
        DataType::List(item) => format!("list of {}", type_name(item.data_type())),
        DataType::Struct(_) => "struct".to_owned(),
        DataType::Map(..) => "map".to_owned(),
        _ => match named_types().iter().find(|(_, known)| known == data_type) {
            Some((names, _)) => names.split(' ').take(1).collect(),
            None => data_type.to_string(),
        },
    }
}
