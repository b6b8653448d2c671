//! Pairs that a person has said are, or are not, one entity.

use std::collections::BTreeMap;
use std::path::Path;

use indexmap::IndexSet;
use itertools::Itertools;
use samekey_core::report::{Code, Finding, printable};
use samekey_core::resolve::contradicted;
use samekey_core::rows::{Spool, position};
use samekey_core::values::to_text;
use samekey_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::table::text;
use crate::batch::{Manner, locations, read_all, refuse_malformed};

const COLUMNS: [&str; 3] = ["left", "right", "decision"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Decision {
    pub records: [String; 2],
    pub is_same: bool,
}

/// The `known` decisions, with those of a file in place of any about the same pairs.
pub(super) fn read(path: &Path, known: &[Decision], manner: Manner<'_>, spool: &dyn Spool) -> Result<Vec<Decision>> {
    let labels = COLUMNS.map(str::to_owned);
    let inputs = read_all(&locations(&[path.into()], false)?, manner.options(&labels, spool))?;
    refuse_malformed(&inputs, "correct it")?;
    let mut given = BTreeMap::new();
    for (input, chunk) in inputs.iter().flat_map(|input| input.chunks.iter().map(move |chunk| (input, chunk))) {
        let places: Option<Vec<_>> = COLUMNS.iter().map(|name| position(&chunk.fields, name)).collect();
        let places =
            places.ok_or_else(|| Error::unreadable(&input.name, None, "needs the columns left, right and decision"))?;
        let live = chunk.live()?;
        let columns: Vec<_> = chunk.read(&places, &live)?.iter().map(|column| to_text(column, None)).try_collect()?;
        for (at, row) in live.iter().enumerate() {
            let wrong = |cause: &str| Error::unreadable(&input.name, Some(chunk.line(row)), cause);
            let [left, right, decision] = [0, 1, 2].map(|column| text(&columns[column], at).trim());
            let is_same = match decision.to_lowercase().replace(['_', ' '], "-").as_str() {
                "must-link" => Some(true),
                "cannot-link" => Some(false),
                "forget" => None,
                _ => return Err(wrong("its decision must be must-link, cannot-link or forget")),
            };
            if left == right || !left.contains('|') || !right.contains('|') {
                return Err(wrong("needs two records, each as its source and key, as in crm|7"));
            }
            if given
                .insert([left.min(right), left.max(right)].map(str::to_owned), is_same)
                .is_some_and(|earlier| earlier != is_same)
            {
                return Err(wrong("has another decision than an earlier line about the same records; keep one"));
            }
        }
    }
    let kept = known.iter().filter(|decision| !given.contains_key(&decision.records)).cloned().collect_vec();
    let given = given.into_iter().filter_map(|(records, is_same)| Some(Decision { records, is_same: is_same? }));
    Ok(kept.into_iter().chain(given).sorted().collect())
}

/// The must-links and the cannot-links, among the records that have a `number`.
pub(super) fn pairs(decisions: &[Decision], number: impl Fn(&str) -> Option<u32>) -> [Vec<(u32, u32)>; 2] {
    [true, false].map(|is_same| {
        let wanted = decisions.iter().filter(|decision| decision.is_same == is_same);
        wanted.filter_map(|decision| number(&decision.records[0]).zip(number(&decision.records[1]))).collect()
    })
}

pub(super) fn contradiction(decisions: &[Decision]) -> Option<Finding> {
    let labels: IndexSet<&str> = decisions.iter().flat_map(|decision| &decision.records).map(String::as_str).collect();
    let [must, cannot] = pairs(decisions, |label| Some(labels.get_index_of(label)? as u32));
    let (a, b) = contradicted(labels.len(), &must, &cannot)?;
    let cause = format!(
        "{} and {} cannot be linked, yet must-links join them",
        printable(labels[a as usize]),
        printable(labels[b as usize])
    );
    Some(Finding::new(Code::Contradiction, 1, cause, &[], "give one of those pairs the decision forget".to_owned()))
}
