//! Errors: the cases where there is no answer about the data. An answer of "no" is a finding.

use arrow::error::ArrowError;

use crate::names::nearest;

/// A result whose error is samekey's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller does next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Correct the options or the data.
    FixInput,
    /// Correct a path or permission, or free some disk.
    FixAccess,
    /// Nothing was written, and the same call may succeed.
    Retry,
    /// The commit may have landed. The same call is safe to repeat.
    CheckWhetherCommitted,
    /// samekey is at fault.
    ReportBug,
}

/// Why a verb could give no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant and fields are")]
pub enum Error {
    #[error("`{given}` is not valid here: write it as {expected}")]
    Syntax { given: String, expected: &'static str },
    #[error("{flag} {problem}")]
    Usage { flag: &'static str, problem: String },
    #[error("{flag} names the column `{column}`, which {place} does not have; {advice}")]
    UnknownColumn { flag: &'static str, column: String, place: String, advice: String },
    #[error(
        "the table's {flag} is {stored}, and this load would make it {given}; leave {flag} out, or add --change-rules"
    )]
    RulesDiffer { flag: &'static str, stored: String, given: String },
    #[error("{file}{}: {cause}", line.map(|line| format!(", line {line}")).unwrap_or_default())]
    Unreadable { file: String, line: Option<u64>, cause: String },
    #[error("{place}: {cause}; nothing was loaded, so run again")]
    Unfetched { place: String, cause: String },
    #[error("{file} changed while it was being read; run again once it is complete")]
    InputChanged { file: String },
    #[error("cannot {action} {path}: {source}")]
    Io { action: &'static str, path: String, source: std::io::Error },
    #[error("there is no table at {path}; check the path, or create the table with `samekey load`")]
    NoTable { path: String },
    #[error("{table} {reason}")]
    UnsupportedTable { table: String, reason: String },
    #[error("the last load into {table} cannot be undone: {reason}")]
    CannotUndo { table: String, reason: String },
    #[error("{place}: {cause}")]
    Database { place: String, cause: String },
    #[error("{path} is damaged ({cause}); restore it from a backup")]
    Damaged { path: String, cause: String },
    #[error(
        "other writers changed {table} during each of {attempts} attempts; nothing was written, so run again. If a \
         database has no other writer, look for a trigger that skips rows, or for keys that only it takes as equal"
    )]
    Contended { table: String, attempts: usize },
    #[error("the commit to {table} could not be confirmed ({source}); running again is safe")]
    CommitUnconfirmed { table: String, source: std::io::Error },
    #[error(
        "{table} has {found} rows after its repair, not {expected}; unless another writer has just changed it, please report this"
    )]
    CountUnconfirmed { table: String, expected: u64, found: u64 },
    #[error("internal error, please report it: {0}")]
    Arrow(#[from] ArrowError),
}

impl Error {
    /// What the caller does next.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Syntax { .. }
            | Self::Usage { .. }
            | Self::UnknownColumn { .. }
            | Self::RulesDiffer { .. }
            | Self::CannotUndo { .. }
            | Self::Unreadable { .. }
            | Self::UnsupportedTable { .. } => ErrorKind::FixInput,
            Self::Io { .. } | Self::Database { .. } | Self::NoTable { .. } | Self::Damaged { .. } => {
                ErrorKind::FixAccess
            }
            Self::InputChanged { .. } | Self::Unfetched { .. } | Self::Contended { .. } => ErrorKind::Retry,
            Self::CommitUnconfirmed { .. } | Self::CountUnconfirmed { .. } => ErrorKind::CheckWhetherCommitted,
            Self::Arrow(_) => ErrorKind::ReportBug,
        }
    }

    /// A flag that cannot be used as it was.
    pub fn usage(flag: &'static str, problem: impl Into<String>) -> Self {
        Self::Usage { flag, problem: problem.into() }
    }

    /// A flag names a column that is not among `columns`.
    pub fn unknown_column(flag: &'static str, column: &str, place: &str, columns: &[&str]) -> Self {
        const LISTED: usize = 30;
        let advice = match nearest(column, columns.iter().copied()) {
            Some(near) => format!("did you mean `{near}`?"),
            None if columns.is_empty() => "it has no columns".to_owned(),
            None => {
                let listed: Vec<_> =
                    columns.iter().take(LISTED).map(|name| crate::values::personal::shown("", name)).collect();
                format!("its columns are {}{}", listed.join(", "), if columns.len() > LISTED { ", ..." } else { "" })
            }
        };
        Self::UnknownColumn { flag, column: column.to_owned(), place: place.to_owned(), advice }
    }

    /// A file whose content cannot be read.
    pub fn unreadable(file: &str, line: Option<u64>, cause: impl ToString) -> Self {
        Self::Unreadable { file: file.to_owned(), line, cause: cause.to_string() }
    }

    /// For `map_err`: the system refused `action` on `path`.
    pub fn io(action: &'static str, path: &std::path::Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io { action, path: path.display().to_string(), source }
    }

    /// A stored file that is not what its table says it is.
    pub fn damaged(path: &std::path::Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.display().to_string(), cause: cause.to_string() }
    }
}
