//! Reads a batch's values in the table's types. One that does not fit reads as null, and screening finds it.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, StringArray, UInt64Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, UInt64Type};
use itertools::Itertools;
use samekey_core::key::hash_keys;
use samekey_core::plan::marks;
use samekey_core::rows::{
    RowSet, Rows, Spool, all, as_field, batch, field, join_runs, positions, ranks, select, spliced,
};
use samekey_core::schema::Role;
use samekey_core::values::{Mode, Spelling, Style, convert, to_text, trim_labels};
use samekey_core::{Result, names};

use super::{Batch, Column, Origin, Piece};
use crate::stages::Rerouted;
use crate::verbs::Verb;

/// A field with this in its metadata is read as the inputs spell it.
const SPELLING: &str = "samekey.spelling";
const TRIMMED: &str = "trimmed";

impl Batch<'_> {
    fn untyped_pieces(&self, column: usize) -> impl Iterator<Item = &DataType> {
        let held = self.pieces.iter().filter_map(move |piece| Some((piece.chunk, piece.places[column]?)));
        held.filter(|(chunk, at)| chunk.style_of(*at) == Style::Untyped).map(|(chunk, at)| chunk.fields[at].data_type())
    }

    fn spelled_field(&self, column: usize, how: &str) -> FieldRef {
        Arc::new(
            Field::new(self.fields[column].name(), DataType::Utf8, true)
                .with_metadata(HashMap::from([(SPELLING.to_owned(), how.to_owned())])),
        )
    }

    /// The field that reads a column of delimited text just as it was written.
    pub fn as_spelled(&self, column: usize) -> FieldRef {
        if self.untyped_pieces(column).next().is_some() {
            self.spelled_field(column, "whole")
        } else {
            self.fields[column].clone()
        }
    }

    /// The field whose values are equal just when they would be as parts of a key, and the type that they suggest.
    pub fn as_key_part(&self, column: usize) -> (FieldRef, DataType) {
        let (own, held) =
            (&self.fields[column], self.untyped_pieces(column).filter(|held| !held.is_null()).collect_vec());
        let scale = |held: &&DataType| match held {
            DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) => Some(*scale),
            _ => held.is_integer().then_some(0),
        };
        // Packed numbers of one scale have one spelling each, so they need not be turned back into text.
        match held.iter().map(scale).all_equal_value() {
            _ if held.is_empty() || own.data_type().is_temporal() => (own.clone(), own.data_type().clone()),
            Ok(Some(scale)) if held.len() == self.pieces.len() || own.data_type().is_numeric() => {
                let packed = if scale == 0 { DataType::Int64 } else { DataType::Decimal128(18, scale) };
                (field(own.name(), packed.clone()), packed)
            }
            _ => (self.spelled_field(column, TRIMMED), own.data_type().clone()),
        }
    }

    fn spelled(&self, piece: &Piece<'_>, column: usize, rows: &RowSet, is_trimmed: bool) -> Result<ArrayRef> {
        let Some(at) = piece.places[column] else { return Ok(new_null_array(&DataType::Utf8, rows.len() as usize)) };
        let texts = to_text(&piece.chunk.read(&[at], rows)?[0], None)?;
        Ok(Arc::new(if is_trimmed { trim_labels(&texts) } else { texts }))
    }

    pub(super) fn mode(&self, column: usize) -> Mode {
        if self.columns[column].role == Role::Label { Mode::Label } else { Mode::Value }
    }

    /// Columns as the input has them, but for the trimming of labels and any respelling; `None` for those that it lacks.
    pub fn given(&self, piece: &Piece<'_>, columns: &[usize], rows: &RowSet) -> Result<Vec<Option<ArrayRef>>> {
        let mut read = piece
            .chunk
            .read(&columns.iter().filter_map(|&column| piece.places[column]).collect_vec(), rows)?
            .into_iter();
        let column = |&column: &usize| {
            let (at, values) = piece.places[column].and_then(|at| Some((at, read.next()?)))?;
            if let Some(respelled) = piece.respelled(column) {
                return Some(
                    respelled.values.column(0).and_then(|values| Ok(select(vec![values], rows)?.swap_remove(0))),
                );
            }
            let is_label = piece.chunk.style_of(at) == Style::Untyped && self.mode(column) == Mode::Label;
            let labels = values.as_string_opt().filter(|_| is_label).map(trim_labels);
            Some(Ok(labels.map_or(values, |labels| Arc::new(labels))))
        };
        columns.iter().map(column).map(Option::transpose).collect()
    }

    /// Whether a piece has a column, for at least some of its rows.
    pub fn supplies(&self, piece: &Piece<'_>, column: usize) -> bool {
        piece.places[column].is_some()
            || match &self.columns[column].origin {
                Origin::Read => false,
                Origin::Source(_) | Origin::Added(_) => true,
                Origin::Derived(_, inputs) => inputs.iter().all(|&input| self.supplies(piece, input)),
            }
    }

    /// The columns that a derived one reads.
    pub fn formula_inputs(&self, column: usize) -> &[usize] {
        if let Origin::Derived(_, inputs) = &self.columns[column].origin { inputs } else { &[] }
    }

    /// Which of a piece's rows have a column, even as null.
    pub fn presence(&self, piece: &Piece<'_>, column: usize) -> BooleanBuffer {
        let size = piece.chunk.size() as usize;
        let own = match (piece.places[column], &self.columns[column].origin) {
            (Some(at), _) => {
                piece.chunk.present.get(at).cloned().flatten().unwrap_or_else(|| BooleanBuffer::new_set(size))
            }
            (None, Origin::Source(_) | Origin::Added(_)) => BooleanBuffer::new_set(size),
            (None, _) => BooleanBuffer::new_unset(size),
        };
        let inputs = self.formula_inputs(column).iter().map(|&input| self.presence(piece, input));
        inputs.reduce(|a, b| &a & &b).map_or(own.clone(), |derived| &derived | &own)
    }

    /// A column before it takes its type: what the input has, or what a formula or `--source` makes.
    pub fn untyped(&self, piece: &Piece<'_>, column: usize, rows: &RowSet) -> Result<ArrayRef> {
        self.made(piece, column, self.given(piece, &[column], rows)?.swap_remove(0), rows)
    }

    fn made(&self, piece: &Piece<'_>, column: usize, given: Option<ArrayRef>, rows: &RowSet) -> Result<ArrayRef> {
        Ok(match &self.columns[column].origin {
            Origin::Source(source) => Arc::new(StringArray::new_repeated(source, rows.len() as usize)),
            Origin::Added(time) => self.added(piece, column, *time, rows)?,
            Origin::Derived(formula, inputs) if inputs.iter().all(|&input| self.supplies(piece, input)) => {
                let inputs = self.typed(piece, inputs, rows)?;
                let derived =
                    formula.apply(&inputs.iter().map(|input| to_text(input, Some(0))).collect::<Result<Vec<_>>>()?);
                // A record may carry the derived value in place of its parts, as a delete does.
                match given.filter(|_| derived.null_count() > 0).map(|given| to_text(&given, None)).transpose()? {
                    Some(given) => Arc::new(
                        derived.iter().zip(&given).map(|(derived, given)| derived.or(given)).collect::<StringArray>(),
                    ),
                    None => Arc::new(derived),
                }
            }
            _ if let Some(floats) = given.as_ref().filter(|given| self.is_id_as_float(column, given)) => {
                let texts = to_text(floats, None)?;
                Arc::new(
                    texts
                        .iter()
                        .map(|text| text.map(|text| text.strip_suffix(".0").unwrap_or(text)))
                        .collect::<StringArray>(),
                )
            }
            _ => given.unwrap_or_else(|| new_null_array(&DataType::Null, rows.len() as usize)),
        })
    }

    /// pandas turns a column of ids into floats as soon as one is missing. In a key that is a finding instead.
    fn is_id_as_float(&self, column: usize, given: &ArrayRef) -> bool {
        let Column { name, role, .. } = &self.columns[column];
        given.data_type().is_floating()
            && *self.fields[column].data_type() == DataType::Utf8
            && *role == Role::Value
            && names::is_label(name)
    }

    pub(super) fn typed(&self, piece: &Piece<'_>, columns: &[usize], rows: &RowSet) -> Result<Vec<ArrayRef>> {
        let typed = |(&column, given): (&usize, _)| {
            let field = &self.fields[column];
            Ok(Spelling::apply(
                field,
                &convert(&self.made(piece, column, given, rows)?, field.data_type(), self.mode(column))?.values,
            ))
        };
        columns.iter().zip(self.given(piece, columns, rows)?).map(typed).collect()
    }

    /// Has some rows of each part read with other values in the `key` columns.
    pub fn reroute(&mut self, key: Vec<usize>, rows: Vec<Rerouted>) {
        self.rerouted = (key, rows);
    }

    fn rerouted(&self, part: usize) -> Option<&Rerouted> {
        self.rerouted.1.get(part).filter(|(rows, _)| !rows.is_empty())
    }

    /// Whether any row may be a delete.
    pub fn may_delete(&self) -> bool {
        self.verb == Verb::Delete || !self.delete_when.is_empty()
    }

    fn delete_marks(&self, piece: &Piece<'_>, rows: &RowSet) -> Result<ArrayRef> {
        let count = rows.len() as usize;
        let mut marks =
            if self.verb == Verb::Delete { BooleanBuffer::new_set(count) } else { BooleanBuffer::new_unset(count) };
        for (column, value) in &self.delete_when {
            let Some(given) = self.given(piece, &[*column], rows)?.swap_remove(0) else { continue };
            let (texts, short) = (to_text(&given, None)?, to_text(&given, Some(0))?);
            marks = &marks
                | &BooleanBuffer::collect_bool(count, |row| {
                    texts.is_valid(row) && [&texts, &short].iter().any(|texts| is_mark(texts.value(row).trim(), value))
                });
        }
        Ok(Arc::new(BooleanArray::new(marks, None)))
    }

    fn absent_marks(&self, piece: &Piece<'_>, rows: &RowSet) -> ArrayRef {
        // Only a load lets a record take the fields that it lacks from another.
        if self.verb != Verb::Load {
            return new_null_array(&DataType::Binary, rows.len() as usize);
        }
        let has_gaps = piece.chunk.present.iter().any(Option::is_some);
        let (mut never, mut sometimes) = (vec![0u8; self.fields.len().div_ceil(8)], Vec::new());
        for column in 0..self.fields.len() {
            if !self.supplies(piece, column) {
                never[column / 8] |= 1 << (column % 8);
            } else if has_gaps {
                sometimes.extend(
                    Some((column, self.presence(piece, column))).filter(|(_, has)| has.count_set_bits() < has.len()),
                );
            }
        }
        let is_whole = |bits: &[u8]| bits.iter().all(|&byte| byte == 0);
        if sometimes.is_empty() && is_whole(&never) {
            return new_null_array(&DataType::Binary, rows.len() as usize);
        }
        let of_row = |row: u32| {
            let mut bits = never.clone();
            sometimes
                .iter()
                .for_each(|(column, has)| bits[column / 8] |= u8::from(!has.value(row as usize)) << (column % 8));
            (!is_whole(&bits)).then_some(bits)
        };
        Arc::new(rows.iter().map(of_row).collect::<BinaryArray>())
    }

    /// Keeps the hashes of a whole part's `key`, whose values these are, so that it need not be read again.
    pub fn keep_hashes(&self, part: usize, key: &[FieldRef], values: &[ArrayRef], spool: &dyn Spool) -> Result<()> {
        let hashes: ArrayRef = Arc::new(UInt64Array::from(hash_keys(values)?));
        let held = spool.hold(batch(&[field("hash", DataType::UInt64)], vec![hashes], self.size(part) as usize)?)?;
        drop(self.parts[part].hashes.set((key.to_vec(), held)));
        Ok(())
    }
}

