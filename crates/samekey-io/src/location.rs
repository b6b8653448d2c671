//! What the string that names some data means.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use samekey_core::{Error, Result};
use walkdir::WalkDir;

/// A file format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Comma-separated text.
    Csv,
    /// Tab-separated text.
    Tsv,
    /// A JSON object on each line.
    Jsonl,
    /// A JSON array of objects.
    Json,
    /// Parquet.
    Parquet,
    /// Arrow IPC.
    Arrow,
    /// An Excel workbook.
    Xlsx,
    /// An Excel workbook of before 2007, which is only read.
    Xls,
    /// An OpenDocument spreadsheet, which is only read.
    Ods,
    /// Debezium's change events in JSON, which are only loaded.
    Debezium,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        Ok(match given.to_lowercase().as_str() {
            "csv" => Self::Csv,
            "tsv" | "tab" => Self::Tsv,
            "jsonl" | "ndjson" => Self::Jsonl,
            "json" => Self::Json,
            "parquet" | "pq" => Self::Parquet,
            "arrow" | "arrows" | "ipc" | "feather" => Self::Arrow,
            "xlsx" => Self::Xlsx,
            "xls" => Self::Xls,
            "ods" => Self::Ods,
            "debezium" => Self::Debezium,
            _ => {
                let expected = "csv, tsv, jsonl, json, parquet, arrow or xlsx, or in a load debezium";
                return Err(Error::Syntax { given: given.to_owned(), expected });
            }
        })
    }
}

impl Format {
    /// The format that a file's name promises, under any `.gz` or `.zst`.
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let plain = name.strip_suffix(".gz").or_else(|| name.strip_suffix(".zst")).unwrap_or(&name);
        plain.rsplit_once('.')?.1.parse().ok()
    }

    /// Whether its files have sheets.
    pub fn is_workbook(self) -> bool {
        matches!(self, Self::Xlsx | Self::Xls | Self::Ods)
    }
}

/// The workbook and the sheet that `book.xlsx#Sheet` names, unless it is itself the name of a file.
pub fn split_sheet(given: &Path) -> Option<(&Path, &str)> {
    let text = given.to_str().filter(|text| text.contains('#') && !given.exists())?;
    let mut splits = text.match_indices('#').map(|(at, _)| (Path::new(&text[..at]), &text[at + 1..]));
    splits.find(|(book, _)| {
        Format::of(book).is_some_and(Format::is_workbook)
            || book.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("xlsm"))
    })
}

/// One place that rows come from.
#[derive(Debug, Clone)]
pub enum Location {
    /// Standard input.
    Stdin,
    /// All that standard input held, in a temporary file with no name.
    Drained(std::sync::Arc<std::fs::File>),
    /// A file, and the values that Hive-style `column=value` folders give its rows.
    File(PathBuf, Vec<(String, Option<String>)>),
    /// An `http` or `https` address.
    Address(PathBuf),
    /// A sheet of a workbook.
    Sheet(PathBuf, String),
    /// A Delta table, or a table of a database.
    Table(PathBuf),
}

/// Whether a folder is a Delta table.
pub fn is_delta_table(path: &Path) -> bool {
    path.join("_delta_log").is_dir()
}

impl Location {
    /// The places that a path, folder, glob or `-` names, in name order.
    pub fn expand(given: &Path) -> Result<Vec<Self>> {
        let text = given.to_string_lossy();
        if text == "-" {
            return Ok(vec![Self::Stdin]);
        }
        if crate::web::is_address(&text) {
            return Ok(vec![Self::Address(given.into())]);
        }
        if let Some((books, sheet)) = split_sheet(given) {
            return Ok(Self::expand(books)?
                .iter()
                .map(|book| Self::Sheet(book.path().into(), sheet.to_owned()))
                .collect());
        }
        match std::fs::metadata(given) {
            Ok(_) if is_delta_table(given) => Ok(vec![Self::Table(given.into())]),
            Ok(found) if found.is_dir() => {
                Ok(with_folder_values(folder(given)?, given.iter().filter(|step| *step != ".").count()))
            }
            Ok(_) => Ok(vec![Self::File(given.into(), Vec::new())]),
            Err(_) if text.contains("://") => {
                let scheme = text.split("://").next().unwrap_or_default();
                Err(Error::unreadable(
                    &format!("{scheme}://"),
                    None,
                    "only local files and tables, databases, and http and https addresses can be read",
                ))
            }
            Err(_) if is_pattern(given.as_os_str()) => Ok(with_folder_values(
                matches(&text)?,
                given.iter().take_while(|step| !is_pattern(step)).filter(|step| *step != ".").count(),
            )),
            Err(error) => Err(Error::io("read", given)(error)),
        }
    }

