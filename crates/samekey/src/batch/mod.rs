//! A load's inputs seen as rows of its table: renamed, derived and typed as they are read.

mod added;
mod columns;
pub(crate) mod corrected;
mod inputs;
pub(crate) mod keys;
mod notation;
pub(crate) mod rederive;
pub(crate) mod spoiled;
pub(crate) mod tokens;
mod types;
mod values;

use std::ops::Range;
use std::sync::{Arc, OnceLock};

pub(crate) use added::added_type;
use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, Fields};
pub(crate) use columns::Shape;
use columns::{Column, Origin};
pub(crate) use inputs::{Dataset, Manner, locations, plain_batch, read_all, table_input, with_dataset};
use itertools::Itertools;
use samekey_core::rows::{Held, PART_BYTES, PART_ROWS, Place, RowSet, all, ascending, select};
use samekey_core::values::{Moment, Profile};
use samekey_core::{Error, Result, names};
use samekey_io::read::{Chunk, Input};
pub(crate) use types::Unfit;

use crate::Notation;
use crate::stages::Rerouted;
use crate::verbs::Verb;

pub(crate) struct Batch<'a> {
    pub inputs: &'a [Input],
    /// The table's columns afterwards. Their types are right once [`Self::settle`] has run.
    pub fields: Fields,
    /// The table's columns, then those that only mark deletes.
    columns: Vec<Column>,
    /// The columns and values that mark deletes.
    delete_when: Vec<(usize, String)>,
    /// The time of whatever has none of its own, once the run has one.
    pub at: Option<Moment>,
    /// The columns that are bound to the key and, by part, the rows that a notice gives another key.
    rerouted: (Vec<usize>, Vec<Rerouted>),
    verb: Verb,
    notation: Notation,
    /// How its dates and numbers were read, where the user should know.
    notes: Vec<String>,
    pieces: Vec<Piece<'a>>,
    parts: Vec<Part>,
}

/// A chunk, placed in its part.
pub(crate) struct Piece<'a> {
    pub chunk: &'a Chunk,
    pub input: usize,
    part: usize,
    /// The row of its part that it starts at.
    pub start: u32,
    /// Where the chunk has each of the batch's columns.
    places: Arc<[Option<usize>]>,
    respelled: Vec<notation::Respelled>,
}

#[derive(Default)]
struct Part {
    pieces: Range<usize>,
    size: u32,
    bytes: usize,
    /// A key, and each row's hash of it.
    hashes: OnceLock<(Vec<FieldRef>, Arc<dyn Held>)>,
}

impl Piece<'_> {
    fn respelled(&self, column: usize) -> Option<&notation::Respelled> {
        self.respelled.iter().find(|respelled| respelled.column == column)
    }

    /// A summary of its values of one of the batch's columns, unless they are typed.
    fn profile(&self, column: usize) -> Option<&Profile> {
        self.respelled(column).map(|respelled| &respelled.profile).or_else(|| self.chunk.profile(self.places[column]?))
    }

    /// Some rows of all its chunk's columns. Dates and numbers are respelled, since a few rows may not show how to.
    pub fn as_settled(&self, rows: &RowSet) -> Result<Vec<ArrayRef>> {
        let mut columns = self.chunk.read(&(0..self.chunk.fields.len()).collect_vec(), rows)?;
        for (at, respelled) in self.respelled.iter().filter_map(|own| Some((self.places[own.column]?, own))) {
            columns[at] = select(vec![respelled.values.column(0)?], rows)?.swap_remove(0);
        }
        Ok(columns)
    }

    /// What its input calls one of the batch's columns.
    pub fn their_name(&self, column: usize) -> Option<&str> {
        Some(self.chunk.fields[self.places[column]?].name())
    }

    /// Those of its part's `rows` that it holds, counted from its own start.
    pub fn share(&self, rows: &RowSet) -> RowSet {
        let span = self.start..self.start + self.chunk.size();
        if self.start == 0 && rows.max() < Some(span.end) {
            rows.clone()
        } else if rows.contains_range(span.clone()) {
            all(self.chunk.size())
        } else {
            ascending(rows.range(span).map(|row| row - self.start))
        }
    }

    /// Its own `rows`, counted from its part's start.
    pub fn in_part(&self, rows: impl IntoIterator<Item = u32>) -> RowSet {
        ascending(rows.into_iter().map(|row| row + self.start))
    }
}

