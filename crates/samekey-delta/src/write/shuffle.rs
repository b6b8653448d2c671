//! Sorts new rows into their partitions.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::plan::Groups;
use samekey_core::report::thousands;
use samekey_core::rows::{Held, PART_BYTES, Spool, Spooled, batch, pick};
use samekey_core::{Error, Result};
use samekey_io::parquet::Slice;

use crate::data::partition;
use crate::log::PartitionValues;

/// Each partition is at least one file, so a column that is nearly unique would make a table that nothing reads well.
const MOST_PARTITIONS: usize = 20_000;

/// Rows by partition.
#[derive(Default)]
pub(super) struct Shuffled<'a> {
    /// Slices that lie in one partition stay where they are.
    whole: BTreeMap<PartitionValues, Vec<Slice<'a>>>,
    moved: BTreeMap<PartitionValues, Spooled>,
}

enum Sorted {
    Whole(PartitionValues),
    Moved(Vec<(PartitionValues, Arc<dyn Held>)>),
}

fn check_count(partitions: usize) -> Result<()> {
    if partitions <= MOST_PARTITIONS {
        return Ok(());
    }
    let limit = thousands(MOST_PARTITIONS as u64);
    Err(Error::usage(
        "--partition-by",
        format!("would write over {limit} partitions in one load; use a coarser column"),
    ))
}

impl<'a> Shuffled<'a> {
    pub fn new(slices: Vec<Slice<'a>>, fields: &[FieldRef], by: &[FieldRef], spool: &dyn Spool) -> Result<Self> {
        let mut shuffled = Self::default();
        if by.is_empty() {
            shuffled.whole.extend((!slices.is_empty()).then_some((PartitionValues::new(), slices)));
            return Ok(shuffled);
        }
        let pieces = slices.iter().flat_map(|slice| slice.pieces(PART_BYTES)).collect_vec();
        for pieces in pieces.chunks(4 * rayon::current_num_threads()) {
            let sorted: Vec<Sorted> =
                pieces.par_iter().map(|piece| sort(piece, fields, by, spool)).collect::<Result<_>>()?;
            for (piece, sorted) in pieces.iter().zip(sorted) {
                match sorted {
                    Sorted::Whole(values) => shuffled.whole.entry(values).or_default().push(piece.clone()),
                    Sorted::Moved(held) => held
                        .into_iter()
                        .for_each(|(values, held)| shuffled.moved.entry(values).or_default().0.push(held)),
                }
            }
            check_count(shuffled.moved.len())?;
        }
        Ok(shuffled)
    }

    pub fn partitions(&self) -> Result<BTreeMap<&PartitionValues, Vec<Slice<'_>>>> {
        let mut all: BTreeMap<_, Vec<Slice<'_>>> =
            self.whole.iter().map(|(values, slices)| (values, slices.clone())).collect();
        for (values, rows) in &self.moved {
            all.entry(values).or_default().extend(Slice::all(rows)?);
        }
        Ok(all)
    }
}

fn sort(piece: &Slice<'_>, fields: &[FieldRef], by: &[FieldRef], spool: &dyn Spool) -> Result<Sorted> {
    let columns = piece.read(by)?;
    let groups = Groups::within(&columns)?;
    let groups = groups.iter().map(|(rows, _)| rows).collect_vec();
    check_count(groups.len())?;
    let mut values: Vec<_> =
        groups.iter().map(|rows| partition::values(by, &columns, rows[0] as usize)).try_collect()?;
    if let Some(only) = values.pop_if(|_| groups.len() == 1) {
        return Ok(Sorted::Whole(only));
    }
    let sorted = batch(fields, pick(&piece.read(fields)?, groups.concat())?, piece.rows.len() as usize)?;
    let held = spool.hold_pieces(sorted, &groups.iter().map(|rows| rows.len()).collect_vec())?;
    Ok(Sorted::Moved(values.into_iter().zip(held).collect()))
}
