//! A folder of entities. Its `records` are an ordinary load of the sources, its `links` say which of them are one
//! entity, and its `profiles` follow from both. Each table says what it was made from, so a run that is cut short
//! between two of them is finished by the next.

mod apply;
mod decisions;
mod intake;
mod links;
mod memory;
mod profiles;
mod records;
mod table;

use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use foldhash::HashSet;
use intake::Intake;
use itertools::Itertools;
pub(crate) use links::{probability, reasons};
pub(crate) use memory::Memory;
use rayon::prelude::*;
use records::Records;
use samekey_core::report::{Code, Finding, Status, counted, listed, printable};
use samekey_core::resolve::{Choice, Column, Kind, Linked, MOST_FIELDS, Model, Problem};
use samekey_core::rows::Spool;
use samekey_core::rules::added::DURABLE_KEY;
use samekey_core::values::personal::masked;
use samekey_core::{Error, Result, names};
use samekey_io::write::Output;
use table::Write;

use crate::batch::Manner;
use crate::documents::{Pair, Review, review};
use crate::stores::{Access, open};
use crate::verbs::{Resolved, SharedValue, until_committed};
use crate::{Report, Resolve};

const RECORDS: &str = "records";
const LINKS: &str = "links";
const PROFILES: &str = "profiles";
const MODEL: &str = "model.json";
const MOST_LISTED: usize = 10;

/// Resolves into `folder`, which for a dry run is a copy.
pub(crate) fn resolve(options: &Resolve, folder: &Path, spool: &dyn Spool) -> Result<Resolved> {
    let refused = |finding| Resolved { status: Status::Refused, findings: vec![finding], ..Resolved::default() };
    let mut resolver = Resolver {
        options,
        folder,
        spool,
        aligned: Default::default(),
        model: options.model.as_deref().map(read_model).transpose()?,
    };
    let mut memory =
        resolver.settings(&Memory::of(&*open(&folder.join(LINKS), Access::Rehearse)?)?.unwrap_or_default())?;
    if let Some(finding) = decisions::contradiction(&memory.decisions) {
        return Ok(refused(finding));
    }
    let Some(intake) = Intake::read(options, folder, &mut memory, spool)? else {
        let cause = "each source's records need a key of their own, which is never used as evidence".to_owned();
        return Ok(refused(Finding::new(
            Code::NoKey,
            0,
            cause,
            &[],
            "--key COLS; samekey discover finds them".to_owned(),
        )));
    };
    check(options, &memory, &intake)?;
    resolver.aligned = memory.aligned;
    let Report { status, findings, notes, .. } = intake.load(spool)?;
    let mut resolved = Resolved { status, findings, notes, ..Resolved::default() };
    if status == Status::Ok {
        until_committed(folder, |_| Ok(resolver.attempt(&mut resolved)?.then(Report::default))).map(drop)?;
    }
    Ok(resolved)
}

fn read_model(path: &Path) -> Result<Model> {
    let (name, bytes) = (path.display().to_string(), std::fs::read(path).map_err(Error::io("read", path))?);
    let model: Model = serde_json::from_slice(&bytes)
        .map_err(|cause| Error::unreadable(&name, Some(cause.line() as u64), format!("is no model: {cause}")))?;
    model
        .is_sound()
        .then_some(model)
        .ok_or_else(|| Error::unreadable(&name, None, "needs a share above 0 and at most 1 for each level"))
}

