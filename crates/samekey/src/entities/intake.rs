//! Loads the sources into the folder's table of records, under one set of column names.

use std::collections::BTreeMap;
use std::path::Path;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use itertools::Itertools;
use samekey_core::report::{Code, Report, listed};
use samekey_core::resolve::{Column, Kind, align};
use samekey_core::rows::{Spool, at_positions, field, join, position};
use samekey_core::rules::added::VALID_TO;
use samekey_core::rules::{Assignment, SOURCE};
use samekey_core::store::Store;
use samekey_core::values::to_text;
use samekey_core::{Error, Result, names};
use samekey_io::read::Input;

use super::RECORDS;
use super::memory::Memory;
use super::table::read_texts;
use crate::batch::{Manner, locations, read_all};
use crate::stores::{Access, is_table, open, stem};
use crate::verbs::{Loader, Verb};
use crate::{Load, Resolve};

/// One of the paths that a user gave.
pub(super) struct Source {
    name: String,
    inputs: Vec<Input>,
}

impl Source {
    fn read(path: &Path, key: &[String], options: &Resolve, spool: &dyn Spool) -> Result<Self> {
        let labels = key.iter().chain(options.rename.iter().map(|rename| &rename.column)).cloned().collect_vec();
        let manner = Manner::new(&options.null, &options.encoding, options.notation);
        let mut inputs = read_all(&locations(&[path.into()], false)?, manner.options(&labels, spool))?;
        // Of a history, only the open periods are records.
        for chunk in inputs.iter_mut().flat_map(|input| &mut input.chunks).filter(|_| is_table(path)) {
            if let Some(at) = position(&chunk.fields, VALID_TO) {
                let live = chunk.live()?;
                let ends = chunk.read(&[at], &live)?.swap_remove(0);
                chunk.excluded |= at_positions(&live, (0..ends.len()).filter(|&row| ends.is_valid(row)));
            }
        }
        Ok(Self { name: options.source.clone().unwrap_or_else(|| stem(path)), inputs })
    }

    fn names(&self) -> Vec<String> {
        let chunks = self.inputs.iter().flat_map(|input| &input.chunks);
        let fields = chunks.flat_map(|chunk| chunk.fields.iter().map(|field| field.name()));
        let headers = self.inputs.iter().flat_map(|input| input.header.iter().flatten());
        headers.chain(fields).unique_by(|name| names::fold(name)).cloned().collect()
    }

    fn has(&self, name: &str) -> bool {
        self.names().iter().any(|own| names::same(own, name))
    }

    fn texts(&self, name: &str) -> Result<Vec<ArrayRef>> {
        let chunks = self.inputs.iter().flat_map(|input| &input.chunks);
        let held = chunks.filter_map(|chunk| Some((chunk, position(&chunk.fields, name)?)));
        held.map(|(chunk, at)| {
            Ok(std::sync::Arc::new(to_text(&chunk.read(&[at], &chunk.live()?)?[0], None)?) as ArrayRef)
        })
        .collect()
    }

    fn rename(&mut self, theirs: &str, ours: &str) {
        if !self.has(ours) {
            self.inputs.iter_mut().for_each(|input| input.rename(theirs, ours));
        }
    }
}

fn column(name: &str, pieces: &[ArrayRef]) -> Result<Column> {
    let values = join(&field(name, DataType::Utf8), pieces)?.as_string::<i32>().clone();
    Ok(Column { name: name.to_owned(), kind: Kind::of(name, &values), values })
}

/// Which of ours each of a source's unknown columns is, by what they hold.
fn aligned(
    source: &Source,
    earlier: &[Source],
    table: &dyn Store,
    known: &[String],
    fixed: &[String],
) -> Result<BTreeMap<String, String>> {
    let is_free = |name: &&String| !name.starts_with('_') && !fixed.iter().any(|own| names::same(own, name));
    let own = source.names();
    let theirs =
        own.iter().filter(is_free).filter(|name| !known.iter().any(|ours| names::same(ours, name))).collect_vec();
    let ours = known.iter().filter(is_free).filter(|name| !source.has(name)).collect_vec();
    if theirs.is_empty() || ours.is_empty() {
        return Ok(BTreeMap::new());
    }
    let our_column = |name: &&String| {
        let mut pieces: Vec<ArrayRef> = earlier.iter().map(|source| source.texts(name)).flatten_ok().try_collect()?;
        pieces.push(std::sync::Arc::new(read_texts(table, &[name])?.swap_remove(0)));
        column(name, &pieces)
    };
    let their_columns: Vec<_> = theirs.iter().map(|name| column(name, &source.texts(name)?)).try_collect()?;
    let pairs = align(&their_columns, &ours.iter().map(our_column).collect::<Result<Vec<_>>>()?);
    Ok(pairs.into_iter().map(|(a, b)| (theirs[a].clone(), ours[b].clone())).collect())
}

/// The sources under our names, and the load that takes them.
pub(super) struct Intake {
    load: Load,
    inputs: Vec<Input>,
    pub columns: Vec<String>,
    pub notes: Vec<String>,
}

