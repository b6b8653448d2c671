use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::{DataType, FieldRef};
use itertools::Itertools;
use samekey_core::plan::Notices;
use samekey_core::rows::{Rows, Spool, Spooled, Subset, count, field, fields_named};
use samekey_core::rules::added::{DURABLE_KEY, HISTORY, IS_CURRENT, VALID_FROM, VALID_TO};
use samekey_core::values::type_name;
use samekey_core::{Error, Result};
use samekey_io::Format;
use samekey_io::write::{Output, Sheet, Table, write};

use crate::Export;
use crate::batch::{Dataset, Manner, with_dataset};
use crate::options::scratch;
use crate::stages::{spooled, valid_at};
use crate::stores::{Access, check_spares_workbooks, is_table, name_of, open};

/// What an export wrote.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Exported {
    /// How many rows.
    pub rows: u64,
    /// What was passed over in reading files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// Writes a table's rows to a file, which appears whole or not at all, or to standard output.
pub fn export(options: &Export) -> Result<Exported> {
    let out = options.out.as_deref().filter(|out| *out != Path::new("-"));
    out.map(|out| crate::stores::check_is_path("--out", out)).transpose()?;
    let format = match (options.format.or_else(|| Format::of(out?)), out.and_then(Path::extension)) {
        (Some(format), _) => format,
        (None, None) => Format::Csv,
        (None, Some(_)) => {
            return Err(Error::usage(
                "--out",
                "must end in .csv, .tsv, .jsonl, .json, .parquet, .arrow or .xlsx; or give --format",
            ));
        }
    };
    let spool = &scratch(None)?;
    if let Some(exported) = crate::master::export(options, format, out, spool)? {
        return Ok(exported);
    }
    out.map(|out| check_spares_workbooks(out, std::slice::from_ref(&options.table))).transpose()?;
    with_dataset(
        &options.table,
        &[],
        Manner::new(&options.null, &options.encoding, options.notation),
        spool,
        |dataset| {
            let (rows, fields) = (selected(options, dataset)?, shown(options, dataset));
            let retired = options.retired.then(|| retired(&options.table, &fields, spool)).transpose()?;
            let rows = retired.as_ref().map_or(&rows as &dyn Rows, |retired| retired);
            let decimals = fields.iter().map(|field| dataset.state?.columns.get(field.name())?.decimals).collect_vec();
            let (mut name, mut labels) = (String::new(), Vec::new());
            if format == Format::Xlsx && is_table(&options.table) {
                let rules = dataset.state.map(|state| [state.rules.labels(), state.rules.added()].concat());
                labels =
                    rules.map_or_else(|| open(&options.table, Access::Read).map(|table| table.declared_key()), Ok)?;
                labels.retain(|label| ![VALID_FROM, VALID_TO, IS_CURRENT].contains(&label.as_str()));
                name = name_of(&options.table);
            }
            let table = Table {
                rows,
                fields: &fields,
                decimals: &decimals,
                sheet: Sheet { name: &name, labels: &labels, ..Sheet::default() },
            };
            match out {
                _ if options.dry_run => {}
                Some(out) => Output::draft(table, format, out)?.publish()?,
                None => write(table, format, &mut std::io::stdout(), Path::new("standard output"))?,
            }
            Ok(Exported { rows: count(rows)?, notes: dataset.notes() })
        },
    )
}

fn selected<'a>(options: &Export, dataset: Dataset<'a>) -> Result<Subset<'a>> {
    let Some(time) = options.as_of else { return Subset::whole(dataset.rows) };
    let from = fields_named(dataset.fields, &[VALID_FROM])
        .pop()
        .filter(|_| dataset.state.is_some_and(|state| state.rules.keeps_history()));
    let from = from.ok_or_else(|| Error::usage("--as-of", "needs a table with --keep history"))?;
    if *from.data_type() != DataType::Utf8 && from.data_type().is_temporal() != time.is_time() {
        return Err(Error::usage(
            "--as-of",
            format!("must be like the table's time, whose type is {}", type_name(from.data_type())),
        ));
    }
    valid_at(Subset::whole(dataset.rows)?, dataset.fields, time)
}

fn shown(options: &Export, dataset: Dataset<'_>) -> Vec<FieldRef> {
    if options.retired {
        return ["retired_key", DURABLE_KEY].map(|name| field(name, DataType::Int64)).into();
    }
    let is_shown =
        |field: &&FieldRef| options.as_of.is_none() || options.with_keys || !HISTORY.contains(&field.name().as_str());
    dataset.fields.iter().filter(is_shown).cloned().collect()
}

fn retired(table: &Path, fields: &[FieldRef], spool: &dyn Spool) -> Result<Spooled> {
    let table = open(table, Access::Read)?;
    let resolved = crate::entities::Memory::of(&*table)?.unwrap_or_default().register.retired;
    let (retired, survivors): (Vec<i64>, Vec<i64>) =
        Notices::retired(table.notices())?.into_iter().chain(resolved).unzip();
    spooled(fields, &[retired, survivors].map(|ids| Arc::new(Int64Array::from(ids)) as ArrayRef), spool)
}