/// Finds the mistakes in the settings before anything is written.
fn check(options: &Resolve, memory: &Memory, intake: &Intake) -> Result<()> {
    let is_key = |name: &str| intake.key().iter().any(|part| names::same(part, name));
    let known =
        intake.columns.iter().map(String::as_str).filter(|name| !is_key(name) && !name.starts_with('_')).collect_vec();
    let named = memory.matching.rules.iter().flat_map(|rule| rule.columns().map(|name| ("--match", name)));
    let named = named
        .chain(memory.prefer.iter().flat_map(|group| group.columns.iter().map(|name| ("--prefer", name.as_str()))));
    for (flag, name) in named.chain(options.kinds.iter().map(|given| ("--kind", given.column.as_str()))) {
        if is_key(name) {
            return Err(Error::usage(flag, format!("names the key's {name}, which is never used as evidence")));
        }
        if !known.iter().any(|own| names::same(own, name)) {
            return Err(Error::unknown_column(flag, name, "the data", &known));
        }
    }
    let prefers = |choice| memory.prefer.iter().any(|preference| preference.choice == choice);
    if prefers(Choice::Recent) && !intake.has_versions() {
        return Err(Error::usage("--prefer", "recent needs --version-by, to say what is recent"));
    }
    if prefers(Choice::Priority) && memory.priority.is_empty() {
        return Err(Error::usage("--prefer", "priority needs --priority, with the sources in order"));
    }
    options.apply.iter().try_for_each(|table| apply::key_of(table, intake.key()).map(drop))
}

struct Resolver<'a> {
    options: &'a Resolve,
    folder: &'a Path,
    spool: &'a dyn Spool,
    aligned: std::collections::BTreeMap<String, std::collections::BTreeMap<String, String>>,
    model: Option<Model>,
}

