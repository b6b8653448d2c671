//! Advisory locks on a table's folders. Commits are safe without them: they keep `vacuum` from erasing what a
//! running verb needs, and let a writer that keeps losing races have a turn.

use std::fs::File;
use std::path::Path;

use samekey_core::{Error, Result};

use crate::log::LOG;

/// What a table is opened for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Nothing is written, not even a cache.
    Read,
    /// As [`Self::Read`], but a table that could not be written is refused.
    Rehearse,
    /// Other writers may run too.
    Write,
    /// Other samekey writers wait.
    WriteAlone,
}

impl Access {
    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::Write | Self::WriteAlone)
    }
}

/// Held until dropped.
#[derive(Default)]
pub(crate) struct Locks(#[expect(dead_code, reason = "closing the files unlocks them")] Vec<File>);

impl Locks {
    /// Takes what it can: a folder may not exist yet, or its file system may have no locks.
    pub fn for_use(root: &Path, access: Access) -> Self {
        let take = |path: &Path, lock: fn(&File) -> std::io::Result<()>| {
            File::open(path).ok().filter(|folder| lock(folder).is_ok())
        };
        let turn = match access {
            Access::Read | Access::Rehearse => None,
            Access::Write => take(root, File::lock_shared),
            Access::WriteAlone => take(root, File::lock),
        };
        Self(turn.into_iter().chain(take(&root.join(LOG), File::lock_shared)).collect())
    }

    /// Waits until no samekey process uses the table.
    pub fn for_erasing(root: &Path) -> Result<Self> {
        let log = root.join(LOG);
        let folder = File::open(&log).and_then(|folder| folder.lock().map(|()| folder));
        Ok(Self(vec![folder.map_err(Error::io("lock", &log))?]))
    }
}