    /// If it is standard input, waits for the end of that.
    pub fn drain(&mut self) -> Result<()> {
        if matches!(self, Self::Stdin) {
            let copied = tempfile::tempfile().and_then(|mut file| {
                std::io::copy(&mut std::io::stdin(), &mut file)?;
                std::io::Seek::rewind(&mut file).map(|()| file)
            });
            *self = Self::Drained(copied.map_err(Error::io("read", Path::new("standard input")))?.into());
        }
        Ok(())
    }

    /// Its path, or `-`.
    pub fn path(&self) -> &Path {
        match self {
            Self::Stdin | Self::Drained(_) => Path::new("-"),
            Self::File(path, _) | Self::Sheet(path, _) | Self::Address(path) | Self::Table(path) => path,
        }
    }

    /// Its sheet, if it names one.
    pub fn sheet(&self) -> Option<&str> {
        if let Self::Sheet(_, sheet) = self { Some(sheet) } else { None }
    }

    /// What messages call its file or table.
    pub fn name(&self) -> String {
        if self.path() == "-" { "standard input".to_owned() } else { self.path().display().to_string() }
    }
}

/// Whether a path has a glob's wildcards.
pub fn is_pattern(path: &std::ffi::OsStr) -> bool {
    path.as_encoded_bytes().iter().any(|byte| b"*?[".contains(byte))
}

/// Spark and Hive leave a partition column out of their files. Only folders below the `named` steps are partitions.
fn with_folder_values(mut locations: Vec<Location>, named: usize) -> Vec<Location> {
    let decoded = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    for location in &mut locations {
        let Location::File(path, values) = location else { continue };
        let folders = path
            .parent()
            .into_iter()
            .flatten()
            .filter(|step| *step != ".")
            .skip(named)
            .filter_map(|step| step.to_str()?.split_once('='));
        let value = |value: &str| (!matches!(value, "" | "__HIVE_DEFAULT_PARTITION__")).then(|| decoded(value));
        *values =
            folders.filter(|(name, _)| !name.is_empty()).map(|(name, text)| (decoded(name), value(text))).collect();
    }
    locations
}

fn matches(pattern: &str) -> Result<Vec<Location>> {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let mut found = Vec::new();
    for path in glob::glob_with(pattern, options).map_err(|error| Error::unreadable(pattern, None, error))? {
        let path = path.map_err(|error| Error::unreadable(pattern, None, error))?;
        found.extend(Location::expand(&path)?);
    }
    Ok(found)
}

/// The data files under a folder. Names that start with `.`, `_` or `~$` are other programs' bookkeeping.
fn folder(root: &Path) -> Result<Vec<Location>> {
    let is_hidden = |entry: &walkdir::DirEntry| {
        matches!(entry.file_name().as_encoded_bytes(), [b'.' | b'_', ..] | [b'~', b'$', ..])
    };
    let walk = WalkDir::new(root).min_depth(1).follow_links(true).sort_by_file_name();
    let mut found = Vec::new();
    for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry)) {
        let entry = entry.map_err(|error| Error::io("list", root)(error.into()))?;
        let (path, name) = (entry.path(), entry.path().display().to_string());
        if !entry.file_type().is_dir() {
            found.extend(Format::of(path).map(|_| Location::File(path.into(), Vec::new())));
        } else if is_delta_table(path) {
            let cause = "is a Delta table inside a folder of input; name the files, or the table alone";
            return Err(Error::unreadable(&name, None, cause));
        }
    }
    Ok(found)
}
