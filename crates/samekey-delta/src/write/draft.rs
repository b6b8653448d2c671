//! The files of a commit that has not yet landed. All are on disk before the log names them, and gone if it never does.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Mutex, MutexGuard, PoisonError};

use samekey_core::{Error, Result};

use crate::lock::{Access, Locks};
use crate::log::{Action, LOG, commit_path, has_version_from};

/// Syncs wait on the disk, so they run beside the threads that encode, and several at once share a journal write.
const SYNCERS: usize = 4;
const MOST_AWAITING_SYNC: usize = 64;

pub(crate) struct Draft<'a> {
    root: &'a Path,
    made: &'a Mutex<Made>,
    to_sync: SyncSender<(File, PathBuf)>,
}

#[derive(Default)]
struct Made {
    files: Vec<PathBuf>,
    /// Folders that have gained an entry.
    folders: BTreeSet<PathBuf>,
}

impl Drop for Made {
    fn drop(&mut self) {
        self.files.iter().for_each(|path| drop(std::fs::remove_file(path)));
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `write`, and commits the actions that it returns as `version`. False if another writer has that version.
pub(crate) fn publish(
    root: &Path,
    version: u64,
    write: impl FnOnce(&Draft<'_>) -> Result<Vec<Action>>,
) -> Result<bool> {
    let made = Mutex::new(Made::default());
    let staged = format!("{LOG}/.samekey-{}.tmp", uuid::Uuid::new_v4());
    let (to_sync, awaiting) = sync_channel::<(File, PathBuf)>(MOST_AWAITING_SYNC);
    let awaiting = Mutex::new(awaiting);
    let sync_all = || {
        let synced = std::iter::from_fn(|| locked(&awaiting).recv().ok());
        // Go on after a failure, so that no sender waits for ever.
        synced.map(|(file, path)| file.sync_all().map_err(Error::io("sync", &path))).fold(Ok(()), Result::and)
    };
    let _locks = std::thread::scope(|scope| {
        let draft = Draft { root, made: &made, to_sync };
        draft.make_folder(&root.join(LOG))?;
        let locks = Locks::for_use(root, Access::Read);
        let syncers: Vec<_> = (0..SYNCERS).map(|_| scope.spawn(sync_all)).collect();
        let lines: String = write(&draft)?.iter().map(|action| format!("{}\n", serde_json::json!(action))).collect();
        draft.put(&staged, lines.as_bytes())?;
        let folders = std::mem::take(&mut locked(&made).folders);
        for folder in folders.into_iter().filter(|folder| *folder != root.join(LOG)) {
            draft.sync(File::open(&folder).map_err(Error::io("sync", &folder))?, folder);
        }
        drop(draft);
        syncers
            .into_iter()
            .try_for_each(|syncer| syncer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))?;
        Ok::<_, Error>(locks)
    })?;

    // A vacuum frees the names of old versions, and may have run before this writer had a log to lock.
    let follows_on = version.checked_sub(1).is_some_and(|before| commit_path(root, before).exists());
    if !follows_on && has_version_from(root, version)? {
        return Ok(false);
    }
    // A link fails if the name is taken, so of two writers just one gets a version.
    let (staged, target) = (root.join(staged), commit_path(root, version));
    let linked = std::fs::hard_link(&staged, &target);
    // A network file system may report failure for a link that it made.
    let is_ours = linked.is_ok()
        || std::fs::read(&target).is_ok_and(|found| std::fs::read(&staged).is_ok_and(|ours| ours == found));
    match linked {
        _ if is_ours => locked(&made).files = vec![staged],
        Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(Error::io("write", &target)(error)),
        _ => return Ok(false),
    }
    let synced = File::open(root.join(LOG)).and_then(|log| log.sync_all());
    synced.map(|()| true).map_err(|source| Error::CommitUnconfirmed { table: root.display().to_string(), source })
}

impl Draft<'_> {
    pub fn root(&self) -> &Path {
        self.root
    }

    fn make_folder(&self, folder: &Path) -> Result<()> {
        // Another writer may have made these and not yet synced them, so all inside the table are synced.
        let new = folder
            .ancestors()
            .take_while(|above| *above != self.root && above.starts_with(self.root) || !above.is_dir());
        let parents =
            new.filter_map(Path::parent).map(|parent| if parent == Path::new("") { Path::new(".") } else { parent });
        let parents: Vec<PathBuf> = parents.map(PathBuf::from).collect();
        if !folder.is_dir() {
            std::fs::create_dir_all(folder).map_err(Error::io("create", folder))?;
        }
        locked(self.made).folders.extend(parents.into_iter().chain([folder.into()]));
        Ok(())
    }

    fn sync(&self, file: File, path: PathBuf) {
        // The receiver outlives every draft.
        drop(self.to_sync.send((file, path)));
    }

    /// Makes a new file at `name` inside the table.
    pub fn create<T>(&self, name: &str, write: impl FnOnce(&mut File, &Path) -> Result<T>) -> Result<T> {
        let path = self.root.join(name);
        self.make_folder(path.parent().unwrap_or(self.root))?;
        let mut file = File::create_new(&path).map_err(Error::io("write", &path))?;
        self.own(&path);
        let written = write(&mut file, &path)?;
        self.sync(file, path);
        Ok(written)
    }

    pub fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.create(name, |file, path| file.write_all(bytes).map_err(Error::io("write", path)))
    }

    /// Has a file removed if the commit does not land.
    pub fn own(&self, path: &Path) {
        locked(self.made).files.push(path.into());
    }
}