impl Resolver<'_> {
    fn settings(&self, old: &Memory) -> Result<Memory> {
        let (options, mut memory) = (self.options, old.with(self.options)?);
        if let Some(path) = &options.decisions {
            memory.decisions = decisions::read(
                path,
                &old.decisions,
                Manner::new(&[], &options.encoding, options.notation),
                self.spool,
            )?;
        }
        memory.aligned.extend(self.aligned.clone());
        memory.model = self.model.clone().or(memory.model).filter(|_| memory.matching.rules.is_empty());
        Ok(memory)
    }

    /// The columns with their kinds. The model is dropped if it no longer fits them, or has seen under half the records.
    fn columns(&self, records: &Records, old: &Memory, memory: &mut Memory) -> Vec<Column> {
        let is_outgrown = memory.model.as_ref().is_some_and(|model| records.len() as u64 >= 2 * model.records);
        let is_fresh =
            (self.options.relearn && self.model.is_none()) || (is_outgrown && !memory.matching.is_model_given);
        let of_model = |name: &str| {
            self.model
                .as_ref()?
                .columns
                .iter()
                .find(|column| names::same(&column.column, name))
                .map(|column| column.kind)
        };
        let column = |(at, (name, values)): (usize, &(String, _))| {
            let known = memory
                .kinds
                .get(name)
                .copied()
                .filter(|kind| !is_fresh && (*kind != Kind::Ignore || !records.before.contains(&None)));
            let given = memory.matching.kinds.get(&names::fold(name)).copied().or(of_model(name));
            let kind = given
                .or(known)
                .unwrap_or_else(|| if Some(at) == records.version { Kind::Ignore } else { Kind::of(name, values) });
            Column { name: name.clone(), kind, values: values.clone() }.with_settled_dates(&records.keys[0])
        };
        let columns: Vec<Column> = records.columns.par_iter().enumerate().with_max_len(1).map(column).collect();
        memory.kinds = columns.iter().map(|column| (column.name.clone(), column.kind)).collect();
        if is_fresh || (memory.kinds != old.kinds && !memory.matching.is_model_given) {
            memory.model = None;
        }
        columns
    }

    /// Says whether it is done, or another writer got in first.
    fn attempt(&self, resolved: &mut Resolved) -> Result<bool> {
        let [links_path, profiles_path] = [LINKS, PROFILES].map(|name| self.folder.join(name));
        // In this order, each table is at least as new as those that follow from it.
        let (profiles, links) = (open(&profiles_path, Access::Write)?, open(&links_path, Access::Write)?);
        let mut records = Records::read(&*open(&self.folder.join(RECORDS), Access::Read)?, &*links)?;
        let (old, profiled) = (Memory::of(&*links)?.unwrap_or_default(), Memory::of(&*profiles)?.unwrap_or_default());
        let mut memory = self.settings(&old)?;
        let columns = self.columns(&records, &old, &mut memory);
        if (&memory.matching, &memory.model, &memory.kinds) != (&old.matching, &old.model, &old.kinds) {
            records.is_open.fill(true);
        }
        let changed = [(&old, &memory), (&memory, &old)]
            .into_iter()
            .flat_map(|(a, b)| a.decisions.iter().filter(|decision| b.decisions.binary_search(decision).is_err()));
        changed
            .flat_map(|decision| &decision.records)
            .filter_map(|label| records.find(label))
            .collect_vec()
            .into_iter()
            .for_each(|record| records.is_open[record as usize] = true);
        let ([must, cannot], clean_sources) = (
            &decisions::pairs(&memory.decisions, |label| records.find(label)),
            &records.places(&memory.matching.no_duplicates),
        );
        let (rules, model) = (memory.matching.rules.clone(), memory.model.clone());
        let problem = Problem {
            columns: &columns,
            before: &records.before,
            is_open: &records.is_open,
            clean_sources,
            must,
            cannot,
            rules: &rules,
            model: model.as_ref(),
            most_shared: memory.matching.most_shared,
        };
        let linked = problem.link();
        // The profiles hold the count too, so that not even an undo of the links gives an id twice.
        memory.register.issued = memory.register.issued.max(profiled.register.issued);
        let numbered = memory.register.number(&linked.leaders, &records.before);
        memory.model.clone_from(&linked.model);

        let ids = &numbered.ids;
        let moved =
            (0..records.len()).filter(|&record| linked.is_open[record] || records.before[record] != Some(ids[record]));
        let touched: HashSet<i64> = moved
            .flat_map(|record| [Some(ids[record]), records.before[record]])
            .flatten()
            .chain(records.gone.1.iter().copied())
            .collect();
        if !touched.is_empty() || memory != old || links.fields().is_none() {
            memory.run = old.run.max(profiled.run) + 1;
            let rows = links::placed(&records, &linked, ids, &memory)?;
            let gone = Some(records.gone.0.iter().map(|part| Arc::new(part.clone()) as ArrayRef).collect());
            let write = Write {
                path: &links_path,
                table: &*links,
                key: &records.key_names,
                rows,
                renumbered: links::renumbered(&records, &linked, ids)?,
                gone,
            };
            if !write.commit(&memory, self.spool)? {
                return Ok(false);
            }
        }
        let alive: HashSet<i64> = ids.iter().copied().collect();
        if profiled.run != memory.run {
            let is_in_step =
                profiled.run == old.run && (&old.prefer, &old.priority) == (&memory.prefer, &memory.priority);
            let rows = profiles::rows(&records, ids, |id| !is_in_step || touched.contains(&id), &memory)?;
            let gone = is_in_step.then(|| {
                vec![Arc::new(Int64Array::from_iter_values(touched.difference(&alive).copied().sorted())) as ArrayRef]
            });
            let write = Write {
                path: &profiles_path,
                table: &*profiles,
                key: &[DURABLE_KEY.to_owned()],
                rows,
                renumbered: Vec::new(),
                gone,
            };
            if !write.commit(&memory.in_brief(), self.spool)? {
                return Ok(false);
            }
        }
        drop((profiles, links));

        (resolved.records, resolved.entities) = (records.len() as u64, alive.len() as u64);
        resolved.new_records = records.before.iter().filter(|id| id.is_none()).count() as u64;
        resolved.new_entities = alive.iter().filter(|id| **id > old.register.issued).count() as u64;
        (resolved.merged, resolved.split) = (numbered.merged, numbered.split);
        resolved.kinds = columns.iter().map(|column| (column.name.clone(), column.kind)).collect();
        tell(resolved, &records, &linked, &memory);
        if let Some(model) =
            memory.model.as_ref().filter(|_| memory.model != old.model || !self.folder.join(MODEL).exists())
        {
            Output::of_text(&serde_json::to_string_pretty(model).unwrap_or_default(), &self.folder.join(MODEL))?
                .publish()?;
        }
        if let Some(path) = self.options.html.as_ref().filter(|_| !self.options.dry_run) {
            let again = linked.is_open.contains(&false).then(|| {
                Problem { is_open: &vec![true; records.len()], model: memory.model.as_ref(), ..problem }.link()
            });
            let pair = |edge: &samekey_core::resolve::Edge| {
                let both = [edge.pair.0 as usize, edge.pair.1 as usize];
                let values = records
                    .columns
                    .iter()
                    .map(|(name, values)| (name.as_str(), both.map(|row| table::text(values, row))))
                    .collect();
                Pair {
                    labels: both.map(|row| records.labels.value(row)),
                    values,
                    probability: memory.model.as_ref().map(|_| probability(edge.score)),
                    is_linked: ids[both[0]] == ids[both[1]],
                }
            };
            let pairs = again.as_ref().unwrap_or(&linked).doubtful.iter().map(pair).collect();
            let sizes = ids.iter().counts().into_values().counts().into_iter().collect();
            Output::of_text(
                &review(&Review { resolved, model: memory.model.as_ref(), rules: &rules, sizes, pairs }),
                path,
            )?
            .publish()?;
        }
        if let Some(table) = &self.options.apply {
            let mut report = apply::apply(table, &records, ids, self.options, self.spool)?;
            (resolved.status, resolved.applied) = (report.status, Some(report.counts.updated));
            resolved.findings.append(&mut report.findings);
            resolved.notes.append(&mut report.notes);
        }
        Ok(true)
    }
}

