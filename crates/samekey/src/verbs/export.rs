use std::path::Path;

use itertools::Itertools;
use samekey_core::rows::count;
use samekey_core::{Error, Result};
use samekey_io::Format;
use samekey_io::write::{Output, Table, write};

use crate::Export;
use crate::batch::with_dataset;
use crate::options::scratch;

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
    let format = match (options.format.or_else(|| Format::of(out?)), out.and_then(Path::extension)) {
        (Some(format), _) => format,
        (None, None) => Format::Csv,
        (None, Some(_)) => {
            return Err(Error::usage(
                "--out",
                "must end in .csv, .tsv, .jsonl, .json, .parquet or .arrow; or give --format",
            ));
        }
    };
    with_dataset(&options.table, &[], (&[], None), &scratch(None)?, |dataset| {
        let decimals =
            dataset.fields.iter().map(|field| dataset.state?.columns.get(field.name())?.decimals).collect_vec();
        let table = Table { rows: dataset.rows, fields: dataset.fields, decimals: &decimals };
        match out {
            _ if options.dry_run => {}
            Some(out) => Output::draft(table, format, out)?.publish()?,
            None => write(table, format, &mut std::io::stdout(), Path::new("standard output"))?,
        }
        Ok(Exported { rows: count(dataset.rows)?, notes: dataset.notes() })
    })
}
