//! A folder of master data as a workbook that loads back.

use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::{DataType, FieldRef, Int64Type};
use foldhash::HashMap;
use itertools::Itertools;
use samekey_core::rows::{Candidates, Spool, Spooled, field, pick};
use samekey_core::rules::added::DURABLE_KEY;
use samekey_core::state::Entity;
use samekey_core::store::Store;
use samekey_core::{Error, Result, names};
use samekey_io::write::{Output, Sheet, Table};
use samekey_io::{Format, is_delta_table};

use super::markers::{KEY_MARKER, ORIGIN, PARENT_KEY, PARENT_LINK, link, marker, parent_column, table_name};
use super::stored::Stored;
use crate::stages::spooled;
use crate::stores::{Access, open};
use crate::{Export, Exported};

/// One type's rows under their markers.
struct Marked {
    name: String,
    fields: Vec<FieldRef>,
    decimals: Vec<Option<u8>>,
    rows: Spooled,
}

/// Writes the tables of a folder of master data, unless it is none.
pub(crate) fn export(
    options: &Export,
    format: Format,
    out: Option<&Path>,
    spool: &dyn Spool,
) -> Result<Option<Exported>> {
    let inside = std::fs::read_dir(&options.table).into_iter().flatten().flatten().map(|entry| entry.path());
    let inside = inside.filter(|path| !is_delta_table(&options.table) && is_delta_table(path)).sorted();
    let stores: Vec<Arc<dyn Store>> = inside.map(|path| open(&path, Access::Read)).try_collect()?;
    let tables = stores.iter().filter_map(|store| Some((store.state()?.entity.as_ref()?, &**store)));
    let tables = tables
        .sorted_by_key(|(entity, _)| entity.parents.len())
        .map(|(entity, store)| Ok((entity, Stored::new(store)?)));
    let tables = tables.collect::<Result<Vec<_>>>()?;
    if tables.is_empty() {
        return Ok(None);
    }
    let Some(out) = out.filter(|_| format == Format::Xlsx && options.as_of.is_none() && !options.retired) else {
        let one = options.table.join(table_name(&tables[0].0.name));
        return Err(Error::usage(
            "a folder of master data",
            format!("is written with --out FILE.xlsx alone; or name one table, such as {}", one.display()),
        ));
    };
    let sheets: Vec<Marked> =
        tables.iter().map(|(entity, stored)| marked(entity, stored, &tables, spool)).try_collect()?;
    let labels = &[DURABLE_KEY.to_owned()];
    let sheets = sheets.iter().map(|Marked { name, fields, decimals, rows }| Table {
        rows,
        fields,
        decimals,
        sheet: Sheet { name, labels, ..Sheet::default() },
    });
    if !options.dry_run {
        Output::of_sheets(&sheets.collect_vec(), out)?.publish()?;
    }
    let others = stores.len() - tables.len();
    let note = (others > 0)
        .then(|| format!("passed over {} of other data", samekey_core::report::counted(others as u64, "table")));
    Ok(Some(Exported {
        rows: tables.iter().map(|(_, stored)| stored.ids.len() as u64).sum(),
        notes: note.into_iter().collect(),
    }))
}

fn marked(entity: &Entity, stored: &Stored<'_>, all: &[(&Entity, Stored<'_>)], spool: &dyn Spool) -> Result<Marked> {
    let (fields, key) = (stored.store.fields().cloned().unwrap_or_default(), stored.key().cloned().unwrap_or_default());
    let values = Candidates::new(stored.store.rows(), stored.places.clone()).read(&fields)?;
    let values = pick(&values, (0..stored.ids.len() as u32).sorted_by_key(|&at| stored.ids[at as usize]).collect())?;
    let of = |name: &str| samekey_core::rows::position(&fields, name).map(|at| &values[at]);
    // A property that has since been given other values is a column of its own.
    let stores_key = |name: &str| {
        names::same(name, &key) || (entity.key.iter().any(|own| names::same(own, name)) && of(name) == of(&key))
    };
    let (mut columns, mut last) = (Vec::<(String, ArrayRef, Option<u8>)>::new(), Vec::new());
    for (own, values) in fields.iter().zip(&values) {
        let (name, parent) = (own.name(), entity.parents.iter().find(|parent| parent_column(parent) == *own.name()));
        if let Some(parent) = parent {
            let (origin, keys) = keys_by_id(parent, all)?;
            let ids = values.as_primitive_opt::<Int64Type>().into_iter().flatten();
            let found = ids.map(|id| id.and_then(|id| Some((id, keys.get(&id)?)))).collect_vec();
            let keys: StringArray = found.iter().map(|found| found.map(|(_, key)| key)).collect();
            let links: StringArray = found.iter().map(|found| found.map(|(id, key)| link(origin, id, key))).collect();
            columns.push((marker(parent, PARENT_KEY), Arc::new(keys), None));
            last.push((marker(parent, PARENT_LINK), Arc::new(links) as ArrayRef, None));
        } else if names::same(name, &key) {
            let others = fields.iter().map(|other| other.name()).filter(|other| *other != name && stores_key(other));
            let stores = [name].into_iter().chain(others).map(|property| marker(&entity.name, property)).join(" + ");
            columns.insert(0, (format!("{KEY_MARKER} + {stores}"), values.clone(), None));
        } else if name == DURABLE_KEY {
            last.insert(0, (name.clone(), values.clone(), None));
            last.insert(
                1,
                (ORIGIN.to_owned(), Arc::new(StringArray::new_repeated(&entity.origin, values.len())), None),
            );
        } else if !stores_key(name) && !name.starts_with('_') {
            let decimals = stored.store.state().and_then(|state| state.columns.get(name)?.decimals);
            columns.push((marker(&entity.name, name), values.clone(), decimals));
        }
    }
    let (names, values, decimals): (Vec<_>, Vec<_>, _) = columns.into_iter().chain(last).multiunzip();
    let typed = |(name, values): (&String, &ArrayRef)| field(name, DataType::clone(values.data_type()));
    let fields = names.iter().zip(&values).map(typed).collect_vec();
    Ok(Marked { name: entity.name.clone(), rows: spooled(&fields, &values, spool)?, fields, decimals })
}

fn keys_by_id<'a>(entity: &str, all: &[(&Entity, Stored<'a>)]) -> Result<(&'a str, HashMap<i64, String>)> {
    let Some((_, stored)) = all.iter().find(|(own, _)| names::same(&own.name, entity)) else {
        return Ok(Default::default());
    };
    let keys = stored.values(stored.key().map_or("", String::as_str))?;
    Ok((
        stored.origin(),
        stored.ids.iter().enumerate().filter_map(|(at, id)| Some((*id, keys.of(at)?.to_owned()))).collect(),
    ))
}
