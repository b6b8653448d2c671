//! What a spreadsheet leaves among the records: errors, rounded ids and rows of totals.

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::rows::{Places, RowSet, all};
use samekey_core::schema::Role;
use samekey_core::values::{Style, is_error, is_rounded, to_text};
use samekey_core::{Result, names};

use super::{Batch, Piece};

/// What a message says of a column that has such a cell.
pub(crate) const HAS_ERROR: &str = "holds a spreadsheet's error, or a formula that was saved without its value";

impl Batch<'_> {
    /// The rows whose text in a column has the `sign` byte and passes `test`.
    fn rows_where(&self, piece: &Piece<'_>, at: usize, sign: u8, test: fn(&str) -> bool) -> Result<Vec<u32>> {
        if piece.chunk.style_of(at) != Style::Untyped || *piece.chunk.fields[at].data_type() != DataType::Utf8 {
            return Ok(Vec::new());
        }
        let values = piece.chunk.read(&[at], &all(piece.chunk.size()))?.swap_remove(0);
        let texts = values.as_string_opt::<i32>().filter(|texts| memchr::memchr(sign, texts.value_data()).is_some());
        let rows = texts.into_iter().flatten().positions(|text| text.is_some_and(|text| test(text.trim_ascii())));
        Ok(rows.map(|row| row as u32).collect())
    }

    fn places_where(
        &self,
        column: usize,
        rows: impl Fn(&Piece<'_>, usize) -> Result<Vec<u32>> + Sync,
    ) -> Result<Places> {
        let of_piece =
            |piece: &Piece<'_>| Some(rows(piece, piece.places[column]?).map(|rows| (piece.part, piece.in_part(rows))));
        let mut places = Places::default();
        for (part, rows) in self.pieces.par_iter().filter_map(of_piece).collect::<Result<Vec<_>>>()? {
            places.add(part, rows);
        }
        Ok(places)
    }

    /// The rows with an error in a column. In delimited text, `#N/A` among other words is one more word.
    pub fn error_cells(&self, column: usize) -> Result<Places> {
        let (is_value, is_text) =
            (self.columns[column].role == Role::Value, *self.fields[column].data_type() == DataType::Utf8);
        self.places_where(column, |piece, at| {
            let may_have =
                !is_value || (!is_text && piece.chunk.profile(at).is_some_and(|profile| profile.has_errors()));
            let marked = piece.chunk.sheet().into_iter().flat_map(|cells| &cells.errors).filter(|(_, own)| *own == at);
            let spelled = if may_have { self.rows_where(piece, at, b'#', is_error)? } else { Vec::new() };
            Ok(marked.map(|(row, _)| *row).merge(spelled).collect())
        })
    }

    /// The rows in which a column of ids has one that lost its last digits.
    pub fn rounded_ids(&self, column: usize) -> Result<Places> {
        let (own, data_type) = (&self.columns[column], self.fields[column].data_type());
        let is_numbered = names::words(&own.name)
            .last()
            .is_some_and(|last| names::has_word(last, "number no nr account barcode gtin serial card imei"));
        if !(own.role == Role::Label || data_type.is_integer() || names::is_label(&own.name) || is_numbered) {
            return Ok(Places::default());
        }
        self.places_where(column, |piece, at| self.rows_where(piece, at, b'+', is_rounded))
    }

    /// Among each input's last rows, one that its `key` column calls a total and that has the sum of a column.
    pub fn total_rows(&self, key: usize) -> Result<Places> {
        const WORDS: &str = "total totals sum subtotal summe gesamt totaal totale somme";
        const FOOTER_ROWS: u32 = 4;
        let mut places = Places::default();
        for pieces in self.pieces.chunk_by(|a, b| a.input == b.input) {
            let Some(last) =
                pieces.iter().rfind(|piece| piece.chunk.size() > 0).filter(|last| last.chunk.style == Style::Untyped)
            else {
                continue;
            };
            let first = last.chunk.size().saturating_sub(FOOTER_ROWS);
            let labels = to_text(&self.untyped(last, key, &(first..last.chunk.size()).collect::<RowSet>())?, None)?;
            let is_total = |label: &str| names::has_word(label, WORDS) && names::words(label).len() <= 2;
            let Some(row) = labels.iter().position(|label| label.is_some_and(is_total)).map(|at| first + at as u32)
            else {
                continue;
            };
            for column in self.fields.iter().positions(|field| field.data_type().is_numeric()) {
                let floats =
                    |piece| Ok(cast(&self.typed(piece, &[column], &all(piece.chunk.size()))?[0], &DataType::Float64)?);
                let floats = pieces.iter().map(floats).collect::<Result<Vec<_>>>()?;
                let mut values = floats.iter().flat_map(|floats| floats.as_primitive::<Float64Type>()).collect_vec();
                values.truncate(values.len() + 1 + row as usize - last.chunk.size() as usize);
                let (total, parts) = (values.pop().flatten().unwrap_or(0.0), values.iter().flatten());
                if parts.clone().count() > 1 && total != 0.0 && (parts.sum::<f64>() / total - 1.0).abs() < 1e-9 {
                    places.add(last.part, last.in_part([row]));
                }
            }
        }
        Ok(places)
    }
}
