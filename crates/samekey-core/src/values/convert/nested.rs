//! Lists, structs and maps, from one another's shapes or from JSON text.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StringBuilder, StructArray, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, FieldRef, Fields};
use serde_json::value::RawValue;

use super::{Converted, Mode, rows_where};
use crate::values::json::{JsonFields, JsonText};
use crate::values::text::span;
use crate::{Result, names};

/// One level of a nested column, with children that still have their old types.
struct Level {
    children: Vec<ArrayRef>,
    /// For lists and maps, each row's range of children.
    offsets: Option<OffsetBuffer<i32>>,
    nulls: Option<NullBuffer>,
    misfit: Vec<bool>,
}

pub(super) fn convert(array: &ArrayRef, to: &DataType) -> Result<Converted> {
    let fields: Vec<FieldRef> = match to {
        DataType::List(item) => vec![item.clone()],
        DataType::Struct(fields) => fields.to_vec(),
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => pair.to_vec(),
        _ => Vec::new(),
    };
    let Level { children, offsets, nulls, mut misfit } = match array.as_string_opt() {
        Some(texts) => split_json(texts, to, &fields),
        None => split_arrays(array, &fields),
    };
    let mut columns = Vec::new();
    let mut whole_column_fails = false;
    for (child, field) in children.iter().zip(&fields) {
        let Converted { values, misfits } = super::convert(child, field.data_type(), Mode::Value)?;
        whole_column_fails |= !field.is_nullable() && offsets.is_some() && values.null_count() > 0;
        let mut bad = vec![false; values.len()];
        misfits.iter().for_each(|&at| bad[at as usize] = true);
        if !field.is_nullable() {
            (0..values.len()).for_each(|at| bad[at] |= values.is_null(at));
        }
        for (row, misfit) in misfit.iter_mut().enumerate() {
            let inside = offsets.as_ref().map_or(row..row + 1, |offsets| span(offsets, row));
            *misfit |= nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) && bad[inside].contains(&true);
        }
        columns.push(values);
    }
    if whole_column_fails {
        // Arrow cannot hold a null where the type forbids one, even under a null row.
        let misfits = rows_where(array.len(), |row| array.is_valid(row));
        return Ok(Converted { values: new_null_array(to, array.len()), misfits });
    }
    let fitting = NullBuffer::from_iter(misfit.iter().map(|misfit| !misfit));
    let values: ArrayRef = match (to, offsets) {
        (DataType::List(item), Some(offsets)) => {
            Arc::new(ListArray::try_new(item.clone(), offsets, columns.remove(0), nulls)?)
        }
        (DataType::Map(entries, sorted), Some(offsets)) => {
            let pairs = StructArray::try_new(Fields::from(fields), columns, None)?;
            Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls, *sorted)?)
        }
        _ => {
            let nulls = NullBuffer::union(nulls.as_ref(), Some(&fitting));
            Arc::new(StructArray::try_new_with_length(Fields::from(fields), columns, nulls, array.len())?)
        }
    };
    let misfits = rows_where(array.len(), |row| misfit[row]);
    let values = if misfits.is_empty() { values } else { nullif(&values, &misfit.into())? };
    Ok(Converted { values, misfits })
}

fn split_arrays(array: &ArrayRef, fields: &[FieldRef]) -> Level {
    let mut misfit = vec![false; array.len()];
    let (children, offsets) = if let Some(lists) = array.as_list_opt::<i32>() {
        (vec![lists.values().clone()], Some(lists.offsets().clone()))
    } else if let Some(maps) = array.as_map_opt() {
        (vec![maps.keys().clone(), maps.values().clone()], Some(maps.offsets().clone()))
    } else {
        let structs = array.as_struct();
        let mut children = vec![new_null_array(&DataType::Null, array.len()); fields.len()];
        for (theirs, column) in structs.fields().iter().zip(structs.columns()) {
            match fields.iter().position(|ours| names::same(ours.name(), theirs.name())) {
                Some(at) if children[at].data_type().is_null() => children[at] = column.clone(),
                _ => {
                    let held = NullBuffer::union(column.logical_nulls().as_ref(), array.nulls());
                    (0..array.len()).for_each(|row| misfit[row] |= held.as_ref().is_none_or(|held| held.is_valid(row)));
                }
            }
        }
        (children, None)
    };
    Level { children, offsets, nulls: array.nulls().cloned(), misfit }
}

fn split_json(texts: &StringArray, to: &DataType, fields: &[FieldRef]) -> Level {
    let mut children: Vec<StringBuilder> = fields.iter().map(|_| StringBuilder::new()).collect();
    let (mut lengths, mut valid, mut misfit) = (Vec::new(), Vec::new(), Vec::new());
    let is_struct = matches!(to, DataType::Struct(_));
    for text in texts.iter().map(|text| text.filter(|text| !text.trim_ascii().is_empty())) {
        let cells = text.and_then(|text| json_cells(text, to, fields));
        valid.push(cells.is_some());
        misfit.push(text.is_some() && cells.is_none());
        lengths.push(cells.as_ref().map_or(0, |cells| cells.len() / fields.len().max(1)));
        match cells {
            Some(cells) => {
                (0..fields.len()).cycle().zip(cells).for_each(|(at, cell)| children[at].append_option(cell.text()))
            }
            None if is_struct => children.iter_mut().for_each(StringBuilder::append_null),
            None => {}
        }
    }
    Level {
        children: children.iter_mut().map(|child| Arc::new(child.finish()) as ArrayRef).collect(),
        offsets: (!is_struct).then(|| OffsetBuffer::from_lengths(lengths)),
        nulls: Some(valid.into()),
        misfit,
    }
}

/// One value's cells, a cell for each of `fields` in turn, or `None` if it has another shape.
fn json_cells<'a>(text: &'a str, to: &DataType, fields: &[FieldRef]) -> Option<Vec<JsonText<'a>>> {
    if let DataType::List(_) = to {
        return serde_json::from_str::<Vec<&RawValue>>(text)
            .ok()?
            .into_iter()
            .map(|raw| JsonText::new(raw).ok())
            .collect();
    }
    let JsonFields(given) = serde_json::from_str(text).ok()?;
    let mut cells = Vec::new();
    if let DataType::Struct(_) = to {
        cells.resize_with(fields.len(), || JsonText::Null);
    }
    for (at, (name, raw)) in given.into_iter().enumerate() {
        let cell = JsonText::new(raw).ok()?;
        if let DataType::Map(..) = to {
            cells.extend([JsonText::String(name), cell]);
        } else if cell.text().is_some() {
            // Fields usually come in the stored order, so look there first.
            let place =
                (at..fields.len()).chain(0..at.min(fields.len())).find(|&at| names::same(fields[at].name(), &name))?;
            std::mem::replace(&mut cells[place], cell).text().is_none().then_some(())?;
        }
    }
    Some(cells)
}
