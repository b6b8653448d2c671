//! Rows made of other rows.

use std::any::Any;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Field, FieldRef};
use rayon::prelude::*;

use super::{Held, Place, Places, RowSet, Rows, Wanted, at_positions, read_by_name, select};
use crate::Result;
use crate::values::has_value;

/// Batches in scratch space, a part each.
#[derive(Default, Clone)]
pub struct Spooled(pub Vec<Arc<dyn Held>>);

impl Rows for Spooled {
    fn parts(&self) -> usize {
        self.0.len()
    }

    fn size(&self, part: usize) -> u32 {
        self.0[part].rows() as u32
    }

    fn row_bytes(&self, part: usize) -> usize {
        self.0[part].bytes() / self.0[part].rows().max(1)
    }

    fn read(&self, part: usize, fields: &[FieldRef], rows: &RowSet) -> Result<Vec<ArrayRef>> {
        let held = &self.0[part];
        read_by_name(held.schema().fields(), fields, rows.len() as usize, |columns| {
            select(columns.into_iter().map(|at| held.column(at)).collect::<Result<_>>()?, rows)
        })
    }
}

/// Some of the live rows of each part.
pub struct Subset<'a> {
    /// What they are taken from.
    pub of: &'a dyn Rows,
    /// The rows that stay live, by part.
    pub live: Vec<RowSet>,
}

impl<'a> Subset<'a> {
    /// All the live rows, to narrow down from.
    pub fn whole(of: &'a dyn Rows) -> Result<Self> {
        Ok(Self { of, live: (0..of.parts()).map(|part| of.live(part)).collect::<Result<_>>()? })
    }

    /// Just these rows.
    pub fn at(of: &'a dyn Rows, places: &Places) -> Self {
        Self { of, live: places.by_part(of.parts()) }
    }

    /// Leaves out some rows.
    #[must_use]
    pub fn without(mut self, gone: &Places) -> Self {
        self.live.iter_mut().enumerate().for_each(|(part, live)| *live -= gone.of_part(part));
        self
    }

    /// Keeps the rows that `test` picks, given their values of `fields`.
    pub fn filter(
        self,
        fields: &[FieldRef],
        test: impl Fn(&[ArrayRef]) -> Result<BooleanBuffer> + Sync,
    ) -> Result<Self> {
        let filter = |(part, live): (usize, RowSet)| {
            if live.is_empty() || fields.is_empty() {
                return Ok(live);
            }
            let picked = test(&self.of.read(part, fields, &live)?)?;
            Ok(if picked.count_set_bits() == picked.len() { live } else { at_positions(&live, picked.set_indices()) })
        };
        Ok(Self { of: self.of, live: self.live.into_par_iter().enumerate().map(filter).collect::<Result<_>>()? })
    }

    /// Keeps the rows that have a value in each of `fields`.
    pub fn filled(self, fields: &[FieldRef]) -> Result<Self> {
        self.filter(fields, |columns| {
            Ok(columns.iter().map(has_value).reduce(|a, b| &a & &b).unwrap_or(BooleanBuffer::new_set(0)))
        })
    }

    /// How many rows it has.
    pub fn count(&self) -> u64 {
        self.live.iter().map(RowSet::len).sum()
    }
}

impl Rows for Subset<'_> {
    fn parts(&self) -> usize {
        self.of.parts()
    }

    fn size(&self, part: usize) -> u32 {
        self.of.size(part)
    }

    fn row_bytes(&self, part: usize) -> usize {
        self.of.row_bytes(part)
    }

    fn read(&self, part: usize, fields: &[FieldRef], rows: &RowSet) -> Result<Vec<ArrayRef>> {
        self.of.read(part, fields, rows)
    }

    fn live(&self, part: usize) -> Result<RowSet> {
        Ok(self.live[part].clone())
    }

    fn hashes(&self, part: usize, key: &[FieldRef], rows: &RowSet) -> Result<Vec<u64>> {
        self.of.hashes(part, key, rows)
    }

    fn find(&self, part: usize, key: &[FieldRef], wanted: &Wanted) -> Result<Vec<(u32, u32)>> {
        let mut found = self.of.find(part, key, wanted)?;
        found.retain(|(row, _)| self.live[part].contains(*row));
        Ok(found)
    }

    fn encoded(&self, part: usize, field: &Field) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        self.of.encoded(part, field)
    }
}

/// The parts of several sets of rows, one set after another.
#[derive(Default)]
pub struct Chain<'a> {
    /// For each part: which link has it, that link, and its number there.
    parts: Vec<(usize, &'a dyn Rows, usize)>,
}

impl<'a> Chain<'a> {
    /// Chains `links` in order.
    pub fn new(links: &[&'a dyn Rows]) -> Self {
        let parts =
            links.iter().enumerate().flat_map(|(at, &link)| (0..link.parts()).map(move |part| (at, link, part)));
        Self { parts: parts.collect() }
    }

    /// Which link holds a row, and where.
    pub fn locate(&self, place: Place) -> (usize, Place) {
        let (link, _, part) = self.parts[place.part as usize];
        (link, Place { part: part as u32, ..place })
    }

    fn with<T>(&self, part: usize, call: impl FnOnce(&dyn Rows, usize) -> T) -> T {
        let (_, link, part) = self.parts[part];
        call(link, part)
    }
}

impl Rows for Chain<'_> {
    fn parts(&self) -> usize {
        self.parts.len()
    }

    fn size(&self, part: usize) -> u32 {
        self.with(part, |link, part| link.size(part))
    }

    fn row_bytes(&self, part: usize) -> usize {
        self.with(part, |link, part| link.row_bytes(part))
    }

    fn read(&self, part: usize, fields: &[FieldRef], rows: &RowSet) -> Result<Vec<ArrayRef>> {
        self.with(part, |link, part| link.read(part, fields, rows))
    }

    fn live(&self, part: usize) -> Result<RowSet> {
        self.with(part, |link, part| link.live(part))
    }

    fn hashes(&self, part: usize, key: &[FieldRef], rows: &RowSet) -> Result<Vec<u64>> {
        self.with(part, |link, part| link.hashes(part, key, rows))
    }

    fn find(&self, part: usize, key: &[FieldRef], wanted: &Wanted) -> Result<Vec<(u32, u32)>> {
        self.with(part, |link, part| link.find(part, key, wanted))
    }

    fn encoded(&self, part: usize, field: &Field) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        self.with(part, |link, part| link.encoded(part, field))
    }
}
