use std::path::PathBuf;

use indexmap::IndexMap;
use samekey_core::Result;
use samekey_core::report::{Code, Report, Status};
use serde::Serialize;

use super::{Resolved, Verb, check, load, resolve};
use crate::contract::{Contract, Entry};
use crate::{Check, Progress, Run};

/// What became of a contract's tables.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[must_use = "a refused table is a report, not an error: check its status"]
#[non_exhaustive]
pub struct Ran {
    /// The worst of its tables'.
    pub status: Status,
    /// Each table that was tried, in the order of loading.
    pub tables: IndexMap<String, Report>,
    /// Each step of `resolve` that was tried.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub resolved: IndexMap<String, Resolved>,
    /// The tables that were not tried, each with its parent that failed.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub skipped: IndexMap<String, String>,
}

/// Loads every table of a contract, parents first. A table whose parent failed is not tried.
pub fn run(options: &Run) -> Result<Ran> {
    run_with_progress(options, &())
}

/// [`run`], telling `progress` how far it has come.
pub fn run_with_progress(options: &Run, progress: &dyn Progress) -> Result<Ran> {
    let mut contract = Contract::read(options.contract.as_deref().unwrap_or("samekey.yml".as_ref()))?;
    contract.narrow(&options.only)?;
    let (mut ran, mut failed) = (Ran::default(), Vec::<&str>::new());
    for group in contract.in_order() {
        // A reference into its own cycle, or in a dry run to any table of the contract, has no parent to find yet.
        let waiting = if options.dry_run { contract.entries.iter().collect() } else { group.clone() };
        for entry in &group {
            if let Some(parent) = contract
                .parents(entry)
                .find(|parent| ran.has_failed(&parent.name) || failed.contains(&parent.name.as_str()))
            {
                ran.skipped.insert(entry.name.clone(), parent.name.clone());
                continue;
            }
            let unchecked: Vec<PathBuf> =
                waiting.iter().map(|other| other.table.clone()).filter(|table| *table != entry.table).collect();
            let rules = crate::Load {
                dry_run: options.dry_run || entry.load.dry_run,
                memory: options.memory.or(entry.load.memory),
                ..entry.load.clone()
            };
            let mut report =
                load::run(&rules, Verb::Load, &unchecked, progress).unwrap_or_else(|error| Report::of_error(&error));
            if options.dry_run && contract.parents(entry).next().is_some() {
                report.notes.push("a dry run does not check references to the contract's other tables".to_owned());
            }
            ran.tables.insert(entry.name.clone(), report);
        }
        if group.len() > 1 && !options.dry_run && !group.iter().any(|entry| ran.has_failed(&entry.name)) {
            group.iter().for_each(|entry| check_cycle(entry, &group, &mut ran.tables[&entry.name]));
        }
        // A cycle is proved whole or not at all.
        if group.iter().any(|entry| ran.has_failed(&entry.name)) {
            failed.extend(group.iter().map(|entry| entry.name.as_str()));
        }
    }
    for (name, step) in &contract.resolutions {
        let is_used = |entry: &&Entry| {
            step.data.iter().chain(&step.apply).any(|path| crate::stores::resolved(path) == entry.table)
        };
        let used = || contract.entries.iter().filter(is_used);
        if let Some(parent) = used().find(|entry| ran.has_failed(&entry.name) || failed.contains(&entry.name.as_str()))
        {
            ran.skipped.insert(name.clone(), parent.name.clone());
            continue;
        }
        let done = match options.dry_run && used().next().is_some() {
            true => Ok(Resolved {
                notes: vec![format!("a dry run does not try {name}, whose tables it has not loaded")],
                ..Resolved::default()
            }),
            false => resolve(&crate::Resolve { dry_run: options.dry_run || step.dry_run, ..step.clone() }),
        };
        let failure = |error: crate::Error| Resolved {
            status: Status::Error,
            message: Some(error.to_string()),
            ..Resolved::default()
        };
        ran.resolved.insert(name.clone(), done.unwrap_or_else(failure));
    }
    let statuses = ran.tables.values().map(|report| report.status).chain(ran.resolved.values().map(|done| done.status));
    ran.status = statuses.max().unwrap_or_default();
    Ok(ran)
}

impl Ran {
    fn has_failed(&self, name: &str) -> bool {
        self.skipped.contains_key(name) || self.tables.get(name).is_some_and(|report| report.status != Status::Ok)
    }
}

/// Checks a loaded table's references to the other tables of its cycle.
fn check_cycle(entry: &Entry, cycle: &[&Entry], report: &mut Report) {
    let within = entry
        .load
        .references
        .iter()
        .filter(|rule| cycle.iter().any(|other| other.table != entry.table && other.is_parent_in(rule)));
    let rules = Check {
        data: vec![entry.load.into.clone()],
        references: within.cloned().collect(),
        memory: entry.load.memory,
        skip_sums: true,
        ..Check::default()
    };
    match check(&rules) {
        Err(error) => (report.status, report.message) = (Status::Error, Some(error.to_string())),
        Ok(checked) => {
            let orphans: Vec<_> = checked.findings.into_iter().filter(|finding| finding.code == Code::Orphan).collect();
            if !orphans.is_empty() && !entry.load.allow.contains(&Code::Orphan) {
                report.status = Status::Refused;
                report
                    .notes
                    .push("its rows are loaded, since a cycle's references can be checked only afterwards".to_owned());
            }
            report.findings.extend(orphans);
        }
    }
}
