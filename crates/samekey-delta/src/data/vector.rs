//! Deletion vectors: the rows of a data file that no longer count.

use std::path::{Path, PathBuf};

use delta_kernel::KernelResult;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor;
use delta_kernel::actions::deletion_vector_writer::{KernelDeletionVector, StreamingDeletionVectorWriter};
use samekey_core::rows::{MAX_PART_ROWS, RowSet, ascending};
use samekey_core::{Error, Result};

use super::{DataFile, resolve};
use crate::log::{Log, Vector, engine_in};

/// Old versions of deltalake erase live deletion vectors in a vacuum, unless their folder starts with `_`.
pub(crate) const VECTORS: &str = "_deletion_vectors";

fn descriptor(vector: &Vector) -> KernelResult<DeletionVectorDescriptor> {
    let Vector { storage_type, path_or_inline_dv, offset, size_in_bytes, cardinality } = vector.clone();
    DeletionVectorDescriptor::try_new(storage_type.parse()?, path_or_inline_dv, offset, size_in_bytes, cardinality)
}

/// The file that holds a vector, unless the log itself does.
pub(crate) fn path(log: &Log, vector: &Vector) -> Result<Option<PathBuf>> {
    let url = descriptor(vector).and_then(|vector| vector.absolute_path(log.url()));
    let url = url.map_err(|error| Error::damaged(&log.root, error))?;
    url.map(|url| resolve(&log.root, if is_absolute(vector) { url.as_str() } else { &url.path()[1..] })).transpose()
}

fn is_absolute(vector: &Vector) -> bool {
    vector.storage_type == "p"
}

/// The dead rows of each part of `file`.
pub(super) fn read(log: &Log, vector: &Vector, file: &DataFile) -> Result<Vec<RowSet>> {
    let damaged = |cause: &dyn std::fmt::Display| Error::damaged(&file.path, format!("its deletion vector: {cause}"));
    let engine = if is_absolute(vector) { engine_in(Path::new("/"))? } else { log.engine.clone() };
    let dead = descriptor(vector).and_then(|vector| vector.read(engine.storage_handler(), log.url()));
    let dead = dead.map_err(|error| damaged(&error))?;
    if dead.len() != file.dead_rows() || dead.max().is_some_and(|last| last >= file.rows) {
        return Err(damaged(&"it does not match the table's log"));
    }
    let of_part = |part: usize| {
        let mut rows = dead.iter();
        rows.advance_to((part * MAX_PART_ROWS) as u64);
        ascending(
            rows.map(|row| row as usize - part * MAX_PART_ROWS)
                .take_while(|&row| row < MAX_PART_ROWS)
                .map(|row| row as u32),
        )
    };
    Ok((0..file.parts.len()).map(of_part).collect())
}

/// One new file with a vector for each data file's dead rows, given by part: its name, its bytes and the vectors.
pub(crate) fn encode(dead: &[&[RowSet]]) -> Result<(String, Vec<u8>, Vec<Vector>)> {
    let id = uuid::Uuid::new_v4();
    let (name, mut bytes) = (format!("{VECTORS}/deletion_vector_{id}.bin"), Vec::new());
    let mut writer = StreamingDeletionVectorWriter::new(&mut bytes);
    let mut write = |parts: &&[RowSet]| {
        let mut rows = KernelDeletionVector::new();
        for (part, dead) in parts.iter().enumerate() {
            rows.add_deleted_row_indexes(dead.iter().map(|row| (part * MAX_PART_ROWS) as u64 + u64::from(row)));
        }
        writer.write_deletion_vector(rows).map(|written| Vector {
            storage_type: "u".to_owned(),
            path_or_inline_dv: format!("{VECTORS}{}", z85::encode(id.as_bytes())),
            offset: Some(written.offset),
            size_in_bytes: written.size_in_bytes,
            cardinality: written.cardinality,
        })
    };
    let vectors: KernelResult<Vec<_>> = dead.iter().map(&mut write).collect();
    let vectors = vectors.and_then(|vectors| writer.finalize().map(|()| vectors));
    let vectors = vectors.map_err(|error| Error::io("write", Path::new(&name))(std::io::Error::other(error)))?;
    Ok((name, bytes, vectors))
}
