//! One row for each record: its entity, and what put it there.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray, UInt32Array};
use itertools::Itertools;
use samekey_core::report::{counted, listed, printable};
use samekey_core::resolve::{Level, Linked, Why};
use samekey_core::rules::added::DURABLE_KEY;
use samekey_core::{Error, Result};

use super::LINKS;
use super::memory::Memory;
use super::records::{FINGERPRINT, Records, labels, push_part};
use super::table::{read_texts, take, text};
use crate::stores::{Access, is_table, open};

const RULE: &str = "_rule";
const SCORE: &str = "_score";
const LINKED_TO: &str = "_linked_to";
const AGREEMENT: &str = "_agreement";
const MEMBERS_SHOWN: usize = 20;

/// The chance of a match, from its odds in bits.
pub(crate) fn probability(bits: f32) -> f64 {
    (1e6 / (1.0 + f64::from(-bits).exp2())).round() / 1e6
}

fn is_placed(linked: &Linked, record: usize) -> bool {
    linked.is_open[record] || linked.links[record].is_some()
}

/// Some records' keys and ids.
fn with_ids(records: &Records, ids: &[i64], rows: Vec<u32>) -> Result<Vec<(String, ArrayRef)>> {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(rows.iter().map(|&row| ids[row as usize])));
    let rows = UInt32Array::from(rows);
    let keys = records
        .key_names
        .iter()
        .zip(&records.keys)
        .map(|(name, part)| Ok((name.clone(), Arc::new(take(part, &rows)?) as ArrayRef)));
    keys.chain([Ok((DURABLE_KEY.to_owned(), ids))]).collect()
}

/// The rows of the records that keep their links, and only go with their entity into another.
pub(super) fn renumbered(records: &Records, linked: &Linked, ids: &[i64]) -> Result<Vec<(String, ArrayRef)>> {
    let rows =
        (0..ids.len()).filter(|&record| !is_placed(linked, record) && records.before[record] != Some(ids[record]));
    with_ids(records, ids, rows.map(|record| record as u32).collect())
}

/// The rows of the records that were placed anew.
pub(super) fn placed(
    records: &Records,
    linked: &Linked,
    ids: &[i64],
    memory: &Memory,
) -> Result<Vec<(String, ArrayRef)>> {
    let rows = (0..ids.len() as u32).filter(|&record| is_placed(linked, record as usize)).collect_vec();
    let links = || rows.iter().map(|&row| (row, linked.links[row as usize]));
    let names = memory.matching.rules.iter().map(ToString::to_string).collect_vec();
    let rules: StringArray = links()
        .map(|(_, link)| {
            link.map(|link| match link.why {
                Why::Decision => "must-link",
                Why::Rule(at) => &names[at],
                Why::Model => "model",
            })
        })
        .collect();
    let scores: Float64Array = links()
        .map(|(_, link)| link.filter(|link| link.why == Why::Model).map(|link| probability(link.score)))
        .collect();
    let others: UInt32Array = links()
        .map(|(row, link)| link.map(|link| if link.pair.0 == row { link.pair.1 } else { link.pair.0 }))
        .collect();
    let levels: StringArray = rows.iter().map(|&row| linked.levels.get(row as usize)?.as_deref()).collect();
    let fingerprints = Int64Array::from_iter_values(rows.iter().map(|&row| records.fingerprints[row as usize]));
    let own: [(&str, ArrayRef); 5] = [
        (RULE, Arc::new(rules)),
        (SCORE, Arc::new(scores)),
        (LINKED_TO, Arc::new(take(&records.labels, &others)?)),
        (AGREEMENT, Arc::new(levels)),
        (FINGERPRINT, Arc::new(fingerprints)),
    ];
    Ok([with_ids(records, ids, rows)?, own.map(|(name, values)| (name.to_owned(), values)).into()].concat())
}

/// Why a record is in its entity, in sentences; or `None` if this is no folder of entities.
pub(crate) fn reasons(folder: &Path, asked: &str, source: Option<&str>) -> Result<Option<Vec<String>>> {
    if is_table(folder) || !is_table(&folder.join(LINKS)) {
        return Ok(None);
    }
    let table = open(&folder.join(LINKS), Access::Read)?;
    let Some((memory, state)) = Memory::of(&*table)?.zip(table.state()) else { return Ok(None) };
    let labels = labels(&read_texts(&*table, &state.rules.key)?);
    let columns = read_texts(&*table, &[DURABLE_KEY, RULE, SCORE, LINKED_TO, AGREEMENT])?;
    let members = |id: &str| {
        columns[0].iter().positions(|own| own == Some(id)).sorted_by_key(|&row| labels.value(row)).collect_vec()
    };
    let (mut lines, mut label) = (Vec::new(), String::new());
    source.inspect(|source| push_part(&mut label, 0, 2, source));
    push_part(&mut label, usize::from(source.is_some()), 1 + usize::from(source.is_some()), asked.trim());
    let rows = match asked.strip_prefix(&format!("{DURABLE_KEY}=")).and_then(|id| id.trim().parse::<i64>().ok()) {
        Some(id) => {
            let survivor = memory.register.retired.get(&id);
            lines.extend(survivor.map(|survivor| format!("entity {id} was merged into {survivor}")));
            members(&survivor.unwrap_or(&id).to_string()).into_iter().take(MEMBERS_SHOWN).collect()
        }
        None => labels
            .iter()
            .flatten()
            .positions(|own| own == label || own.split_once('|').is_some_and(|(_, key)| key == label))
            .collect_vec(),
    };
    if rows.is_empty() && lines.is_empty() {
        return Err(Error::usage(
            "KEY",
            "names no record there; write it as 7, crm|7, crm|7,2 for a key of two parts, or _durable_key=5",
        ));
    }
    for row in rows {
        let [id, rule, score, other, agreement] = [0, 1, 2, 3, 4].map(|at| text(&columns[at], row));
        let (own, other, all) = (labels.value(row), printable(other), members(id));
        let shown = listed(all.iter().take(MEMBERS_SHOWN).map(|&row| printable(labels.value(row))));
        lines.push(format!(
            "{} is in entity {id}, which has {}: {shown}",
            printable(own),
            counted(all.len() as u64, "record")
        ));
        lines.push(match rule {
            "" => "  nothing links it to another record".to_owned(),
            "model" => format!("  the model linked it to {other}, with a probability of {score}"),
            "must-link" => format!("  a decision linked it to {other}"),
            rule => format!("  the rule {rule} linked it to {other}"),
        });
        let levels = agreement.bytes().filter_map(|digit| Level::ALL.get(usize::from(digit.wrapping_sub(b'0'))));
        let weighed = memory.model.iter().flat_map(|model| &model.columns).zip(levels);
        lines.extend(weighed.map(|(weights, level)| format!("    {}: {level}", printable(&weights.column))));
        let apart = memory
            .decisions
            .iter()
            .filter(|decision| !decision.is_same && decision.records.iter().any(|record| record == own));
        let apart = apart.flat_map(|decision| &decision.records).filter(|record| *record != own);
        lines.extend(apart.map(|record| format!("  a decision keeps it apart from {}", printable(record))));
        let retired = memory
            .register
            .retired
            .iter()
            .filter(|(_, survivor)| survivor.to_string() == id)
            .map(|(retired, _)| retired)
            .collect_vec();
        lines.extend((!retired.is_empty()).then(|| format!("  retired ids that lead here: {}", listed(retired))));
    }
    Ok(Some(lines))
}
