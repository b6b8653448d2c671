//! Finds the entity that each row of a sheet is about, and the parents that it names.

use arrow::array::{Array, StringArray};
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use itertools::Itertools;
use samekey_core::report::Code;
use samekey_core::rows::Spool;
use samekey_core::values::trim_labels;
use samekey_core::{Result, names};

use samekey_io::workbook::Row;

use super::book::Sheet;
use super::faults::Faults;
use super::markers::{link, table_name};
use super::stored::Stored;
use super::template::Mode;
use super::versions::ranks;
use crate::batch::Manner;

/// The entities of one type as a child names them.
#[derive(Default)]
pub(super) struct Directory {
    /// `None` where several have the key.
    pub by_key: HashMap<String, Option<i64>>,
    pub ids: HashSet<i64>,
    origin: String,
}

/// What is known of a sheet's rows.
pub(super) struct Identified {
    /// Each row's business key, and its value for the table's own key, which is mostly the same.
    pub keys: StringArray,
    pub table_keys: StringArray,
    /// The stored entity that each is about.
    pub entities: Vec<Option<usize>>,
    /// For each of the mapping's parents, each row's.
    pub parents: Vec<Vec<Option<i64>>>,
    /// The rows to load, but for any faults.
    pub current: Vec<usize>,
    pub superseded: u64,
    /// Rows that the template's mode leaves out.
    pub skipped: u64,
}

fn labels<'a>(texts: impl Iterator<Item = Option<impl AsRef<str> + 'a>>) -> StringArray {
    trim_labels(&texts.collect())
}

fn value(labels: &StringArray, row: usize) -> Option<&str> {
    labels.is_valid(row).then(|| labels.value(row))
}

/// The work of identifying one sheet.
pub(super) struct Identifier<'a> {
    pub sheet: &'a Sheet,
    pub stored: &'a Stored<'a>,
    pub mode: Mode,
    pub manner: Manner<'a>,
    pub spool: &'a dyn Spool,
}

