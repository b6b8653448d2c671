//! A data file's statistics. Readers skip files by them, so a bound that might be misread is left out.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{SortOptions, sort_limit};
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Schema, TimestampMicrosecondType};
use chrono::{DateTime, Datelike};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;
use samekey_core::values::to_text;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

/// Delta's usual number of leading columns with statistics.
const COLUMNS: usize = 32;

/// The statistics of a file with this footer.
pub(crate) fn statistics(fields: &[FieldRef], footer: &ParquetMetaData) -> String {
    let (mut lows, mut highs, mut nulls) = (Map::new(), Map::new(), Map::new());
    for field in fields.iter().take(COLUMNS).filter(|field| !field.data_type().is_nested()) {
        let Some((null_count, bounds)) = column(field, footer) else { continue };
        nulls.insert(field.name().clone(), null_count.into());
        if let Some((low, high)) = bounds {
            lows.insert(field.name().clone(), low);
            highs.insert(field.name().clone(), high);
        }
    }
    let rows = footer.file_metadata().num_rows();
    let mut statistics = json!({"numRecords": rows, "minValues": lows, "maxValues": highs, "nullCount": nulls});
    // A latest time is rounded up, since not all readers allow for the milliseconds that Delta cuts it to.
    if fields.iter().take(COLUMNS).any(|field| matches!(field.data_type(), DataType::Timestamp(..))) {
        statistics["tightBounds"] = false.into();
    }
    statistics.to_string()
}

fn column(field: &FieldRef, footer: &ParquetMetaData) -> Option<(u64, Option<(Value, Value)>)> {
    let (groups, schema) = (footer.row_groups(), Schema::new([field.clone()]));
    let leaves = footer.file_metadata().schema_descr();
    let leaf = leaves.columns().iter().position(|leaf| leaf.path().parts() == [field.name().as_str()])?;
    let converter = StatisticsConverter::from_column_index(leaf, schema.field(0), leaves).ok()?;
    let nulls: Vec<u64> =
        groups.iter().map(|group| group.column(leaf).statistics()?.null_count_opt()).collect::<Option<_>>()?;
    let extreme = |bounds: ArrayRef, descending: bool| {
        let is_known = |at: usize| bounds.is_valid(at) || nulls[at] == groups[at].num_rows().unsigned_abs();
        let sorted = sort_limit(&bounds, Some(SortOptions { descending, nulls_first: false }), Some(1)).ok()?;
        ((0..groups.len()).all(is_known) && sorted.null_count() < sorted.len())
            .then(|| bound(field, &sorted, descending))?
    };
    let bounds = || {
        extreme(converter.row_group_mins(groups).ok()?, false)
            .zip(extreme(converter.row_group_maxes(groups).ok()?, true))
    };
    Some((nulls.iter().sum(), bounds()))
}

fn bound(field: &Field, value: &ArrayRef, is_upper: bool) -> Option<Value> {
    let text = || Some(to_text(value, None).ok()?.value(0).to_owned());
    match field.data_type() {
        DataType::Utf8 => text().filter(|text| text.len() <= 128).map(Value::from),
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Int64 => text()?.parse().ok(),
        // Readers take a JSON number as a double, which keeps 15 digits. Some cannot read one with an exponent.
        DataType::Decimal128(..) if value.as_primitive::<Decimal128Type>().value(0).unsigned_abs() < 10u128.pow(15) => {
            text()?.parse::<Value>().ok().filter(|number| !number.to_string().contains('e'))
        }
        DataType::Date32 => text().filter(|date| date.len() == 10 && !date.starts_with("0000")).map(Value::from),
        DataType::Timestamp(_, zone) => {
            let micros = value.as_primitive::<TimestampMicrosecondType>().value(0);
            let millis = micros.div_euclid(1000) + i64::from(is_upper && micros % 1000 != 0);
            let time = DateTime::from_timestamp_millis(millis).filter(|time| (1..=9999).contains(&time.year()))?;
            Some(format!("{}{}", time.format("%Y-%m-%dT%H:%M:%S%.3f"), if zone.is_some() { "Z" } else { "" }).into())
        }
        _ => None,
    }
}

/// How many rows a file holds, live or not, if its statistics say.
pub(crate) fn row_count(statistics: &str) -> Option<u64> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Counted {
        num_records: u64,
    }
    serde_json::from_str::<Counted>(statistics).ok().map(|counted| counted.num_records)
}

/// The statistics of a file of `rows` rows, once a deletion vector hides some.
pub(crate) fn loosened(statistics: Option<&str>, rows: u64) -> String {
    let old: BTreeMap<&str, &RawValue> =
        statistics.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let kept =
        ["minValues", "maxValues", "nullCount"].map(|name| old.get(name).map(|value| format!(",\"{name}\":{value}")));
    format!("{{\"numRecords\":{rows}{},\"tightBounds\":false}}", kept.into_iter().flatten().collect::<String>())
}
