//! Whether winning rows differ from the stored ones, reading as few stored columns as that takes.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, UInt32Array, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{SortOptions, take};
use itertools::Itertools;

use super::decide::Win;
use super::{Comparison, NewRows, Planner};
use crate::Result;
use crate::key::comparable;
use crate::rows::Candidates;

impl Planner<'_> {
    /// For each win, whether it differs from its stored row; and for each column, whether any may differ in it.
    pub(super) fn compare(
        &self,
        new: &NewRows,
        wins: &[Win],
        stored: &Candidates<'_>,
    ) -> Result<(Vec<bool>, Vec<bool>)> {
        let mut differs = vec![false; wins.len()];
        let mut changed = vec![self.comparison == Comparison::FirstDifference; self.fields.len()];
        let mut undecided =
            if self.comparison == Comparison::KnownEqual { Vec::new() } else { (0..wins.len()).collect() };
        let mut unread = (0..self.fields.len()).filter(|at| !self.key.contains(at)).collect_vec();
        // Fixed-width columns are the cheapest to read.
        unread.sort_by_cached_key(|&at| {
            (Reverse(self.telling[at].load(Relaxed)), !self.fields[at].data_type().is_primitive())
        });
        let mut unread = unread.as_slice();
        let mut read_so_far = 0;
        while !unread.is_empty() && !undecided.is_empty() {
            let step = if self.comparison == Comparison::EveryColumn { 64 } else { 1 + read_so_far / 8 };
            let (columns, rest) = unread.split_at(step.min(unread.len()));
            (unread, read_so_far) = (rest, read_so_far + step);
            let fields = columns.iter().map(|&at| self.fields[at].clone()).collect_vec();
            let held = stored.only(undecided.iter().filter_map(|&win| wins[win].stored)).read(&fields)?;
            for (&at, held) in columns.iter().zip(held) {
                let suppliers = undecided.iter().map(|&win| new.supplier(&wins[win], at)).collect_vec();
                let rows = suppliers.iter().zip(&undecided).map(|(row, &win)| row.unwrap_or(wins[win].row));
                let given = take(&new.columns[at], &UInt32Array::from_iter_values(rows), None)?;
                let mut told = false;
                for position in unequal(&given, &held)?.set_indices() {
                    if suppliers[position].is_some() || !wins[undecided[position]].inherits {
                        (differs[undecided[position]], told) = (true, true);
                    }
                }
                changed[at] |= told;
                self.telling[at].fetch_add(told.into(), Relaxed);
            }
            if self.comparison == Comparison::FirstDifference {
                undecided.retain(|&win| !differs[win]);
            }
        }
        Ok((differs, changed))
    }
}

/// Where two columns differ. Null equals null, and NaN equals NaN.
fn unequal(a: &ArrayRef, b: &ArrayRef) -> Result<BooleanBuffer> {
    if a.data_type().is_nested() {
        let order = make_comparator(a, b, SortOptions::default())?;
        return Ok(BooleanBuffer::collect_bool(a.len(), |row| order(row, row).is_ne()));
    }
    Ok(distinct(&comparable(a), &comparable(b))?.into_parts().0)
}
