//! Finds and ranks the keys of some tables, and the references between them.

mod clusters;
mod column;
mod compare;
mod findings;
mod hitting;
mod links;
mod naming;
mod parts;
mod rank;
mod search;
mod words;

pub use column::Column;
pub use findings::{Answers, Candidate, Discovery, FoundReference, NearKey, Repeats, TableKeys};
use rank::Study;
use rayon::prelude::*;

use crate::{Result, names};

/// What it is worth to a key that another table points at it.
const POINTED_AT: f64 = 0.5;

/// A whole table, encoded.
pub struct Table {
    /// What reports call it.
    pub name: String,
    /// Its columns.
    pub columns: Vec<Column>,
    /// Where each row is in its file.
    pub lines: Vec<u64>,
    /// What those count: `line` or `row`.
    pub unit: &'static str,
}

impl Table {
    fn rows(&self) -> usize {
        self.lines.len()
    }

    /// A file that has `NA` among numbers means it as missing.
    fn na_is_missing(&self) -> bool {
        self.columns.iter().any(|column| column.kind.is_numeric() && column.na.is_some())
    }
}

/// Studies `tables`. One of `older` is the earlier copy of the table with its name, or of the only table.
/// With `wants_all`, the candidates are every minimal unique combination.
pub fn discover(tables: &[Table], older: &[Table], wants_all: bool) -> Result<Discovery> {
    let study = |table| {
        let mut study = Study::new(table, wants_all)?;
        let is_earlier = |old: &&Table| names::same(&old.name, &study.table.name) || tables.len() + older.len() == 2;
        if let Some(old) = older.iter().find(is_earlier) {
            compare::measure_change(&mut study, &Study::new(old, false)?)?;
        }
        Ok(study)
    };
    let mut studies: Vec<Study<'_>> = tables.par_iter().map(study).collect::<Result<_>>()?;
    let links = links::find(&studies)?;
    for link in links.iter().filter(|link| link.child != link.parent) {
        let keys = studies[link.parent].keys.iter_mut();
        for key in keys.filter(|key| key.columns == link.parent_columns && !key.children.contains(&link.child)) {
            key.cost -= if key.children.is_empty() { POINTED_AT } else { 0.0 };
            key.children.push(link.child);
        }
    }
    studies.iter_mut().for_each(Study::sort);

    let reference = |link: &links::Link| {
        let (child, parent) = (&studies[link.child], &studies[link.parent]);
        FoundReference {
            from: child.table.name.clone(),
            columns: child.names(&link.columns),
            to: parent.table.name.clone(),
            to_columns: parent.names(&link.parent_columns),
            orphans: link.orphans,
            na_is_null: link.skips_na,
            reason: link.reason.to_owned(),
            join_on: link.second_to.as_ref().map(|columns| child.names(columns)),
        }
    };
    let tables = studies.par_iter().map(|study| study.report(&studies)).collect::<Result<_>>()?;
    Ok(Discovery { tables, references: links.iter().map(reference).collect(), notes: Vec::new() })
}