impl<'a> Batch<'a> {
    pub fn new(inputs: &'a [Input], shape: Shape<'_>) -> Result<Self> {
        let columns::Layout { columns, fields, delete_when, places } = shape.lay_out(inputs)?;
        let chunks =
            inputs.iter().enumerate().flat_map(|(at, input)| input.chunks.iter().map(move |chunk| (at, chunk)));
        let (mut pieces, mut parts) = (Vec::<Piece<'a>>::new(), Vec::<Part>::new());
        for ((input, chunk), places) in chunks.zip(places) {
            // A chunk that stays in its file is a part of its own, so that its columns can be copied as bytes.
            let is_apart = |chunk: &Chunk| chunk.is_lazy() || chunk.size() as usize >= PART_ROWS / 2;
            let has_room = |part: &Part| {
                (part.size + chunk.size()) as usize <= PART_ROWS && part.bytes + chunk.bytes() <= PART_BYTES
            };
            if is_apart(chunk)
                || pieces.last().is_some_and(|last| last.chunk.is_lazy())
                || !parts.last().is_some_and(has_room)
            {
                parts.push(Part { pieces: pieces.len()..pieces.len(), ..Part::default() });
            }
            let number = parts.len() - 1;
            let part = &mut parts[number];
            pieces.push(Piece { chunk, input, part: number, start: part.size, places, respelled: Vec::new() });
            (part.pieces.end, part.size, part.bytes) =
                (pieces.len(), part.size + chunk.size(), part.bytes + chunk.bytes());
        }
        Ok(Self {
            inputs,
            fields,
            columns,
            delete_when,
            at: None,
            rerouted: Default::default(),
            verb: shape.verb,
            notation: shape.notation,
            notes: Vec::new(),
            pieces,
            parts,
        })
    }

    pub fn pieces(&self, part: usize) -> &[Piece<'a>] {
        &self.pieces[self.parts[part].pieces.clone()]
    }

    /// The piece that holds a row, and the row's number there.
    pub fn locate(&self, place: Place) -> (&Piece<'a>, u32) {
        let pieces = self.pieces(place.part as usize);
        let piece = &pieces[pieces.partition_point(|piece| piece.start <= place.row) - 1];
        (piece, place.row - piece.start)
    }

    /// A row's input, whether that is counted in `line`s or `row`s, and its number.
    pub fn origin(&self, place: Place) -> (&str, &'static str, u64) {
        let (piece, row) = self.locate(place);
        (&self.inputs[piece.input].name, piece.chunk.unit(), piece.chunk.line(row))
    }

    /// `orders.csv line 7`.
    pub fn whereabouts(&self, place: Place) -> String {
        let (input, unit, number) = self.origin(place);
        format!("{input} {unit} {number}")
    }

    /// `orders.xlsx#June cell B7`, for a column of a sheet.
    pub fn cell(&self, place: Place, column: usize) -> String {
        let (piece, row) = self.locate(place);
        format!("{} {}", self.inputs[piece.input].name, piece.chunk.place(row, piece.places[column]))
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| names::same(field.name(), name))
    }

    /// The positions of the columns that `flag` names.
    pub fn positions(&self, flag: &'static str, names: &[String]) -> Result<Vec<usize>> {
        let known = || self.fields.iter().map(|field| field.name().as_str()).collect_vec();
        names
            .iter()
            .map(|name| self.position(name).ok_or_else(|| Error::unknown_column(flag, name, &self.name(), &known())))
            .collect()
    }

    pub fn fields_at(&self, positions: &[usize]) -> Vec<FieldRef> {
        positions.iter().map(|&at| self.fields[at].clone()).collect()
    }

    /// What was passed over in reading the inputs.
    pub fn notes(&self) -> Vec<String> {
        self.inputs.iter().flat_map(|input| input.notes.clone()).chain(self.notes.clone()).collect()
    }

    /// What messages call all the inputs.
    pub fn name(&self) -> String {
        if let [only] = self.inputs { only.name.clone() } else { "the data".to_owned() }
    }

    /// Whether a column comes from the inputs, and not from a formula or `--source`.
    pub fn is_read(&self, column: usize) -> bool {
        matches!(self.columns[column].origin, Origin::Read)
    }
}

/// Fails on the first row that cannot be split into its fields.
pub(crate) fn refuse_malformed(inputs: &[Input], advice: &str) -> Result<()> {
    let chunks = inputs.iter().flat_map(|input| input.chunks.iter().map(move |chunk| (input, chunk)));
    let first = chunks.into_iter().find_map(|(input, chunk)| {
        let row = chunk.malformed.first()?;
        Some(Error::unreadable(&input.name, Some(chunk.line(row.row)), format!("{}; {advice}", row.cause)))
    });
    first.map_or(Ok(()), Err)
}
