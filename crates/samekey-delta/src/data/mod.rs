//! Data files as rows. A file is opened only when rows are wanted from it: its index answers who is there.

pub(crate) mod index;
pub(crate) mod partition;
pub(crate) mod vector;

use std::any::Any;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use index::Index;
use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::rows::{MAX_PART_ROWS, RowSet, Rows, Wanted, all, as_field, find_by_reading};
use samekey_core::values::to_text;
use samekey_core::{Error, Result, names};
use samekey_io::parquet::ParquetFile;

use crate::log::{Add, Log, row_count};

/// Where the file that the log calls `uri` is.
pub(crate) fn resolve(root: &Path, uri: &str) -> Result<PathBuf> {
    match url::Url::parse(uri) {
        Ok(url) if uri.contains(":/") => url.to_file_path().map_err(|()| Error::UnsupportedTable {
            table: root.display().to_string(),
            reason: format!("keeps files on {}://, and only local files can be read", url.scheme()),
        }),
        _ => Ok(root.join(&*percent_encoding::percent_decode_str(uri).decode_utf8_lossy())),
    }
}

pub(crate) struct DataFile {
    pub add: Add,
    pub path: PathBuf,
    /// Live or not.
    pub rows: u64,
    /// Its parts among all the files' parts.
    pub parts: Range<usize>,
    opened: OnceLock<ParquetFile>,
    dead: OnceLock<Vec<RowSet>>,
}

/// The files of one version of a table, or its remembered deletes.
#[derive(Default)]
pub(crate) struct Files {
    pub root: PathBuf,
    pub files: Vec<DataFile>,
    /// The file of each part.
    owners: Vec<usize>,
    partition_fields: Vec<FieldRef>,
    log: Option<Arc<Log>>,
    /// Whether an index that had to be built is saved.
    pub keeps_indexes: bool,
    /// Decimal columns with their fewest decimals, so that a 5 that becomes text does not become 5.00.
    pub spellings: Vec<(FieldRef, u8)>,
}

impl DataFile {
    pub fn name(&self) -> &str {
        self.add.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn dead_rows(&self) -> u64 {
        self.add.deletion_vector.as_ref().map_or(0, |vector| vector.cardinality.unsigned_abs())
    }

    pub fn live_rows(&self) -> u64 {
        self.rows.saturating_sub(self.dead_rows())
    }

    fn open(&self) -> Result<&ParquetFile> {
        if let Some(opened) = self.opened.get() {
            return Ok(opened);
        }
        let opened = ParquetFile::open(&self.path)?;
        if opened.rows() != self.rows {
            return Err(Error::damaged(&self.path, "it does not have as many rows as the table says"));
        }
        Ok(self.opened.get_or_init(|| opened))
    }
}

impl Files {
    /// `log` reads deletion vectors.
    pub fn new(root: &Path, adds: Vec<Add>, partition_fields: Vec<FieldRef>, log: Option<Arc<Log>>) -> Result<Self> {
        let file = |add: Add| {
            let path = resolve(root, &add.path)?;
            let rows = add
                .stats
                .as_deref()
                .and_then(row_count)
                .map_or_else(|| ParquetFile::open(&path).map(|file| file.rows()), Ok)?;
            if rows > u64::from(u32::MAX) {
                return Err(Error::damaged(&path, "the table says that it has over 4 billion rows"));
            }
            Ok(DataFile { add, path, rows, parts: 0..0, opened: OnceLock::new(), dead: OnceLock::new() })
        };
        let mut files: Vec<DataFile> = adds.into_par_iter().with_min_len(256).map(file).collect::<Result<_>>()?;
        // Our files' names start with their place in the table, so rows keep the order in which they were loaded.
        files.sort_unstable_by(|a, b| (a.name(), &a.add.path).cmp(&(b.name(), &b.add.path)));
        let mut owners = Vec::new();
        for (at, file) in files.iter_mut().enumerate() {
            file.parts = owners.len()..owners.len() + (file.rows as usize).div_ceil(MAX_PART_ROWS);
            owners.resize(file.parts.end, at);
        }
        Ok(Self {
            root: root.into(),
            files,
            owners,
            partition_fields,
            log,
            keeps_indexes: false,
            spellings: Vec::new(),
        })
    }

