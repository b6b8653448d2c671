//! From the paths that a user gives to rows.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, Fields};
use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::rows::{RowSet, Rows, Spool};
use samekey_core::rules::{Reading, Rules};
use samekey_core::state::State;
use samekey_core::store::Store;
use samekey_core::{Error, Result};
use samekey_io::Location;
use samekey_io::read::{Chunk, Input, Options, read};
use xxhash_rust::xxh3::xxh3_128;

use super::{Batch, Shape};
use crate::stores::{Access, address, is_table, open};
use crate::verbs::Verb;
use crate::{Load, Notation};

/// How a verb's options say that text is to be read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Manner<'a> {
    pub null: &'a [String],
    pub encoding: Option<&'a str>,
    pub notation: Notation,
}

impl<'a> Manner<'a> {
    pub fn new(null: &'a [String], encoding: &'a Option<String>, notation: Notation) -> Self {
        Self { null, encoding: encoding.as_deref(), notation }
    }

    pub fn of(options: &'a Load) -> Self {
        Self::new(&options.null, &options.encoding, options.notation)
    }

    /// For reading all of some files, whose `labels` are wanted as text.
    pub fn options(self, labels: &'a [String], spool: &'a dyn Spool) -> Options<'a> {
        Options {
            null: self.null,
            encoding: self.encoding,
            format: None,
            events: None,
            labels,
            labels_only: false,
            spool,
            progress: &|_| (),
        }
    }
}

/// The files and tables that `paths` name, each once. Only a drop folder `may_be_empty`.
pub(crate) fn locations(paths: &[PathBuf], may_be_empty: bool) -> Result<Vec<Location>> {
    if paths.is_empty() {
        return Err(Error::usage("DATA", "is missing; name at least one file, folder or table"));
    }
    let expand =
        |path: &PathBuf| match crate::stores::check_is_path("DATA", path).and_then(|()| Location::expand(path))? {
            found if found.is_empty() && !may_be_empty => {
                let cause = "holds or matches no .csv, .tsv, .jsonl, .json, .parquet, .arrow, .xlsx, .xls or .ods file";
                Err(Error::unreadable(&path.display().to_string(), None, cause))
            }
            found => Ok(found),
        };
    let table = |path: &PathBuf| address(path).map(|address| Ok(vec![Location::Table(address.to_string().into())]));
    let found: Vec<Location> =
        paths.iter().map(|path| table(path).unwrap_or_else(|| expand(path))).flatten_ok().try_collect()?;
    Ok(found
        .into_iter()
        .unique_by(|location| (location.path().to_owned(), location.sheet().map(str::to_lowercase)))
        .collect())
}

pub(crate) fn read_all(locations: &[Location], options: Options<'_>) -> Result<Vec<Input>> {
    let read = |location: &Location| match location {
        Location::Table(root) => Ok(table_input(root, open(root, Access::Read)?)),
        _ => read(location, options),
    };
    // Collected in order first, so that the error is always that of the first bad file.
    locations.par_iter().map(read).collect::<Vec<_>>().into_iter().collect()
}

/// A table as input, with a chunk for each of its parts.
pub(crate) fn table_input(root: &Path, table: Arc<dyn Store>) -> Input {
    let fields = table.fields().cloned().unwrap_or_default();
    Input {
        name: root.display().to_string(),
        digest: xxh3_128(format!("{fields:?}{}", table.content()).as_bytes()),
        header: Some(fields.iter().map(|field| field.name().clone()).collect()),
        chunks: Chunk::of_parts(Arc::new(OpenTable(table.clone())), &fields),
        notes: Vec::new(),
    }
}

/// A table's rows, with the table kept open so that no vacuum erases them.
struct OpenTable(Arc<dyn Store>);

impl Rows for OpenTable {
    fn parts(&self) -> usize {
        self.0.rows().parts()
    }

    fn size(&self, part: usize) -> u32 {
        self.0.rows().size(part)
    }

    fn row_bytes(&self, part: usize) -> usize {
        self.0.rows().row_bytes(part)
    }

    fn live(&self, part: usize) -> Result<RowSet> {
        self.0.rows().live(part)
    }

    fn read(&self, part: usize, fields: &[FieldRef], rows: &RowSet) -> Result<Vec<ArrayRef>> {
        self.0.rows().read(part, fields, rows)
    }

    fn encoded(
        &self,
        part: usize,
        field: &arrow::datatypes::Field,
    ) -> Result<Option<Box<dyn std::any::Any + Send + Sync>>> {
        self.0.rows().encoded(part, field)
    }
}

/// A table or some files, only to be read.
#[derive(Clone, Copy)]
pub(crate) struct Dataset<'a> {
    pub rows: &'a dyn Rows,
    pub fields: &'a Fields,
    pub state: Option<&'a State>,
    /// The files, if it is not a table.
    pub batch: Option<&'a Batch<'a>>,
}

impl Dataset<'_> {
    /// What was passed over in reading it.
    pub fn notes(&self) -> Vec<String> {
        self.batch.map(Batch::notes).unwrap_or_default()
    }
}

/// Inputs as they are, in no table's types yet. The `labels` are read as keys are.
pub(crate) fn plain_batch<'a>(inputs: &'a [Input], labels: &[String], notation: Notation) -> Result<Batch<'a>> {
    super::refuse_malformed(inputs, "correct it")?;
    let (rules, reading) = (Rules { key: labels.to_vec(), ..Rules::default() }, Reading::default());
    Batch::new(
        inputs,
        Shape { rules: &rules, reading: &reading, source: None, verb: Verb::Load, notation, stored: &Fields::empty() },
    )
}

/// Calls `visit` with the data at `path`. In files, the `labels` are read as keys are.
pub(crate) fn with_dataset<T>(
    path: &Path,
    labels: &[String],
    manner: Manner<'_>,
    spool: &dyn Spool,
    visit: impl FnOnce(Dataset<'_>) -> Result<T>,
) -> Result<T> {
    let is_no_file = !path.exists()
        && samekey_io::Format::of(path).is_none()
        && samekey_io::split_sheet(path).is_none()
        && !path.to_str().is_some_and(samekey_io::web::is_address)
        && !samekey_io::is_pattern(path.as_os_str());
    if is_table(path) || (is_no_file && path != Path::new("-")) {
        let table = open(path, Access::Read)?;
        return visit(Dataset {
            rows: table.rows(),
            fields: &table.fields().cloned().unwrap_or_default(),
            state: table.state(),
            batch: None,
        });
    }
    let inputs = read_all(&locations(&[path.into()], false)?, manner.options(labels, spool))?;
    let (mut batch, mut state) = (plain_batch(&inputs, labels, manner.notation)?, State::default());
    batch.settle(None, &[], false, &mut state.columns, spool)?;
    for column in 0..batch.fields.len() {
        if let Some(place) = batch.error_cells(column)?.iter().next() {
            let cause = format!(
                "{} {}; correct it, or read it as null with --null '#N/A' or the like",
                batch.fields[column].name(),
                super::spoiled::HAS_ERROR
            );
            return Err(Error::unreadable(&batch.cell(place, column), None, cause));
        }
        if let Some(place) = batch.misfits(column, batch.fields[column].data_type())?.iter().next() {
            let cause = format!("its `{}` does not fit the column's type", batch.fields[column].name());
            return Err(Error::unreadable(&batch.cell(place, column), None, cause));
        }
    }
    visit(Dataset { rows: &batch, fields: &batch.fields, state: Some(&state), batch: Some(&batch) })
}