impl Identifier<'_> {
    fn kind(&self) -> String {
        table_name(&self.sheet.mapping.entity)
    }

    fn column(&self, column: u32) -> StringArray {
        labels(
            self.sheet
                .rows
                .iter()
                .map(|row| Some(row.text(column)).filter(|text| !self.manner.null.iter().any(|null| null == text))),
        )
    }

    pub fn run(&self, directories: &HashMap<String, Directory>, faults: &mut Faults) -> Result<Identified> {
        let (sheet, mapping) = (self.sheet, &self.sheet.mapping);
        let keys = self.column(mapping.key_column);
        let keyed = (0..keys.len()).filter_map(|row| Some((value(&keys, row)?, row)));
        let mut groups = IndexMap::<&str, Vec<usize>>::new();
        keyed.for_each(|(key, row)| groups.entry(key).or_default().push(row));
        let mut entities = self.by_id(faults);
        self.share_ids(&groups, &mut entities, faults);
        self.by_key(&groups, &mut entities, faults)?;

        let mut competes = vec![false; keys.len()];
        groups.values().filter(|rows| rows.len() > 1).flatten().for_each(|&row| competes[row] = true);
        let ranks = ranks(sheet, &competes, self.manner, self.spool)?;
        let best: HashMap<&str, _> =
            groups.iter().map(|(key, rows)| (*key, rows.iter().map(|&row| ranks[row]).max())).collect();
        let is_latest =
            |row: &usize| faults.has(*row) || value(&keys, *row).is_none_or(|key| best[key] == Some(ranks[*row]));
        let is_left_out = |row: usize| self.mode == if entities[row].is_some() { Mode::Create } else { Mode::Update };
        let latest = (0..keys.len()).filter(is_latest).collect_vec();
        let current = latest.iter().copied().filter(|&row| faults.has(row) || !is_left_out(row)).collect_vec();

        let table_key = self.stored.key().unwrap_or(&mapping.key[0]);
        let table_keys = match mapping.property(table_key) {
            _ if mapping.stores_key(table_key) => keys.clone(),
            Some(property) => labels(sheet.rows.iter().map(|row| property.value(row).map(|(text, _)| text))),
            None => {
                let held = self.stored.values(table_key)?;
                labels(entities.iter().map(|entity| held.of((*entity)?)))
            }
        };
        let parents =
            mapping.parents.iter().map(|parent| self.parents(parent, directories, &current, faults)).collect();
        let (superseded, skipped) = ((keys.len() - latest.len()) as u64, (latest.len() - current.len()) as u64);
        Ok(Identified { keys, table_keys, entities, parents, current, superseded, skipped })
    }

    fn by_id(&self, faults: &mut Faults) -> Vec<Option<usize>> {
        let Some(column) = self.sheet.mapping.id_column else { return vec![None; self.sheet.rows.len()] };
        // The ids of another folder's export mean nothing here.
        let is_ours = |row: &&Row| {
            self.sheet.mapping.origin_column.is_none_or(|origin| ["", self.stored.origin()].contains(&row.text(origin)))
        };
        let ids = self
            .sheet
            .rows
            .iter()
            .map(|row| Some(row).filter(is_ours).map_or("", |row| row.text(column)))
            .collect_vec();
        let entity = |(row, id): (usize, &&str)| {
            let found = id.parse().ok().and_then(|id: i64| self.stored.by_id.get(&id).copied());
            if found.is_none() && !id.is_empty() {
                faults.add(
                    row,
                    column,
                    Code::Orphan,
                    format!(
                        "no {} has this id, and none is given twice; clear the cell to make a new one",
                        self.kind()
                    ),
                );
            }
            found
        };
        ids.iter().enumerate().map(entity).collect()
    }

    /// The rows of one key are about one entity, and one entity has one key.
    fn share_ids(&self, groups: &IndexMap<&str, Vec<usize>>, entities: &mut [Option<usize>], faults: &mut Faults) {
        let (mapping, kind) = (&self.sheet.mapping, self.kind());
        let mut claims = IndexMap::<usize, Vec<&[usize]>>::new();
        for rows in groups.values() {
            match rows.iter().filter_map(|&row| entities[row]).all_equal_value() {
                Ok(entity) => {
                    rows.iter().for_each(|&row| entities[row] = Some(entity));
                    claims.entry(entity).or_default().push(rows);
                }
                Err(None) => {}
                Err(Some(_)) => {
                    rows.iter().for_each(|&row| {
                        faults.add(row, mapping.key_column, Code::Collision, format!("another {kind} has this key too"))
                    });
                }
            }
        }
        for &row in claims.values().filter(|keys| keys.len() > 1).flatten().copied().flatten() {
            let reason = format!("another row has this id and another key; clear the id of a new {kind}");
            faults.add(row, mapping.id_column.unwrap_or_default(), Code::Collision, reason);
        }
    }

    /// Looks up the rows that have no id, among the entities that no row has the id of.
    fn by_key(
        &self,
        groups: &IndexMap<&str, Vec<usize>>,
        entities: &mut [Option<usize>],
        faults: &mut Faults,
    ) -> Result<()> {
        let (mapping, kind) = (&self.sheet.mapping, self.kind());
        let lookups: Vec<_> = mapping.lookups().map(|property| self.stored.values(property)).try_collect()?;
        let claimed: HashSet<usize> = entities.iter().flatten().copied().collect();
        for (key, rows) in
            groups.iter().filter(|(_, rows)| rows.iter().all(|&row| entities[row].is_none())).collect_vec()
        {
            let mut holders = lookups
                .iter()
                .flat_map(|values| values.holders(key))
                .copied()
                .filter(|entity| !claimed.contains(entity));
            let agrees = |entity: usize| lookups.iter().all(|values| values.of(entity).is_none_or(|own| own == *key));
            let reason = match holders.all_equal_value() {
                Err(None) => continue,
                Ok(entity) if agrees(entity) => {
                    rows.iter().for_each(|&row| entities[row] = Some(entity));
                    continue;
                }
                _ if lookups.len() == 1 => format!("more than one {kind} has this {}", mapping.key[0]),
                _ => format!(
                    "{} do not agree on which {kind} has this key; store it in one of them",
                    samekey_core::report::listed(mapping.lookups())
                ),
            };
            rows.iter().for_each(|&row| faults.add(row, mapping.key_column, Code::Contradiction, reason.clone()));
        }
        Ok(())
    }

    fn parents(
        &self,
        parent: &super::markers::Parent,
        directories: &HashMap<String, Directory>,
        current: &[usize],
        faults: &mut Faults,
    ) -> Vec<Option<i64>> {
        let (kind, keys) = (table_name(&parent.entity), self.column(parent.key_column));
        let (directory, mut ids) = (&directories[&kind], vec![None; keys.len()]);
        for (row, key) in current.iter().filter_map(|&row| Some((row, value(&keys, row)?))) {
            // A key that is as it was exported means the parent that had it then, whatever that is called now.
            let given = parent.link_column.map_or("", |column| self.sheet.rows[row].text(column));
            let linked = given
                .split(':')
                .next()
                .and_then(|id| id.parse().ok())
                .filter(|&id| link(&directory.origin, id, key) == given);
            let found = match linked {
                Some(id) => directory.ids.contains(&id).then_some(Some(id)),
                None => directory.by_key.get(key).copied(),
            };
            match found {
                Some(Some(id)) => ids[row] = Some(id),
                Some(None) => {
                    faults.add(row, parent.key_column, Code::Orphan, format!("more than one {kind} has this key"))
                }
                None => faults.add(row, parent.key_column, Code::Orphan, format!("no {kind} has this key")),
            }
        }
        ids
    }

    /// Finds the rows that would give a key to a second entity. A faulty row leaves its entity the key that it has.
    pub fn keep_keys_apart(&self, found: &Identified, faults: &mut Faults) -> Result<()> {
        let mapping = &self.sheet.mapping;
        let table_key = self.stored.key().filter(|own| !mapping.lookups().any(|property| names::same(property, own)));
        let columns = mapping
            .lookups()
            .map(|property| (property, &found.keys))
            .chain(table_key.map(|own| (own, &found.table_keys)));
        let columns: Vec<_> =
            columns.map(|(property, new)| Ok((property, self.stored.values(property)?, new))).collect::<Result<_>>()?;
        let rows_of = found.current.iter().filter_map(|&row| Some((found.entities[row]?, row))).into_group_map();
        // Each refused change of key may refuse the one that was to take its place, so those are looked at again.
        let mut waiting = found.current.clone();
        let takers = columns
            .iter()
            .map(|(_, _, new)| found.current.iter().map(|&row| (value(new, row), row)).into_group_map())
            .collect_vec();
        while let Some(row) = waiting.pop() {
            for (property, held, new) in &columns {
                let Some(key) = value(new, row).filter(|_| !faults.has(row)) else { continue };
                let gives_it_up = |entity: &usize| {
                    rows_of.get(entity).is_some_and(|rows| {
                        rows.iter().any(|&other| !faults.has(other) && value(new, other) != Some(key))
                    })
                };
                if held.holders(key).iter().any(|holder| Some(*holder) != found.entities[row] && !gives_it_up(holder)) {
                    let column = mapping
                        .property(property)
                        .and_then(|property| property.columns.first())
                        .map_or(mapping.key_column, |own| own.1);
                    faults.add(
                        row,
                        column,
                        Code::RepeatedKey,
                        format!("another {} already has this {property}", self.kind()),
                    );
                    for ((_, held, _), takers) in columns.iter().zip(&takers) {
                        waiting.extend(
                            found.entities[row].and_then(|entity| takers.get(&held.of(entity))).into_iter().flatten(),
                        );
                    }
                }
            }
        }
        Ok(())
    }
}

