//! Values as text: the one spelling used by exports, formulas, messages and conversions.

use std::io::Write;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::*;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::time::{write_date, write_time};
use crate::Result;

type WriteValue<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// Writes the values of one array.
pub struct Formatter<'a> {
    write: WriteValue<'a>,
    nulls: Option<NullBuffer>,
    data_type: &'a DataType,
}

impl<'a> Formatter<'a> {
    /// Decimals drop the zeros that end them, down to `decimals` places; `None` keeps them all.
    pub fn new(array: &'a dyn Array, decimals: Option<u8>) -> Result<Self> {
        use DataType::*;
        let write: WriteValue<'a> = match array.data_type() {
            Utf8 => {
                let texts = array.as_string::<i32>();
                Box::new(move |row, out| out.extend_from_slice(texts.value(row).as_bytes()))
            }
            Int32 => integers(array.as_primitive::<Int32Type>()),
            Int64 => integers(array.as_primitive::<Int64Type>()),
            Decimal32(_, scale @ 0..) => decimal(array.as_primitive::<Decimal32Type>(), *scale, decimals),
            Decimal64(_, scale @ 0..) => decimal(array.as_primitive::<Decimal64Type>(), *scale, decimals),
            Decimal128(_, scale @ 0..) => decimal(array.as_primitive::<Decimal128Type>(), *scale, decimals),
            Date32 => {
                let days = array.as_primitive::<Date32Type>();
                Box::new(move |row, out| write_date(days.value(row).into(), out))
            }
            Timestamp(unit, zone) => {
                let ticks = cast(array, &Int64)?.as_primitive::<Int64Type>().clone();
                let per_second = ticks_per_second(*unit);
                Box::new(move |row, out| {
                    write_time(ticks.value(row), per_second, out);
                    out.extend(zone.as_ref().map(|_| b'Z'));
                })
            }
            List(_) => {
                let lists = array.as_list::<i32>();
                let items = Self::new(lists.values(), Some(1))?;
                Box::new(move |row, out| {
                    write_joined(out, *b"[]", span(lists.offsets(), row), |item, out| items.write_json(item, out));
                })
            }
            Struct(fields) => {
                let columns = array.as_struct().columns().iter();
                let columns = columns.map(|column| Self::new(column, Some(1))).collect::<Result<Vec<_>>>()?;
                Box::new(move |row, out| {
                    write_joined(out, *b"{}", 0..fields.len(), |at, out| {
                        write_json_string(fields[at].name().as_bytes(), out);
                        out.push(b':');
                        columns[at].write_json(row, out);
                    });
                })
            }
            Map(..) => {
                let maps = array.as_map();
                let (keys, values) = (Self::new(maps.keys(), Some(1))?, Self::new(maps.values(), Some(1))?);
                Box::new(move |row, out| {
                    write_joined(out, *b"{}", span(maps.offsets(), row), |entry, out| {
                        keys.write_quoted(entry, out);
                        out.push(b':');
                        values.write_json(entry, out);
                    });
                })
            }
            _ => {
                const OPTIONS: FormatOptions<'static> = FormatOptions::new();
                let formatter = ArrayFormatter::try_new(array, &OPTIONS)?;
                // Writing to memory cannot fail, and a value that cannot be shown is written as its error.
                Box::new(move |row, out| drop(write!(out, "{}", formatter.value(row))))
            }
        };
        Ok(Self { write, nulls: array.logical_nulls(), data_type: array.data_type() })
    }

    /// Whether a row has no value.
    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value that is not null. Nested values are JSON, and bytes are hexadecimal.
    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        (self.write)(row, out);
    }

    /// Appends any value as JSON. NaN and the infinities, which JSON lacks, become strings.
    pub fn write_json(&self, row: usize, out: &mut Vec<u8>) {
        let start = out.len();
        if self.is_null(row) {
            out.extend_from_slice(b"null");
        } else if self.data_type.is_numeric() || self.data_type.is_nested() || *self.data_type == DataType::Boolean {
            self.write(row, out);
            if self.data_type.is_floating() && !out.last().is_some_and(u8::is_ascii_digit) {
                out.insert(start, b'"');
                out.push(b'"');
            }
        } else {
            self.write_quoted(row, out);
        }
    }

    fn write_quoted(&self, row: usize, out: &mut Vec<u8>) {
        let start = out.len();
        out.push(b'"');
        self.write(row, out);
        if out[start + 1..].iter().any(|&byte| byte < b' ' || byte == b'"' || byte == b'\\') {
            let text = out.split_off(start);
            write_json_string(&text[1..], out);
        } else {
            out.push(b'"');
        }
    }
}

/// Every value of `array` as text. See [`Formatter::new`] for `decimals`.
pub fn to_text(array: &ArrayRef, decimals: Option<u8>) -> Result<StringArray> {
    if let Some(texts) = array.as_string_opt::<i32>() {
        return Ok(texts.clone());
    }
    let formatter = Formatter::new(array, decimals)?;
    let mut bytes = Vec::with_capacity(array.len() * 8);
    let mut offsets = Vec::with_capacity(array.len() + 1);
    offsets.push(0);
    for row in 0..array.len() {
        if !formatter.is_null(row) {
            formatter.write(row, &mut bytes);
        }
        offsets.push(i32::try_from(bytes.len()).map_err(|_| ArrowError::OffsetOverflowError(bytes.len()))?);
    }
    Ok(StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), formatter.nulls)?)
}

pub(super) fn ticks_per_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

fn integers<T: ArrowPrimitiveType<Native: itoa::Integer>>(array: &PrimitiveArray<T>) -> WriteValue<'_> {
    Box::new(|row, out| out.extend_from_slice(itoa::Buffer::new().format(array.value(row)).as_bytes()))
}

fn decimal<T>(array: &PrimitiveArray<T>, scale: i8, decimals: Option<u8>) -> WriteValue<'_>
where
    T: ArrowPrimitiveType<Native: Into<i128>>,
{
    let scale = usize::from(scale.unsigned_abs());
    let optional = decimals.map_or(0, |decimals| scale.saturating_sub(decimals.into()));
    Box::new(move |row, out| {
        let value: i128 = array.value(row).into();
        let mut buffer = itoa::Buffer::new();
        let digits = match u64::try_from(value.unsigned_abs()) {
            Ok(small) => buffer.format(small),
            Err(_) => buffer.format(value.unsigned_abs()),
        };
        let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
        if value < 0 {
            out.push(b'-');
        }
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
        let zeros = out.iter().rev().take(optional).take_while(|&&digit| digit == b'0').count();
        out.truncate(out.len() - zeros - usize::from(zeros == scale));
    })
}

pub(super) fn span(offsets: &OffsetBuffer<i32>, row: usize) -> std::ops::Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn write_joined(
    out: &mut Vec<u8>,
    brackets: [u8; 2],
    items: std::ops::Range<usize>,
    write: impl Fn(usize, &mut Vec<u8>),
) {
    out.push(brackets[0]);
    for item in items.clone() {
        if item > items.start {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(brackets[1]);
}

fn write_json_string(text: &[u8], out: &mut Vec<u8>) {
    // Serialising a string to memory cannot fail.
    drop(serde_json::to_writer(out, &String::from_utf8_lossy(text)));
}
