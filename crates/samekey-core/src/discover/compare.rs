//! One table against another of its kind: an earlier copy, or the same records from another source.

use foldhash::HashMap;
use itertools::Itertools;

use super::column::Label;
use super::links::row_labels;
use super::rank::Study;
use crate::{Result, names};

const KEYS_COMPARED: usize = 8;

/// Where `other` has each of `columns`, if it has them all.
fn counterparts(study: &Study<'_>, other: &Study<'_>, columns: &[usize]) -> Option<Vec<usize>> {
    let position = |&at: &usize| {
        other.table.columns.iter().position(|theirs| names::same(&theirs.name, &study.table.columns[at].name))
    };
    columns.iter().map(position).collect()
}

/// The rows of two tables that have one value of a key.
pub(super) struct Matched {
    pub pairs: Vec<(u32, u32)>,
    /// How many pairs agree in at least half of their other values, and so are one record.
    pub alike: usize,
}

pub(super) fn matched(study: &Study<'_>, other: &Study<'_>, key: &[usize]) -> Result<Option<Matched>> {
    let Some(their_key) = counterparts(study, other, key) else { return Ok(None) };
    let row_of: HashMap<u64, u32> =
        row_labels(other, &their_key)?.into_iter().zip(0..).filter_map(|(label, row)| Some((label?, row))).collect();
    let pairs = row_labels(study, key)?
        .into_iter()
        .zip(0..)
        .filter_map(|(label, row)| Some((row, *row_of.get(&label?)?)))
        .collect_vec();
    let mut balance = vec![0.0; pairs.len()];
    for at in (0..study.parts.len()).filter(|at| !key.contains(at)) {
        let Some(theirs) = counterparts(study, other, &[at]).map(|found| &other.table.columns[found[0]]) else {
            continue;
        };
        let ours = &study.table.columns[at];
        // Agreeing in a column that most rows agree in shows little.
        let (our_labels, their_labels, weight) = (ours.labels()?, theirs.labels()?, 1.0 - ours.agreement());
        for (balance, &(row, their_row)) in balance.iter_mut().zip(&pairs) {
            let (a, b) = (
                our_labels[ours.codes[row as usize] as usize],
                their_labels[theirs.codes[their_row as usize] as usize],
            );
            *balance += if a != b {
                -weight
            } else if a == Label::Null {
                0.0
            } else {
                weight
            };
        }
    }
    Ok(Some(Matched { pairs, alike: balance.iter().filter(|&&balance| balance >= 0.0).count() }))
}

/// Counts, for each key, the records whose value of it has changed since `older`, and ranks the keys again.
/// Records are followed by whichever key finds the most of them.
pub(super) fn measure_change(study: &mut Study<'_>, older: &Study<'_>) -> Result<()> {
    let tried = study
        .keys
        .iter()
        .take(KEYS_COMPARED)
        .map(|key| matched(study, older, &key.columns))
        .collect::<Result<Vec<_>>>()?;
    let most = tried.iter().flatten().map(|matched| matched.alike).max().unwrap_or(0);
    // A better key keeps the job unless it loses track of clearly more records.
    let Some(anchor) =
        tried.into_iter().flatten().find(|matched| !matched.pairs.is_empty() && matched.alike * 10 >= most * 9)
    else {
        return Ok(());
    };
    for at in 0..study.keys.len().min(8 * KEYS_COMPARED) {
        let columns = &study.keys[at].columns;
        let Some(their_columns) = counterparts(study, older, columns) else { continue };
        let (ours, theirs) = (row_labels(study, columns)?, row_labels(older, &their_columns)?);
        let changed =
            anchor.pairs.iter().filter(|&&(row, their_row)| ours[row as usize] != theirs[their_row as usize]).count();
        study.keys[at].changed = Some(changed as u64);
        study.keys[at].cost +=
            if changed > 0 { 1.5 + 4.0 * (changed as f64 / anchor.pairs.len() as f64).sqrt() } else { 0.0 };
    }
    study.sort();
    Ok(())
}

pub(super) fn is_same_shape(study: &Study<'_>, other: &Study<'_>) -> bool {
    study.parts.len() == other.parts.len()
        && counterparts(study, other, &(0..study.parts.len()).collect_vec()).is_some()
}