impl Directory {
    /// The entities of a table, by one of their properties.
    pub fn of(stored: &Stored<'_>, property: &str) -> Result<Self> {
        let values = stored.values(property)?;
        let entry = |(entity, id): (usize, &i64)| {
            values.of(entity).map(|key| (key.to_owned(), (values.holders(key).len() == 1).then_some(*id)))
        };
        Ok(Self {
            by_key: stored.ids.iter().enumerate().filter_map(entry).collect(),
            ids: stored.ids.iter().copied().collect(),
            origin: stored.origin().to_owned(),
        })
    }

    /// Makes it what it will be once a sheet is loaded. New entities are numbered on from `last`.
    pub fn foresee(&mut self, stored: &Stored<'_>, found: &Identified, faults: &Faults, mut last: i64) {
        let keyed = || found.current.iter().filter_map(|&row| Some((row, value(&found.keys, row)?)));
        let id_of = |row: usize| found.entities[row].map(|entity| stored.ids[entity]);
        let changed: HashSet<i64> =
            keyed().filter(|(row, _)| !faults.has(*row)).filter_map(|(row, _)| id_of(row)).collect();
        self.by_key.retain(|_, id| id.is_none_or(|id| !changed.contains(&id)));
        for (row, key) in keyed().filter(|(row, _)| !faults.has(*row)).unique_by(|(_, key)| *key) {
            last += i64::from(id_of(row).is_none());
            self.ids.insert(id_of(row).unwrap_or(last));
            self.by_key.insert(key.to_owned(), Some(id_of(row).unwrap_or(last)));
        }
        self.heed_faults(stored, found, faults);
    }

    /// A key whose row is set aside must not lead to another entity that happens to have it.
    pub fn heed_faults(&mut self, stored: &Stored<'_>, found: &Identified, faults: &Faults) {
        for (row, key) in found
            .current
            .iter()
            .filter(|&&row| faults.has(row))
            .filter_map(|&row| Some((row, value(&found.keys, row)?)))
        {
            if self.by_key.get(key).copied().flatten() != found.entities[row].map(|entity| stored.ids[entity]) {
                self.by_key.remove(key);
            }
        }
    }
}
