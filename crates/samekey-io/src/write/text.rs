//! Rows as CSV, TSV or JSON.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use itertools::Itertools;
use samekey_core::Result;
use samekey_core::values::Formatter;

use super::Table;
use crate::Format;
use crate::parquet::Slice;

pub(super) struct Style<'a> {
    format: Format,
    table: Table<'a>,
    separator: u8,
}

impl<'a> Style<'a> {
    pub fn new(format: Format, table: Table<'a>) -> Self {
        Self { format, table, separator: if format == Format::Tsv { b'\t' } else { b',' } }
    }

    pub fn opening(&self) -> Vec<u8> {
        let mut out = Vec::new();
        match self.format {
            Format::Json => out.push(b'['),
            Format::Jsonl => {}
            _ => {
                for field in self.table.fields {
                    let start = out.len();
                    out.extend_from_slice(field.name().as_bytes());
                    self.quote(start, &mut out);
                    out.push(self.separator);
                }
                out.last_mut().into_iter().for_each(|last| *last = b'\n');
            }
        }
        out
    }

    pub fn closing(&self) -> &'static [u8] {
        if self.format == Format::Json { b"\n]\n" } else { b"" }
    }

    /// In a JSON array a comma leads every record, and the very first must lose it.
    pub fn trim<'b>(&self, records: &'b [u8], is_first: bool) -> &'b [u8] {
        &records[usize::from(is_first && self.format == Format::Json)..]
    }

    pub fn records(&self, piece: &Slice<'_>) -> Result<Vec<u8>> {
        let columns = piece.read(self.table.fields)?;
        let formatter =
            |(at, column)| Formatter::new(column as &ArrayRef, self.table.decimals.get(at).copied().flatten());
        let formatters: Vec<_> = columns.iter().enumerate().map(formatter).try_collect()?;
        let mut out = Vec::with_capacity(piece.bytes());
        let rows = 0..piece.rows.len() as usize;
        if matches!(self.format, Format::Json | Format::Jsonl) {
            let names =
                self.table.fields.iter().map(|field| format!("{}:", serde_json::Value::from(field.name().as_str())));
            let names = names.collect_vec();
            let (lead, end): (&[u8], &[u8]) =
                if self.format == Format::Json { (b",\n{", b"}") } else { (b"{", b"}\n") };
            for row in rows {
                out.extend_from_slice(lead);
                for (name, formatter) in names.iter().zip(&formatters) {
                    out.extend_from_slice(name.as_bytes());
                    formatter.write_json(row, &mut out);
                    out.push(b',');
                }
                out.pop_if(|last| *last == b',');
                out.extend_from_slice(end);
            }
            return Ok(out);
        }
        let columns = formatters.iter().zip(columns.iter().map(|column| self.may_need_quotes(column))).collect_vec();
        for row in rows {
            for (formatter, may_need_quotes) in &columns {
                if !formatter.is_null(row) {
                    let start = out.len();
                    formatter.write(row, &mut out);
                    if *may_need_quotes {
                        self.quote(start, &mut out);
                    }
                }
                out.push(self.separator);
            }
            out.last_mut().into_iter().for_each(|last| *last = b'\n');
        }
        Ok(out)
    }

    fn is_special(&self, text: &[u8]) -> bool {
        text.iter().fold(false, |found, &byte| found | (byte == self.separator) | matches!(byte, b'"' | b'\n' | b'\r'))
    }

    fn may_need_quotes(&self, column: &ArrayRef) -> bool {
        match column.as_string_opt::<i32>() {
            Some(texts) => self.is_special(texts.value_data()) || texts.offsets().lengths().contains(&0),
            None => !column.data_type().is_primitive() && *column.data_type() != DataType::Boolean,
        }
    }

    /// Quotes what was written from `start` on, if it is empty or would otherwise be misread.
    #[inline]
    fn quote(&self, start: usize, out: &mut Vec<u8>) {
        if out.len() > start && !self.is_special(&out[start..]) {
            return;
        }
        if out[start..].contains(&b'"') {
            let text = out.split_off(start);
            text.into_iter().for_each(|byte| out.extend(std::iter::repeat_n(byte, 1 + usize::from(byte == b'"'))));
        }
        out.insert(start, b'"');
        out.push(b'"');
    }
}
