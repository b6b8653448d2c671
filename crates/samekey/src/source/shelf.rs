//! The folder in which replies wait until their load is over. One that a failed run left is taken up again.

use std::fs::File;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use samekey_core::{Error, Result};

/// After so long with no new page, what was fetched is too old to go on from.
const SHELF_LIFE: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Shelf {
    path: PathBuf,
    /// Whether it is removed when this is dropped.
    pub is_spent: bool,
    _lock: Option<File>,
}

fn home() -> Option<PathBuf> {
    let variable = |name: &str| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    variable("SAMEKEY_CACHE").or_else(|| {
        Some(variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("samekey"))
    })
}

fn locked(folder: &Path) -> Option<File> {
    File::open(folder).ok().filter(|lock| lock.try_lock().is_ok())
}

fn is_old(folder: &Path) -> bool {
    let changed = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.metadata())
        .chain([folder.metadata()]);
    changed.filter_map(|found| found.ok()?.modified().ok()?.elapsed().ok()).all(|age| age > SHELF_LIFE)
}

impl Shelf {
    /// The shelf with this name; or one for this run alone if there is no name, no cache, or another run has it.
    pub fn new(name: Option<&str>) -> Result<Self> {
        let lasting = name.zip(home()).and_then(|(name, home)| {
            let all = home.join("fetched");
            for old in std::fs::read_dir(&all)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path())
                .filter(|path| is_old(path))
            {
                locked(&old).map(|_lock| std::fs::remove_dir_all(&old));
            }
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(all.join(name)).ok()?;
            Some(Self { _lock: Some(locked(&all.join(name))?), path: all.join(name), is_spent: false })
        });
        let passing = || {
            tempfile::Builder::new()
                .prefix("samekey-")
                .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
                .tempdir()
        };
        lasting
            .map_or_else(|| passing().map(|folder| Self { path: folder.keep(), is_spent: true, _lock: None }), Ok)
            .map_err(Error::io("write", &std::env::temp_dir()))
    }

    /// What the names of one address's files start with.
    pub fn stem(&self, address: &str) -> PathBuf {
        self.path.join(format!("{:032x}", xxhash_rust::xxh3::xxh3_128(address.as_bytes())))
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        drop(if self.is_spent { std::fs::remove_dir_all(&self.path) } else { std::fs::remove_dir(&self.path) });
    }
}