/// Adds what was ignored, and what in the settings names nothing.
fn tell(resolved: &mut Resolved, records: &Records, linked: &Linked, memory: &Memory) {
    let ignored =
        linked.ignored.iter().sorted_by_key(|ignored| std::cmp::Reverse(ignored.records.len())).take(MOST_LISTED);
    let ignored = ignored.map(|ignored| SharedValue {
        column: ignored.column.clone(),
        value: if ignored.is_placeholder { printable(&ignored.value) } else { masked(&ignored.value) },
        records: ignored.records.len() as u64,
        example: printable(records.labels.value(ignored.records[0] as usize)),
    });
    resolved.ignored = ignored.collect();
    let others = linked.ignored.len().saturating_sub(MOST_LISTED) as u64;
    let weighed = memory.kinds.values().filter(|kind| **kind != Kind::Ignore).count();
    let absent = memory
        .decisions
        .iter()
        .flat_map(|decision| &decision.records)
        .filter(|label| records.find(label).is_none())
        .unique()
        .collect_vec();
    let is_unknown = |source: &&String| !records.keys[0].iter().any(|own| own == Some(source.as_str()));
    let unknown = memory.priority.iter().chain(&memory.matching.no_duplicates).filter(is_unknown).collect_vec();
    let is_modelled = memory.model.is_some();
    let notes = [
        (others > 0, format!("ignored {} that too many records share", counted(others, "more value"))),
        (
            is_modelled && weighed > MOST_FIELDS,
            format!("only the {MOST_FIELDS} most telling columns are weighed; --kind COL=ignore makes room"),
        ),
        (
            is_modelled
                && memory.kinds.values().filter(|kind| !matches!(kind, Kind::Ignore | Kind::GivenName)).count() < 2,
            "a model needs more than a name or one column to go by; say what a match is with --match".to_owned(),
        ),
        (
            !absent.is_empty(),
            format!(
                "decisions wait for {}, such as {}",
                counted(absent.len() as u64, "unknown record"),
                listed(absent.iter().take(3).map(|label| printable(label)))
            ),
        ),
        (!unknown.is_empty(), format!("no record has the source {}", listed(unknown))),
    ];
    resolved.notes.extend(notes.into_iter().filter_map(|(is_so, note)| is_so.then_some(note)));
}
