//! A file's bytes, read by position so that threads can share it.

use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use samekey_core::{Error, Result};

/// A file that is opened anew for each read, since a load may use more files than can be open at once.
pub(super) enum Source {
    Named { path: PathBuf, stamp: (u64, Option<SystemTime>) },
    Nameless(Opened),
}

#[derive(Clone)]
pub(super) struct Opened {
    file: Arc<File>,
    length: u64,
}

fn stamp(file: &File) -> std::io::Result<(u64, Option<SystemTime>)> {
    file.metadata().map(|found| (found.len(), found.modified().ok()))
}

impl Source {
    pub fn new(file: File, path: Option<&Path>) -> std::io::Result<(Self, Opened)> {
        let stamp = stamp(&file)?;
        let opened = Opened { file: Arc::new(file), length: stamp.0 };
        Ok((
            path.map_or_else(|| Self::Nameless(opened.clone()), |path| Self::Named { path: path.into(), stamp }),
            opened,
        ))
    }

    pub fn open(&self) -> Result<Opened> {
        match self {
            Self::Nameless(opened) => Ok(opened.clone()),
            Self::Named { path, stamp: first } => {
                let file = File::open(path).map_err(Error::io("read", path))?;
                if stamp(&file).map_err(Error::io("read", path))? != *first {
                    return Err(Error::InputChanged { file: path.display().to_string() });
                }
                Ok(Opened { file: Arc::new(file), length: first.0 })
            }
        }
    }
}

pub(super) struct Cursor(Arc<File>, u64);

impl Read for Cursor {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        self.0.read_at(into, self.1).inspect(|&read| self.1 += read as u64)
    }
}

impl Length for Opened {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Opened {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::with_capacity(512, Cursor(self.file.clone(), start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.length {
            return Err(ParquetError::EOF("a page runs past the end of the file".to_owned()));
        }
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, start)?;
        Ok(bytes.into())
    }
}
