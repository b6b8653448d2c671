//! One sheet's rows as an ordinary load of its entity's table.

use foldhash::HashMap;
use itertools::Itertools;
use samekey_core::report::{Code, Report, Status};
use samekey_core::rules::added::DURABLE_KEY;
use samekey_core::rules::{Assignment, Columns, Reference};
use samekey_core::state::Entity;
use samekey_core::{Error, Result, names};
use samekey_io::read::{Input, SheetTable};
use samekey_io::workbook::{Cell, Kind, Row};

use super::faults::Faults;
use super::identify::{Identified, Identifier};
use super::markers::{parent_column, table_name};
use crate::Load;
use crate::stages::{Job, Rejects, Upload, attempt};
use crate::stores::resolved;
use crate::verbs::Verb;

pub(super) struct TableLoad<'a> {
    pub identifier: &'a Identifier<'a>,
    pub found: &'a Identified,
    /// Those of the whole upload.
    pub options: &'a Load,
}

impl TableLoad<'_> {
    fn table_key(&self) -> &String {
        self.identifier.stored.key().unwrap_or(&self.identifier.sheet.mapping.key[0])
    }

    /// The table's columns that the sheet gives, each with the sheet's column that messages name for it.
    fn columns(&self) -> Vec<(String, u32)> {
        let mapping = &self.identifier.sheet.mapping;
        let own = mapping
            .properties
            .iter()
            .map(|own| (own.name.clone(), own.columns.first().map_or(mapping.key_column, |part| part.1)));
        let parents = mapping.parents.iter().map(|parent| (parent_column(&parent.entity), parent.key_column));
        let key = mapping.property(self.table_key()).is_none().then(|| (self.table_key().clone(), mapping.key_column));
        own.chain(parents).chain(key).collect()
    }

    fn input(&self, rows: &[usize]) -> Result<Input> {
        let Identifier { sheet, manner, spool, .. } = *self.identifier;
        let (columns, mut row) = (self.columns(), Row::default());
        row.start(sheet.header.number);
        (0..).zip(&columns).for_each(|(column, (text, _))| row.push(Cell { column, text, kind: Kind::Text }));
        let table = SheetTable::new(&sheet.name, &row, manner.options(std::slice::from_ref(self.table_key()), spool))?;
        let mut table = table.taken_from(columns.iter().map(|(_, theirs)| *theirs).collect());
        for &at in rows {
            let own = sheet.mapping.properties.iter().map(|property| {
                let (text, kind) = property.value(&sheet.rows[at])?;
                Some((
                    if sheet.mapping.stores_key(&property.name) { self.found.keys.value(at).to_owned() } else { text },
                    kind,
                ))
            });
            let parents = self.found.parents.iter().map(|ids| ids[at].map(|id| (id.to_string(), Kind::Number)));
            let key = Some((self.found.table_keys.value(at).to_owned(), Kind::Text));
            row.start(sheet.rows[at].number);
            for (column, value) in (0..columns.len() as u32).zip(own.chain(parents).chain([key])) {
                value.inspect(|(text, kind)| row.push(Cell { column, text, kind: *kind }));
            }
            table.push(&row)?;
        }
        table.finish()
    }

    fn upload(&self, rows: &[usize]) -> Result<Upload> {
        let (stored, mapping) = (self.identifier.stored, &self.identifier.sheet.mapping);
        let held = stored.values(self.table_key())?;
        let renamed = rows.iter().filter_map(|&row| {
            let (entity, key) = (self.found.entities[row]?, self.found.table_keys.value(row));
            (!key.is_empty() && held.of(entity) != Some(key)).then(|| (stored.places[entity], key.to_owned()))
        });
        let old = stored.store.state().and_then(|state| state.entity.clone());
        let mut entity = old.unwrap_or_else(|| Entity {
            name: mapping.entity.clone(),
            origin: format!("table-{:012x}", fastrand::u64(..1 << 48)),
            ..Entity::default()
        });
        let key = mapping.key.iter().filter(|_| mapping.stores_key(self.table_key()));
        entity.key = [self.table_key()]
            .into_iter()
            .chain(&entity.key)
            .chain(key)
            .unique_by(|name| names::fold(name))
            .cloned()
            .collect();
        let parents = entity.parents.iter().chain(mapping.parents.iter().map(|parent| &parent.entity));
        entity.parents = parents.unique_by(|name| names::fold(name)).cloned().collect();
        Ok(Upload { entity, renames: renamed.collect::<HashMap<_, _>>() })
    }

    fn table_options(&self, entity: &Entity, is_rehearsal: bool) -> Result<Load> {
        let (options, store, mapping) = (self.options, self.identifier.stored.store, &self.identifier.sheet.mapping);
        let into = options.into.join(table_name(&entity.name));
        let is_plain = |rules: &samekey_core::rules::Rules| {
            rules.durable
                && rules.key.len() == 1
                && rules.version_by.is_empty()
                && rules.tokenize.is_empty()
                && !rules.sources
        };
        if store.fields().is_some() && !store.state().is_some_and(|state| is_plain(&state.rules)) {
            let reason = "is no table of master data, which has one key column, durable keys and no versions; load into another folder";
            return Err(Error::UnsupportedTable { table: into.display().to_string(), reason: reason.to_owned() });
        }
        let reference = |parent: &String| Reference {
            columns: Columns(vec![parent_column(parent)]),
            parent: options.into.join(table_name(parent)).display().to_string(),
            parent_columns: Some(Columns(vec![DURABLE_KEY.to_owned()])),
        };
        let is_new =
            |name: &str| store.fields().is_none_or(|fields| samekey_core::rows::position(fields, name).is_none());
        let typed =
            |column: String, value: &str| is_new(&column).then(|| Assignment { column, value: value.to_owned() });
        let keys = mapping.key.iter().map(|name| typed(name.clone(), "text"));
        let ids = mapping.parents.iter().map(|parent| typed(parent_column(&parent.entity), "int64"));
        let given = options.types.iter().filter(|given| mapping.property(&given.column).is_some()).cloned();
        let known = store
            .state()
            .map_or(entity.parents.len(), |state| state.entity.as_ref().map_or(0, |old| old.parents.len()));
        // Children hold ids, so a key spreads nowhere; and a marker leaves no doubt which column is meant.
        let allowed = [Code::PersonalKey, Code::RenamedColumn, Code::MassReject];
        Ok(Load {
            key: vec![self.table_key().clone()],
            durable: true,
            references: entity.parents.iter().map(reference).collect(),
            change_rules: entity.parents.len() > known,
            types: keys.chain(ids).flatten().chain(given).collect(),
            allow: options.allow.iter().copied().filter(|code| *code != Code::NullKey).chain(allowed).collect(),
            dry_run: is_rehearsal,
            rejects: None,
            template: None,
            into,
            ..options.clone()
        })
    }

    /// Loads the rows that have no fault; `None` means that another writer got in first. A rehearsal adds the faults
    /// that it finds.
    pub fn attempt(&self, faults: &mut Faults, is_rehearsal: bool) -> Result<Option<Report>> {
        let Identifier { sheet, stored, spool, .. } = *self.identifier;
        let rows = self.found.current.iter().copied().filter(|&row| !faults.has(row)).collect_vec();
        let (inputs, upload) = ([self.input(&rows)?], self.upload(&rows)?);
        let options = self.table_options(&upload.entity, is_rehearsal)?;
        // Each parent was looked up just now, and in a rehearsal is not there yet.
        let unchecked = options.references.iter().map(|rule| resolved(rule.parent.as_ref())).collect_vec();
        let listener = is_rehearsal.then(|| Rejects::listening(spool));
        let job = Job {
            rejects: listener.as_ref(),
            unchecked: &unchecked,
            upload: Some(&upload),
            ..Job::alone(&options, Verb::Load, &inputs, spool)
        };
        let Some(mut report) = attempt(&job, stored.store)? else { return Ok(None) };

        let columns = self.columns();
        let theirs = |name: &String| columns.iter().find(|(own, _)| names::same(own, name)).map(|(_, theirs)| *theirs);
        for rejection in listener.and_then(|listener| listener.heard?.into_inner()).unwrap_or_default() {
            let row = sheet.rows.partition_point(|row| u64::from(row.number) < rejection.line);
            let column = rejection.columns.iter().find_map(theirs).unwrap_or(sheet.mapping.key_column);
            faults.add(row, column, rejection.code, rejection.reason);
        }
        if report.status == Status::Ok {
            report.findings.clear();
            let renamed = upload.renames.len() as u64;
            report.notes.extend((renamed > 0).then(|| {
                format!("{}: gave {} another key", sheet.name, samekey_core::report::counted(renamed, "row"))
            }));
            (report.counts.rejected, report.counts.superseded) =
                (faults.rows(), report.counts.superseded + self.found.superseded);
            report.counts.stale += self.found.skipped;
        }
        report.counts.read = sheet.rows.len() as u64;
        Ok(Some(report))
    }
}
