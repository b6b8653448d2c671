//! From the name of a table to its store.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use samekey_core::store::Store;
use samekey_core::{Error, Result};
pub(crate) use samekey_delta::Access;
use samekey_delta::DeltaTable;
use samekey_io::{Format, split_sheet};
use samekey_sql::{Address, Dialect, Purpose, SqlTable};

/// The database that a path names, if it names one.
pub(crate) fn address(path: &Path) -> Option<Address> {
    Address::parse(path.to_str()?)
}

/// The path as it may be shown and stored.
pub(crate) fn without_secrets(path: &Path) -> PathBuf {
    address(path).map_or(path.into(), |address| address.to_string().into())
}

/// Fails if a path that is not there was meant as a database's address. It is not shown, since it may hold a password.
pub(crate) fn check_is_path(what: &'static str, path: &Path) -> Result<()> {
    let text = path.to_string_lossy();
    let is_meant_otherwise = text.split_once(':').is_some_and(|(scheme, _)| scheme.parse::<Dialect>().is_ok())
        || text.split_once('#').is_some_and(|(file, _)| Path::new(file).is_file())
        || text.split(' ').any(|word| word.starts_with("password="));
    let advice = "looks like a database; those are written as postgres://user@host/db#table or sqlite:file.db#table, and filled by `samekey load`";
    (!is_meant_otherwise
        || path.exists()
        || samekey_io::split_sheet(path).is_some()
        || samekey_io::web::is_address(&text))
    .then_some(())
    .ok_or_else(|| Error::usage(what, advice))
}

/// Fails if writing `out` would replace a workbook among the `data`, and so lose its other sheets and its formulas.
pub(crate) fn check_spares_workbooks(out: &Path, data: &[PathBuf]) -> Result<()> {
    let mut books = data.iter().map(|path| samekey_io::split_sheet(path).map_or(path.as_path(), |(book, _)| book));
    let is_replaced = samekey_io::Format::of(out).is_some_and(samekey_io::Format::is_workbook)
        && books.any(|book| resolved(book) == resolved(out));
    if is_replaced {
        Err(Error::usage("--out", "would replace the workbook that is read, with all its sheets; choose another name"))
    } else {
        Ok(())
    }
}

/// Opens the newest version. Unless `access` is [`Access::Read`], there need be no table yet.
pub(crate) fn open(table: &Path, access: Access) -> Result<Arc<dyn Store>> {
    let Some(address) = address(table) else {
        check_is_path("a table", table)?;
        return Ok(Arc::new(DeltaTable::open(table, access)?));
    };
    let purpose = match access {
        Access::Read => Purpose::Read,
        Access::Rehearse => Purpose::Rehearse,
        Access::Write | Access::WriteAlone => Purpose::Write,
    };
    Ok(Arc::new(SqlTable::open(&address, purpose)?))
}

/// Whether a path names a table, and not files.
pub(crate) fn is_table(path: &Path) -> bool {
    address(path).is_some() || samekey_io::is_delta_table(path)
}

/// A table's own name.
pub(crate) fn name_of(table: &Path) -> String {
    let own = || resolved(table).file_name().unwrap_or_default().to_string_lossy().into_owned();
    address(table).map_or_else(own, |address| address.names().ok().and_then(|(_, name)| name).unwrap_or_default())
}

/// `path` with `change` made to it or, if it names a database, to any file of that.
pub(crate) fn with_file(path: &Path, change: impl FnOnce(&Path) -> PathBuf) -> PathBuf {
    match address(path) {
        Some(address) => {
            address.file().map_or(address.clone(), |file| address.with_file(&change(file.as_ref()))).to_string().into()
        }
        None => change(path),
    }
}

/// `path` with links followed as far as it exists, and no `.` or `..`.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    with_file(path, |path| {
        let mut resolved = PathBuf::new();
        for step in std::path::absolute(path).unwrap_or_else(|_| path.into()).components() {
            if step == Component::ParentDir {
                resolved.pop();
            } else {
                resolved.push(step);
            }
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
        resolved
    })
}

/// The folder from which a table's parents are remembered. A server has none.
fn home(table: &Path) -> Option<PathBuf> {
    let table = resolved(table);
    address(&table).map_or(Some(table), |address| address.file().map(PathBuf::from))
}

/// How `table` remembers a parent: by the way there, so that it is found from any folder and can move with it. A
/// parent in its own database is `#name`, and it is itself `.`.
pub(crate) fn way_to(parent: &str, table: &Path) -> String {
    let (parent, own) = (resolved(Path::new(parent)), resolved(table));
    match address(&parent).zip(address(&own)) {
        _ if parent == own => ".".to_owned(),
        Some((parent, own)) if parent.database == own.database => format!("#{}", parent.inside),
        _ => with_file(&parent, |file| {
            home(table).and_then(|home| pathdiff::diff_paths(file, home)).unwrap_or(file.into())
        })
        .display()
        .to_string(),
    }
}

/// Where the parent is that `table` remembers by this `way`.
pub(crate) fn parent_path(table: &Path, way: &str) -> PathBuf {
    match way.strip_prefix('#').zip(address(&resolved(table))) {
        _ if way == "." => resolved(table),
        Some((inside, own)) => own.with_table(inside).to_string().into(),
        None => resolved(&with_file(way.as_ref(), |file| home(table).unwrap_or_default().join(file))),
    }
}

/// A path as a message shows it: from here, if it is below here.
pub(crate) fn from_here(path: &Path) -> PathBuf {
    with_file(path, |path| {
        std::env::current_dir()
            .ok()
            .and_then(|here| Some(path.strip_prefix(here).ok()?.to_owned()))
            .unwrap_or(path.into())
    })
}

/// The name of a table or a sheet, or of a file without its endings.
pub(crate) fn stem(path: &Path) -> String {
    if address(path).is_some() {
        return name_of(path);
    }
    if let Some((_, sheet)) = split_sheet(path) {
        return sheet.to_owned();
    }
    let name = std::path::absolute(path)
        .ok()
        .and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()))
        .unwrap_or_default();
    let endings = if Format::of(path).is_none() {
        0
    } else {
        1 + usize::from(Format::of(Path::new(Path::new(&name).file_stem().unwrap_or_default())).is_some())
    };
    if name == "-" { "stdin".to_owned() } else { name.rsplitn(endings + 1, '.').last().unwrap_or_default().to_owned() }
}
