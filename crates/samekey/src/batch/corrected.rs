//! A rejects file that comes back as input.

use arrow::array::Array;
use arrow::buffer::BooleanBuffer;
use itertools::Itertools;
use samekey_core::Result;
use samekey_core::report::Code;
use samekey_core::values::to_text;
use samekey_io::read::{Chunk, Input, Malformed};

pub(crate) const FILE: &str = "_file";
pub(crate) const LINE: &str = "_line";
pub(crate) const REASON: &str = "_reason";
/// The whole of a malformed row.
pub(crate) const TEXT: &str = "_text";
/// The fields that a record had, as a JSON list, where some record lacked any.
pub(crate) const FIELDS: &str = "_fields";

/// What a rejects file has beside the rows themselves.
pub(crate) const ADDED: [&str; 5] = [FILE, LINE, REASON, TEXT, FIELDS];

fn texts(chunk: &Chunk, name: &str) -> Result<Option<arrow::array::StringArray>> {
    chunk.fields.find(name).map(|(at, _)| to_text(&chunk.read(&[at], &chunk.live()?)?[0], None)).transpose()
}

/// If `input` is a rejects file, makes its records what they were: without our columns, and lacking what they lacked.
pub(crate) fn restore(input: &mut Input) -> Result<()> {
    let met = input.chunks.iter().flat_map(|chunk| &chunk.fields).map(|field| field.name().clone());
    let columns = input.header.clone().unwrap_or_else(|| met.unique().collect());
    if ![FILE, LINE, REASON].iter().all(|added| columns.iter().any(|name| name == added)) {
        return Ok(());
    }
    let is_ours = |reason: &str| serde_json::from_value::<Code>(reason.split(':').next().into()).is_ok();
    for chunk in &input.chunks {
        if texts(chunk, REASON)?.is_some_and(|reasons| !reasons.iter().flatten().all(is_ours)) {
            return Ok(());
        }
    }
    input.header = Some(columns.into_iter().filter(|name| !ADDED.contains(&name.as_str())).collect());
    input.chunks.iter_mut().try_for_each(restore_chunk)
}

fn restore_chunk(chunk: &mut Chunk) -> Result<()> {
    chunk.is_rejects = true;
    for (row, text) in (0..).zip(texts(chunk, TEXT)?.iter().flatten()) {
        let cause = format!("is still as it was set aside; move its values from {TEXT} to their columns");
        let text = text.filter(|text| !text.trim().is_empty()).map(str::to_owned);
        chunk.malformed.extend(text.map(|text| Malformed { row, cause, text }));
    }
    chunk.malformed.sort_by_key(|malformed| malformed.row);
    let Some(lists) = texts(chunk, FIELDS)? else { return Ok(()) };
    let lists: Vec<Option<Vec<String>>> = lists.iter().map(|list| serde_json::from_str(list?).ok()).collect();
    let present = |(at, field): (usize, &arrow::datatypes::FieldRef)| {
        let nulls = chunk.read(&[at], &chunk.live()?)?[0].logical_nulls();
        // A value that was filled in since counts, whatever the list says.
        let has = |row: usize| {
            nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
                || lists[row].as_ref().is_none_or(|list| list.contains(field.name()))
        };
        Ok(Some(BooleanBuffer::collect_bool(lists.len(), has)))
    };
    chunk.present = chunk.fields.iter().enumerate().map(present).collect::<Result<_>>()?;
    Ok(())
}
