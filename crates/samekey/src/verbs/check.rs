use std::path::{Path, PathBuf};

use itertools::Itertools;
use samekey_core::names::fold;
use samekey_core::report::{Code, Finding, Status};
use samekey_core::rules::Reference;
use samekey_core::state::State;
use samekey_core::store::NoTable;
use samekey_core::totals::Total;
use samekey_core::{Error, Result};
use samekey_io::Location;
use samekey_io::read::Options;
use serde::Serialize;

use super::Verb;
use crate::batch::tokens::conceal;
use crate::batch::{Manner, locations, read_all, refuse_malformed};
use crate::options::scratch;
use crate::stages::{Job, audit, state_after};
use crate::stores::{Access, address, is_table, open, parent_path};
use crate::{Check, Claim, Load, catalog};

/// What a check found.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[must_use = "a broken rule is a report, not an error: check its status"]
#[non_exhaustive]
pub struct Checked {
    /// Whether every rule holds.
    pub status: Status,
    /// Rows read.
    pub rows: u64,
    /// Distinct keys among the rows that have one.
    pub keys: u64,
    /// Rows that repeat another exactly.
    pub copies: u64,
    /// Rows that repeat a key with other values.
    pub conflicts: u64,
    /// The rules that are broken, and keys that look alike.
    pub findings: Vec<Finding>,
    /// Each numeric column's total, and how much of it comes from repeats.
    pub sums: Vec<Total>,
    /// In a database, each key that was counted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<Claim>,
    /// Of a whole database or schema, how many tables it has. The counts above are then 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tables: Option<u64>,
    /// What was passed over in reading, and what was declared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// Proves a key, further unique columns and references. With none given, a table's own rules are proved.
///
/// Of a whole database or schema, it proves every key that the catalog declares.
pub fn check(options: &Check) -> Result<Checked> {
    let mut options = options.clone();
    let Load { data, references, .. } =
        Load { data: options.data, references: options.references, ..Load::default() }.without_secrets();
    (options.data, options.references) = (data, references);
    let only = options.data.first().filter(|_| options.data.len() == 1);
    let database = only.and_then(|path| Some((path, address(path)?)));
    let misused = [
        (
            options.rely && !database.as_ref().is_some_and(|(_, address)| address.dialect.has_rely()),
            "--rely",
            "is for Snowflake and Databricks, which alone have that switch",
        ),
        (options.dbt.is_some() && database.is_none(), "--dbt", "needs the database that has the models"),
        (options.declare && !only.is_some_and(|path| is_table(path)), "--declare", "needs one table"),
        (options.declare && options.allow.contains(&Code::NullKey), "--declare", "needs a key with no nulls"),
    ];
    misused
        .into_iter()
        .find(|(is_misused, ..)| *is_misused)
        .map_or(Ok(()), |(_, flag, problem)| Err(Error::usage(flag, problem)))?;

    let there = database.as_ref().map(|(path, address)| catalog::check(&options, path, address)).transpose()?.flatten();
    let mut checked = there.map_or_else(|| check_rows(&options), Ok)?;
    if let Some(table) =
        only.filter(|_| (options.declare || options.rely) && checked.status == Status::Ok && checked.tables.is_none())
    {
        let note = match address(table) {
            Some(address) => catalog::declare(&options, &address)?,
            None => adopt(table, &options)?,
        };
        checked.notes.extend(note);
    }
    Ok(checked)
}

/// Delta has no keys of its own, so a table there gets one as a rule.
fn adopt(table: &Path, options: &Check) -> Result<Option<String>> {
    if open(table, Access::Read)?.state().is_some() {
        return Ok(None);
    }
    let (key, allow) = (options.key.clone(), vec![Code::PersonalKey]);
    let report = crate::load(&Load {
        data: vec![table.into()],
        into: table.into(),
        key,
        allow,
        change_rules: true,
        memory: options.memory,
        ..Load::default()
    })?;
    match report.findings.first() {
        Some(finding) => Err(Error::usage("--declare", format!("failed: {}", finding.message))),
        None => Ok(Some(format!("declared ({}) as the key of {}", options.key.join(", "), table.display()))),
    }
}

fn check_rows(options: &Check) -> Result<Checked> {
    let Check { data, key, unique, references, null, encoding, notation, allow, memory, skip_sums, .. } =
        options.clone();
    // The data stands where a load's table would, so that it can be its own parent.
    let into = match data.as_slice() {
        [only] if only != Path::new("-") => only.clone(),
        _ => PathBuf::from("the data"),
    };
    let mut options =
        Load { data, into, key, unique, references, null, encoding, notation, allow, memory, ..Load::default() };
    let audited = take_table_rules(&mut options, true)?;
    options.allow.extend([Code::PersonalKey, Code::NullVersion]);
    let (locations, spool) = (locations(&options.data, false)?, &scratch(memory)?);
    let (state, _) = state_after(&options, &NoTable)?;
    let labels = state.rules.labels();
    let run = |labels_only: bool| {
        let reading = Options { labels_only, ..Manner::of(&options).options(&labels, spool) };
        let mut inputs = read_all(&locations, reading)?;
        conceal(&mut inputs, &state, |name| state.rules.tokenizes(name), spool)?;
        refuse_malformed(&inputs, "correct it")?;
        audit::run(&Job { audited: audited.as_ref(), ..Job::alone(&options, Verb::Check, &inputs, spool) }, labels_only)
    };
    // A sound key is proved from its own columns. Only a file that can be read again is tried that way first.
    let is_file = |location: &Location| location.path().is_file() || matches!(location, Location::Table(_));
    let quick =
        (skip_sums && !labels.is_empty() && locations.iter().all(is_file)).then(|| run(true)).transpose()?.flatten();
    Ok(quick.map_or_else(|| run(false), |checked| Ok(Some(checked)))?.unwrap_or_default())
}

/// Where the data is a table that knows its rules, fills in those that were not given. Returns its state if it is
/// then checked by its own key.
pub(super) fn take_table_rules(options: &mut Load, is_check: bool) -> Result<Option<State>> {
    let [path] = options.data.as_slice() else { return Ok(None) };
    let table = is_table(path).then(|| open(path, Access::Read)).transpose()?;
    let Some(mut state) = table.as_ref().and_then(|table| table.state()).cloned() else {
        options.key.extend(table.filter(|_| options.key.is_empty()).iter().flat_map(|table| table.declared_key()));
        return Ok(None);
    };
    let rules = &mut state.rules;
    if is_check && options.key.is_empty() && options.unique.is_empty() && options.references.is_empty() {
        let from_here = |rule: &Reference| Reference {
            parent: parent_path(path, &rule.parent).display().to_string(),
            ..rule.clone()
        };
        (options.unique, options.references) = (rules.unique.clone(), rules.references.iter().map(from_here).collect());
    } else {
        rules.lookups.clear();
    }
    let is_own = |key: &[String]| {
        key.iter().map(|name| fold(name)).sorted().eq(options.key.iter().map(|name| fold(name.trim())).sorted())
    };
    if !(options.key.is_empty() || (rules.keeps_history() && (is_own(&rules.key) || is_own(&rules.full_key())))) {
        return Ok(None);
    }
    options.key = if is_check && rules.keeps_history() { rules.full_key() } else { rules.identity() };
    options.allow.extend(&rules.allow);
    if options.version_by.is_empty() && !rules.keeps_versions() && !rules.keeps_history() {
        options.version_by.clone_from(&rules.version_by);
    }
    Ok(Some(state))
}
