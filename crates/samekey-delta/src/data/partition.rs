//! Partition values, which the log holds as text in place of a column in each file.

use arrow::array::{Array, ArrayRef, StringArray, UInt32Array, make_array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, FieldRef};
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use samekey_core::values::{naive, to_text};
use samekey_core::{Error, Result, names};

use super::DataFile;
use crate::log::PartitionValues;

const UNSAFE_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const UNSAFE_IN_URIS: &AsciiSet = &UNSAFE_IN_NAMES.remove(b'/').remove(b'=');

/// A file's value of a partition column, `rows` times.
pub(super) fn repeated(file: &DataFile, field: &FieldRef, rows: usize) -> Result<ArrayRef> {
    let text = file.add.partition_values.iter().find(|(name, _)| names::same(name, field.name()));
    let text = StringArray::from(vec![text.and_then(|(_, text)| text.as_deref()).filter(|text| !text.is_empty())]);
    // A time with no zone is in UTC here, even in a column of instants.
    let read_as = if matches!(field.data_type(), DataType::Timestamp(..)) { &naive() } else { field.data_type() };
    let value = cast_with_options(&text, read_as, &CastOptions { safe: false, ..CastOptions::default() });
    let value =
        value.map_err(|_| Error::damaged(&file.path, format!("its partition value is not a {}", field.name())))?;
    let value = make_array(value.into_data().into_builder().data_type(field.data_type().clone()).build()?);
    Ok(take(&value, &UInt32Array::from(vec![0; rows]), None)?)
}

/// The partition that a row is in.
pub(crate) fn values(fields: &[FieldRef], columns: &[ArrayRef], row: usize) -> Result<PartitionValues> {
    let value = |(field, column): (&FieldRef, &ArrayRef)| {
        let text = to_text(&column.slice(row, 1), None)?.iter().next().flatten().map(|text| {
            let DataType::Timestamp(_, zone) = column.data_type() else { return text.to_owned() };
            let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
            let time = format!("{}.{:0<6}", seconds.trim_end_matches('Z'), fraction.trim_end_matches('Z'));
            // Without its Z, an instant would be read in the reader's own zone.
            if zone.is_some() { time + "Z" } else { time.replace('T', " ") }
        });
        Ok((field.name().clone(), text))
    };
    fields.iter().zip(columns).map(value).collect()
}

/// A partition's folder, ending in `/`. The name is only for people: readers take the values from the log.
pub(crate) fn folder(columns: &[String], values: &PartitionValues) -> String {
    let shortened = |text: &str, most: usize| {
        let pieces =
            text.split_inclusive(|_| true).map(|letter| utf8_percent_encode(letter, UNSAFE_IN_NAMES).to_string());
        pieces
            .scan(0, |length, piece| (*length + piece.len() <= most).then(|| (*length += piece.len(), piece).1))
            .join("")
    };
    let level = |column: &String| {
        let value = values.get(column).and_then(Option::as_deref).unwrap_or("__HIVE_DEFAULT_PARTITION__");
        format!("{}={}/", shortened(column, 100), shortened(value, 150))
    };
    columns.iter().map(level).collect()
}

/// A path inside the table, as the log writes it.
pub(crate) fn uri(path: &str) -> String {
    utf8_percent_encode(path, UNSAFE_IN_URIS).to_string()
}