impl Intake {
    /// `None` means that no key is known.
    pub fn read(options: &Resolve, folder: &Path, memory: &mut Memory, spool: &dyn Spool) -> Result<Option<Self>> {
        let into = folder.join(RECORDS);
        let table = open(&into, Access::Rehearse)?;
        let rules_of =
            |table: &dyn Store| table.state().map(|state| state.rules.clone()).filter(|rules| !rules.key.is_empty());
        let (stored, given) = (rules_of(&*table), options.data.iter().find(|path| is_table(path)));
        let rules = match given.filter(|_| stored.is_none() && options.key.is_empty()) {
            Some(path) => rules_of(&*open(path, Access::Read)?),
            None => stored.clone(),
        };
        let key =
            if options.key.is_empty() { rules.map(|rules| rules.key).unwrap_or_default() } else { options.key.clone() };
        let key = key.into_iter().filter(|name| name != SOURCE).collect_vec();
        if key.is_empty() {
            return Ok(None);
        }
        let version_by = options
            .version_by
            .clone()
            .map_or_else(|| stored.map(|rules| rules.version_by).unwrap_or_default(), |own| vec![own]);
        let fixed = [key.clone(), version_by.clone()].concat();
        let mut known =
            table.fields().iter().flat_map(|fields| fields.iter().map(|field| field.name().clone())).collect_vec();
        let (mut sources, mut notes) = (Vec::<Source>::new(), Vec::new());
        for path in &options.data {
            let mut source = Source::read(path, &key, options, spool)?;
            if !source.has(SOURCE) && options.source.is_none() && sources.iter().any(|other| other.name == source.name)
            {
                let problem = format!(
                    "has two sources named {}; give each a _source column, or resolve one at a time with --source",
                    source.name
                );
                return Err(Error::usage("DATA", problem));
            }
            let renames = memory.aligned.entry(source.name.clone()).or_default();
            let given = options.rename.iter().filter(|rename| source.has(&rename.column));
            let given = given.collect_vec();
            let undone = given
                .iter()
                .filter_map(|rename| renames.get(&rename.column).filter(|ours| **ours != rename.value))
                .cloned()
                .collect_vec();
            renames.extend(given.into_iter().map(|rename| (rename.column.clone(), rename.value.clone())));
            renames.iter().for_each(|(theirs, ours)| source.rename(theirs, ours));
            // The records still have its values under the name that it was taken for.
            undone.iter().for_each(|ours| source.inputs.iter_mut().for_each(|input| input.add_constant(ours, None)));
            let found = aligned(
                &source,
                &sources,
                &*table,
                &known,
                &[fixed.clone(), renames.values().cloned().collect()].concat(),
            )?;
            if !found.is_empty() {
                let pairs = listed(found.iter().map(|(theirs, ours)| format!("{theirs} as {ours}")));
                notes.push(format!("{}: took {pairs}; --rename says otherwise", source.name));
            }
            found.iter().for_each(|(theirs, ours)| source.rename(theirs, ours));
            renames.extend(found);
            if let Some(part) = key.iter().find(|part| !source.names().is_empty() && !source.has(part)) {
                let cause =
                    format!("has no column `{part}`, which is the key; name its own, as in --rename THEIRS={part}");
                return Err(Error::unreadable(&path.display().to_string(), None, cause));
            }
            known = known.into_iter().chain(source.names()).unique_by(|name| names::fold(name)).collect();
            sources.push(source);
        }
        sources.iter_mut().for_each(|source| {
            source.inputs.iter_mut().for_each(|input| input.add_constant(SOURCE, Some(&source.name)))
        });
        // Text holds whatever any source may bring.
        let is_new = |name: &&String| table.fields().is_none_or(|fields| position(fields, name).is_none());
        let texts =
            known.iter().filter(is_new).filter(|name| !version_by.iter().any(|version| names::same(version, name)));
        let Resolve { snapshot, scope, expect, notation, null, .. } = options.clone();
        let load = Load {
            types: texts.map(|name| Assignment { column: name.clone(), value: "text".to_owned() }).collect(),
            key: [vec![SOURCE.to_owned()], key].concat(),
            allow: [options.allow.clone(), vec![Code::RenamedColumn]].concat(),
            data: options.data.clone(),
            into,
            version_by,
            snapshot,
            scope,
            expect,
            notation,
            null,
            ..Load::default()
        };
        Ok(Some(Self {
            load,
            inputs: sources.into_iter().flat_map(|source| source.inputs).collect(),
            columns: known,
            notes,
        }))
    }

    pub fn key(&self) -> &[String] {
        &self.load.key
    }

    pub fn has_versions(&self) -> bool {
        !self.load.version_by.is_empty()
    }

    pub fn load(mut self, spool: &dyn Spool) -> Result<Report> {
        let loader = Loader::new(&self.load, Verb::Load, spool);
        let mut report = loader.load(&mut self.inputs, loader.open(0)?)?;
        for finding in &mut report.findings {
            let flag = match finding.code {
                Code::Collision => "--version-by COL".to_owned(),
                Code::MassDelete | Code::UnexpectedCount => format!("--expect {}", finding.rows),
                code if Code::ALLOWABLE.contains(&code) => format!("--allow {code}"),
                _ => "the same flags".to_owned(),
            };
            finding.suggestion = format!("correct the data, or resolve it with {flag}");
        }
        report.notes.append(&mut self.notes);
        Ok(report)
    }
}
