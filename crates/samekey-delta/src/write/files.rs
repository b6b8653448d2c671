//! Writes data files and their indexes.

use arrow::datatypes::FieldRef;
use itertools::Itertools;
use rayon::prelude::*;
use samekey_core::rows::Rows;
use samekey_core::{Error, Result, names};
use samekey_io::parquet::{Encoder, Slice};

use super::{Draft, layout};
use crate::data::index::Index;
use crate::data::{DataFile, Files, partition};
use crate::log::{Add, Log, PartitionValues, now, statistics};

/// A data file to write.
pub(crate) struct NewFile<'a> {
    pub slices: Vec<Slice<'a>>,
    pub partition: PartitionValues,
    /// The file whose place it takes in the order of the table's rows.
    pub follows: Option<&'a DataFile>,
    /// The index of a file that has the same keys in the same rows.
    pub same_keys: Option<Index>,
    /// False if it only holds rows that the table had.
    pub data_change: bool,
}

impl<'a> NewFile<'a> {
    /// Files of the right size for `slices`.
    pub fn cut(
        slices: Vec<Slice<'a>>,
        file_rows: u64,
        partition: &PartitionValues,
        follows: Option<&'a DataFile>,
    ) -> Vec<Self> {
        let file = |slices| Self { slices, partition: partition.clone(), follows, same_keys: None, data_change: true };
        layout::files(slices, file_rows).into_iter().map(file).collect()
    }

    /// Files that hold just the live rows of `old`, which are of one partition.
    pub fn folding(all: &'a Files, old: &[&'a DataFile], file_rows: u64) -> Result<Vec<Self>> {
        let Some(&first) = old.first() else { return Ok(Vec::new()) };
        let parts = old.iter().flat_map(|file| file.parts.clone());
        let slices = parts.map(|part| Ok(Slice { of: all, part, rows: all.live(part)? })).collect::<Result<_>>()?;
        let files = Self::cut(slices, file_rows, &first.add.partition_values, Some(first));
        Ok(files.into_iter().map(|file| Self { data_change: false, ..file }).collect())
    }
}

/// What the files of one kind have in common.
pub(crate) struct Writer<'a> {
    /// The table whose schema they follow, if there is one yet.
    pub log: Option<&'a Log>,
    /// Ends in `/`, or is empty.
    pub folder: &'a str,
    pub fields: &'a [FieldRef],
    pub partition_by: &'a [String],
    pub key: &'a [FieldRef],
    pub version: u64,
}

impl Writer<'_> {
    pub fn write(&self, files: &[NewFile<'_>], draft: &Draft<'_>) -> Result<Vec<Add>> {
        if files.is_empty() {
            return Ok(Vec::new());
        }
        let is_inside = |field: &&FieldRef| !self.partition_by.iter().any(|name| names::same(name, field.name()));
        let declared = self.log.map_or_else(|| Ok(self.fields.to_vec()), |log| log.as_declared(self.fields))?;
        let inside = declared.iter().filter(is_inside).cloned().collect_vec();
        let encoder = Encoder::new(&inside, self.key)?;
        let write = |(number, file): (usize, &NewFile<'_>)| {
            let place = file.follows.and_then(place_of).unwrap_or_else(|| format!("{:010}", self.version));
            let place = if place.contains('-') { place } else { format!("{place}-{number:06}") };
            let folder = partition::folder(self.partition_by, &file.partition);
            let name = format!("{}{folder}part-{place}-{}.parquet", self.folder, uuid::Uuid::new_v4().simple());
            let (footer, size) = draft.create(&name, |out, path| {
                let footer = encoder.write(&file.slices, &mut *out, path)?;
                Ok((footer, out.metadata().map_err(Error::io("write", path))?.len()))
            })?;
            let add = Add {
                path: partition::uri(&name),
                partition_values: file.partition.clone(),
                size,
                modification_time: now(),
                data_change: file.data_change,
                stats: Some(statistics(if self.folder.is_empty() { &inside } else { &[] }, &footer)),
                ..Add::default()
            };
            self.index(file, &add, footer.file_metadata().num_rows() as u32, draft)?;
            Ok(add)
        };
        files.par_iter().with_max_len(1).enumerate().map(write).collect()
    }

    fn index(&self, file: &NewFile<'_>, add: &Add, rows: u32, draft: &Draft<'_>) -> Result<()> {
        let Some(index) = Index::of(draft.root(), add, 0, rows, self.key) else { return Ok(()) };
        draft.own(index.path());
        if !file.same_keys.as_ref().is_some_and(|old| index.share(old)) {
            let hashes = file.slices.iter().map(|slice| slice.of.hashes(slice.part, self.key, &slice.rows));
            index.write(&hashes.collect::<Result<Vec<_>>>()?.concat());
        }
        Ok(())
    }
}

/// The version and number in the name of a file that we wrote.
fn place_of(file: &DataFile) -> Option<String> {
    let (place, _) = file.name().strip_prefix("part-")?.rsplit_once('-')?;
    (place.len() == 17 && place.split('-').all(|digits| digits.parse::<u64>().is_ok())).then(|| place.to_owned())
}