    /// A part's file, and the row of that file that it starts at.
    fn locate(&self, part: usize) -> (&DataFile, u64) {
        let file = &self.files[self.owners[part]];
        (file, ((part - file.parts.start) * MAX_PART_ROWS) as u64)
    }

    /// The rows of a part that its file's deletion vector hides.
    pub fn dead(&self, part: usize) -> Result<RowSet> {
        let (file, _) = self.locate(part);
        let Some((vector, log)) = file.add.deletion_vector.as_ref().zip(self.log.as_ref()) else {
            return Ok(RowSet::new());
        };
        let dead = match file.dead.get() {
            Some(dead) => dead,
            None => {
                let dead = vector::read(log, vector, file)?;
                file.dead.get_or_init(|| dead)
            }
        };
        Ok(dead[part - file.parts.start].clone())
    }

    /// A part's index, whether or not it has been written.
    pub fn index(&self, part: usize, key: &[FieldRef]) -> Option<Index> {
        let (file, first) = self.locate(part);
        Index::of(&self.root, &file.add, first, self.size(part), key)
    }

    fn read_as_held(&self, part: usize, fields: &[FieldRef], rows: &RowSet) -> Result<Vec<ArrayRef>> {
        let ((file, first), count) = (self.locate(part), rows.len() as usize);
        let inside = fields.iter().filter(|field| self.partition_field(field.name()).is_none()).cloned().collect_vec();
        let mut inside = match inside.is_empty() || rows.is_empty() {
            true => Vec::new().into_iter(),
            false => file.open()?.read_fields(&inside, first, rows)?.into_iter(),
        };
        let column = |field: &FieldRef| match self.partition_field(field.name()) {
            Some(stored) => as_field(Some(&partition::repeated(file, stored, count)?), field, count),
            None => inside.next().map_or_else(|| as_field(None, field, count), Ok),
        };
        fields.iter().map(column).collect()
    }

    fn partition_field(&self, name: &str) -> Option<&FieldRef> {
        self.partition_fields.iter().find(|field| names::same(field.name(), name))
    }
}

impl Rows for Files {
    fn parts(&self) -> usize {
        self.owners.len()
    }

    fn size(&self, part: usize) -> u32 {
        let (file, first) = self.locate(part);
        (file.rows - first).min(MAX_PART_ROWS as u64) as u32
    }

    fn row_bytes(&self, part: usize) -> usize {
        // A file that cannot be opened fails as soon as it is read.
        self.locate(part).0.open().map_or(1, ParquetFile::row_bytes)
    }

    fn live(&self, part: usize) -> Result<RowSet> {
        Ok(all(self.size(part)) - self.dead(part)?)
    }

    fn read(&self, part: usize, fields: &[FieldRef], rows: &RowSet) -> Result<Vec<ArrayRef>> {
        let spelling = |field: &FieldRef| {
            self.spellings
                .iter()
                .find(|(stored, _)| *field.data_type() == DataType::Utf8 && stored.name() == field.name())
        };
        let held = fields.iter().map(|field| spelling(field).map_or(field, |(stored, _)| stored).clone()).collect_vec();
        let spelled = |(field, column): (&FieldRef, ArrayRef)| match spelling(field) {
            Some((_, decimals)) => Ok(Arc::new(to_text(&column, Some(*decimals))?) as ArrayRef),
            None => Ok(column),
        };
        fields.iter().zip(self.read_as_held(part, &held, rows)?).map(spelled).collect()
    }

    fn find(&self, part: usize, key: &[FieldRef], wanted: &Wanted) -> Result<Vec<(u32, u32)>> {
        let index = self.index(part, key);
        let mut found = match index.as_ref().and_then(|index| index.find(wanted)) {
            Some(found) => found,
            None => {
                let rows = all(self.size(part));
                let hashes = self.hashes(part, key, &rows)?;
                index.filter(|_| self.keeps_indexes).inspect(|index| index.write(&hashes));
                find_by_reading(&rows, hashes, wanted)
            }
        };
        if !found.is_empty() {
            let dead = self.dead(part)?;
            found.retain(|(row, _)| !dead.contains(*row));
        }
        Ok(found)
    }

    fn encoded(&self, part: usize, field: &Field) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        let (file, first) = self.locate(part);
        if self.partition_field(field.name()).is_some() {
            return Ok(None);
        }
        Ok(file.open()?.encoded_field(field, first..first + u64::from(self.size(part))))
    }
}