/// Whether a cell is the value that marks a delete, as any of the usual writers would spell it.
fn is_mark(cell: &str, mark: &str) -> bool {
    let others: &[&str] = match mark {
        "1" => &["1.0", "true"],
        _ if mark.eq_ignore_ascii_case("true") => &["t", "1", "1.0", "y", "yes"],
        _ => &[],
    };
    cell.eq_ignore_ascii_case(mark) || others.iter().any(|other| cell.eq_ignore_ascii_case(other))
}

impl Rows for Batch<'_> {
    fn parts(&self) -> usize {
        self.parts.len()
    }

    fn size(&self, part: usize) -> u32 {
        self.parts[part].size
    }

    fn row_bytes(&self, part: usize) -> usize {
        // Packed numbers grow when they take the table's types, and a column that the input lacks takes room too.
        (self.parts[part].bytes / self.size(part).max(1) as usize).max(8 * self.fields.len())
    }

    fn live(&self, part: usize) -> Result<RowSet> {
        match self.pieces(part) {
            [only] => only.chunk.live(),
            pieces => {
                Ok(pieces.iter().fold(all(self.size(part)), |live, piece| live - piece.in_part(&piece.chunk.excluded)))
            }
        }
    }

    fn read(&self, part: usize, fields: &[FieldRef], rows: &RowSet) -> Result<Vec<ArrayRef>> {
        let places = positions(&self.fields, fields);
        let spelling = |field: &FieldRef| field.metadata().get(SPELLING).map(|how| how == TRIMMED);
        let columns = places
            .iter()
            .zip(fields)
            .filter(|(_, field)| spelling(field).is_none())
            .filter_map(|(place, _)| *place)
            .collect_vec();
        let (delete, absent) = (marks::delete(), marks::absent());
        let read = |(piece, rows): (&Piece<'_>, RowSet)| {
            let mut typed = self.typed(piece, &columns, &rows)?.into_iter();
            let column = |(field, place): (&FieldRef, &Option<usize>)| match place {
                Some(column) if let Some(is_trimmed) = spelling(field) => {
                    self.spelled(piece, *column, &rows, is_trimmed)
                }
                None if *field == delete => self.delete_marks(piece, &rows),
                None if *field == absent => Ok(self.absent_marks(piece, &rows)),
                _ => as_field(place.and_then(|_| typed.next()).as_ref(), field, rows.len() as usize),
            };
            fields.iter().zip(&places).map(column).collect::<Result<Vec<_>>>()
        };
        let shares =
            self.pieces(part).iter().map(|piece| (piece, piece.share(rows))).filter(|(_, rows)| !rows.is_empty());
        let mut columns = join_runs(fields, &shares.map(read).collect::<Result<Vec<_>>>()?)?;
        if let Some((moved, keys)) = self.rerouted(part) {
            let met = moved & rows;
            let keys = select(keys.clone(), &ranks(&met, moved))?;
            for (at, place) in places.iter().enumerate() {
                let Some(key) = self.rerouted.0.iter().position(|column| Some(*column) == *place) else { continue };
                let new = as_field(Some(&keys[key]), &fields[at], met.len() as usize)?;
                columns[at] = spliced(&columns[at], &ranks(&met, rows), &new)?;
            }
        }
        Ok(columns)
    }

    fn hashes(&self, part: usize, key: &[FieldRef], rows: &RowSet) -> Result<Vec<u64>> {
        match self.parts[part].hashes.get().filter(|(hashed, _)| hashed == key) {
            Some((_, held)) => {
                Ok(select(vec![held.column(0)?], rows)?[0].as_primitive::<UInt64Type>().values().to_vec())
            }
            None => hash_keys(&self.read(part, key, rows)?),
        }
    }

    fn encoded(&self, part: usize, field: &Field) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        let ([piece], None) = (self.pieces(part), self.rerouted(part)) else { return Ok(None) };
        let column = self.fields.find(field.name()).map(|(at, _)| at).filter(|&at| self.is_read(at));
        let is_same = |&at: &usize| {
            piece.chunk.fields[at].name() == field.name() && piece.chunk.fields[at].data_type() == field.data_type()
        };
        column.and_then(|column| piece.places[column]).filter(is_same).map_or(Ok(None), |at| piece.chunk.encoded(at))
    }
}
