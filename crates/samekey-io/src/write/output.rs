//! A file that appears whole or not at all.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use samekey_core::{Error, Result};
use tempfile::TempPath;

use super::{Table, write};
use crate::Format;

/// A written file that has not yet taken its name. Dropping it leaves what was there before.
#[must_use]
pub struct Output {
    path: PathBuf,
    file: File,
    /// `None` where the target is a device or pipe, which is written to directly.
    draft: Option<TempPath>,
}

impl Output {
    /// Writes `table` beside `path`, compressed if that ends in `.gz` or `.zst`.
    pub fn draft(table: Table<'_>, format: Format, path: &Path) -> Result<Self> {
        let failed = |error| Error::io("write", path)(error);
        let mut output = Self::create(path).map_err(failed)?;
        match path.extension().and_then(|ending| ending.to_str()).map(str::to_lowercase).as_deref() {
            Some("gz") => {
                let mut out = flate2::write::GzEncoder::new(&mut output.file, flate2::Compression::default());
                write(table, format, &mut out, path)?;
                out.finish().map_err(failed)?;
            }
            Some("zst") => {
                let mut out = zstd::Encoder::new(&mut output.file, 0).map_err(failed)?;
                write(table, format, &mut out, path)?;
                out.finish().map_err(failed)?;
            }
            _ => write(table, format, &mut output.file, path)?,
        }
        Ok(output)
    }

    /// Writes a workbook with a sheet for each of `tables` beside `path`.
    pub fn of_sheets(tables: &[Table<'_>], path: &Path) -> Result<Self> {
        let mut output = Self::create(path).map_err(Error::io("write", path))?;
        super::xlsx::write(tables, &mut output.file, path).map(|()| output)
    }

    /// Writes `text` beside `path`.
    pub fn of_text(text: &str, path: &Path) -> Result<Self> {
        let written = Self::create(path).and_then(|mut output| output.file.write_all(text.as_bytes()).map(|()| output));
        written.map_err(Error::io("write", path))
    }

    fn create(path: &Path) -> std::io::Result<Self> {
        let old = std::fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Ok(Self { path: path.into(), file: File::create(path)?, draft: None });
        }
        let path = if old.is_some() { path.canonicalize()? } else { std::path::absolute(path)? };
        let folder = path.parent().unwrap_or(&path);
        std::fs::create_dir_all(folder)?;
        let permissions = old.map_or(Permissions::from_mode(0o666), |old| old.permissions());
        let (file, draft) =
            tempfile::Builder::new().prefix(".samekey-").permissions(permissions).tempfile_in(folder)?.into_parts();
        Ok(Self { path, file, draft: Some(draft) })
    }

    /// Makes sure that the content would survive a power cut. Needed only for what cannot be made again.
    pub fn sync(&mut self) -> Result<()> {
        let synced = if self.draft.is_some() { self.file.sync_data() } else { self.file.flush() };
        synced.map_err(Error::io("write", &self.path))
    }

    /// Gives the file its name, replacing any other.
    pub fn publish(self) -> Result<()> {
        self.draft.map_or(Ok(()), |draft| {
            draft.persist(&self.path).map_err(|error| Error::io("write", &self.path)(error.error))
        })
    }
}
