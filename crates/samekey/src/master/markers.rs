//! What the markers above a sheet's columns say: `_opKey + _opSource.Name`, `_opSite.Key`, `_opSource.Ean[1]`.

use itertools::Itertools;
use samekey_core::names;
use samekey_core::report::printable;
use samekey_core::rules::added::DURABLE_KEY;
use samekey_io::workbook::{Cell, Kind, Row};

pub(super) const KEY_MARKER: &str = "_opKey";
/// After another type's name: its business key, and the [`link`] that an export adds to that.
pub(super) const PARENT_KEY: &str = "Key";
pub(super) const PARENT_LINK: &str = "Link";
/// The column in which an export says whose ids it has.
pub(super) const ORIGIN: &str = "_origin";
const PREFIX: &str = "_op";
const FORM: &str = "Form";

/// Why a column's marker cannot be used.
pub(super) type Misplaced = (u32, String);

/// Where a sheet has each thing.
#[derive(Debug, Clone, Default)]
pub(super) struct Mapping {
    /// The type of its entities, as in `Site`.
    pub entity: String,
    pub key_column: u32,
    /// The properties that store the key, with system properties first.
    pub key: Vec<String>,
    pub properties: Vec<Property>,
    pub parents: Vec<Parent>,
    pub id_column: Option<u32>,
    pub origin_column: Option<u32>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Property {
    pub name: String,
    /// Its columns in order, each with its index if it is a part.
    pub columns: Vec<(Option<u32>, u32)>,
    pub forced: Option<String>,
    pub conversions: Vec<(String, String)>,
}

#[derive(Debug, Clone)]
pub(super) struct Parent {
    pub entity: String,
    pub key_column: u32,
    pub link_column: Option<u32>,
}

/// One marker: `_opSource.Ean[1]`.
pub(super) struct Target<'a> {
    pub entity: &'a str,
    pub property: &'a str,
    pub index: Option<u32>,
}

fn strip<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len()).filter(|(start, _)| start.eq_ignore_ascii_case(prefix)).map(|(_, rest)| rest)
}

/// The markers of a cell. A `+` that no marker follows is part of a name.
fn markers(cell: &str) -> Vec<&str> {
    let joints =
        cell.match_indices('+').map(|(at, _)| at).filter(|&at| strip(cell[at + 1..].trim_start(), PREFIX).is_some());
    let bounds = [0].into_iter().chain(joints).chain([cell.len()]).tuple_windows();
    bounds.map(|(start, end)| cell[start..end].trim_start_matches('+').trim()).collect()
}

pub(super) fn marks_key(cell: &str) -> bool {
    markers(cell).iter().any(|marker| marker.eq_ignore_ascii_case(KEY_MARKER))
}

/// Whether a cell is meant as markers, as `_operator` is not.
pub(super) fn is_marker(cell: &str) -> bool {
    marks_key(cell) || strip(cell.trim(), PREFIX).is_some_and(|rest| rest.contains('.'))
}

pub(super) fn is_form_field(property: &str) -> bool {
    property.matches('.').count() >= 2
}

/// The marker of an entity's property.
pub(super) fn marker(entity: &str, property: &str) -> String {
    format!("{PREFIX}{entity}{}.{property}", if is_form_field(property) { FORM } else { "" })
}

/// The folder of a type's table.
pub(super) fn table_name(entity: &str) -> String {
    names::fold(entity)
}

/// The column in which a child has its parent's id.
pub(super) fn parent_column(entity: &str) -> String {
    format!("{}{DURABLE_KEY}", table_name(entity))
}

/// Ties a parent's id to its table and to the key that it was exported with, so that an edit of that key shows.
pub(super) fn link(origin: &str, id: i64, key: &str) -> String {
    format!("{id}:{:08x}", xxhash_rust::xxh3::xxh3_64(format!("{origin} {id} {key}").as_bytes()) as u32)
}

impl<'a> Target<'a> {
    pub fn parse(marker: &'a str) -> Result<Self, String> {
        let wrong = || {
            format!("`{}` is no marker; write it as _opSite.Name or _opSiteForm.Form.Group.Field", printable(marker))
        };
        let (entity, property) = strip(marker, PREFIX).and_then(|rest| rest.split_once('.')).ok_or_else(wrong)?;
        let indexed = property.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
        let indexed = indexed.and_then(|(name, index)| Some((name, Some(index.trim().parse().ok()?))));
        let (property, index) = indexed.unwrap_or((property, None));
        let owner = entity.split_at_checked(entity.len().saturating_sub(FORM.len()));
        let owner = owner
            .filter(|(owner, ending)| !owner.is_empty() && ending.eq_ignore_ascii_case(FORM))
            .map(|(owner, _)| owner);
        let (entity, property) = (owner.unwrap_or(entity), property.trim());
        let is_named = entity.starts_with(char::is_alphabetic)
            && entity.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
        let is_sound = is_named
            && !property.starts_with('_')
            && !property.split('.').any(str::is_empty)
            && (owner.is_none() || is_form_field(property));
        is_sound.then_some(Self { entity, property, index }).ok_or_else(wrong)
    }
}

impl Mapping {
    /// Reads each column's cell of markers, of which one must mark the key.
    pub fn new(cells: &[(u32, &str)]) -> Result<Self, Misplaced> {
        let mut keys = cells.iter().filter(|(_, cell)| marks_key(cell));
        let no_key = || {
            (
                cells.first().map_or(0, |cell| cell.0),
                format!("no column of this sheet has {KEY_MARKER}; add it to that of the business key"),
            )
        };
        let &(key_column, key_cell) = keys.next().ok_or_else(no_key)?;
        if let Some((second, _)) = keys.next() {
            return Err((*second, format!("is the second column with {KEY_MARKER}, and a sheet has one business key")));
        }
        let mut mapping = Self { key_column, ..Self::default() };
        let stores = markers(key_cell).into_iter().filter(|marker| !marker.eq_ignore_ascii_case(KEY_MARKER));
        for target in stores.map(Target::parse) {
            let Target { entity, property, index } = target.map_err(|cause| (key_column, cause))?;
            if index.is_some() || (!is_form_field(property) && property.contains(['[', '{'])) {
                return Err((key_column, in_part(property)));
            }
            if !names::same(property, PARENT_KEY) || mapping.entity.is_empty() {
                entity.clone_into(&mut mapping.entity);
            }
            mapping.key.extend(names::same(entity, &mapping.entity).then(|| property.to_owned()));
        }
        if mapping.key.is_empty() {
            return Err((
                key_column,
                format!(
                    "{KEY_MARKER} alone does not say where the key is stored; write it as {KEY_MARKER} + _opSource.Name"
                ),
            ));
        }
        mapping.key.sort_by_key(|property| is_form_field(property));

        let mut links = Vec::new();
        for &(column, cell) in cells {
            if names::same(cell, ORIGIN) {
                mapping.origin_column = Some(column);
            } else if names::same(cell, DURABLE_KEY) {
                mapping.id_column = Some(column);
            }
            let own =
                markers(cell).into_iter().filter(|marker| is_marker(cell) && !marker.eq_ignore_ascii_case(KEY_MARKER));
            own.map(Target::parse)
                .try_for_each(|target| mapping.add(column, &target?, &mut links))
                .map_err(|cause| (column, cause))?;
        }
        for (entity, column) in links {
            mapping
                .parents
                .iter_mut()
                .filter(|parent| names::same(&parent.entity, &entity))
                .for_each(|parent| parent.link_column = Some(column));
        }
        mapping.properties.iter_mut().for_each(|property| property.columns.sort_unstable());
        Ok(mapping)
    }

    fn add(&mut self, column: u32, target: &Target<'_>, links: &mut Vec<(String, u32)>) -> Result<(), String> {
        let &Target { entity, property, index } = target;
        if !names::same(entity, &self.entity) {
            let is_first = self.parents.iter().all(|parent| !names::same(&parent.entity, entity));
            match () {
                () if names::same(property, PARENT_LINK) => links.push((entity.to_owned(), column)),
                () if names::same(property, PARENT_KEY) && is_first && index.is_none() => {
                    self.parents.push(Parent { entity: entity.to_owned(), key_column: column, link_column: None });
                }
                () => {
                    return Err(format!(
                        "this sheet's key is of {}, so of {entity} it can have only one {}",
                        self.entity,
                        marker(entity, PARENT_KEY)
                    ));
                }
            }
            return Ok(());
        }
        if self.stores_key(property) && column != self.key_column {
            return Err(in_part(property));
        }
        let columns = &mut self.property_mut(property).columns;
        if columns.iter().any(|(other, _)| other.is_none() || index.is_none() || *other == index) {
            let part = |index: u32| format!("{}[{index}]", marker(entity, property));
            return Err(format!(
                "{property} is mapped twice; to join columns in it, number them, as in {} and {}",
                part(0),
                part(1)
            ));
        }
        columns.push((index, column));
        Ok(())
    }

    pub fn stores_key(&self, property: &str) -> bool {
        self.key.iter().any(|own| names::same(own, property))
    }

    /// The properties by which an entity is looked up.
    pub fn lookups(&self) -> impl Iterator<Item = &String> {
        self.key.iter().filter(|property| is_form_field(property) == is_form_field(&self.key[0]))
    }

    pub fn property(&self, name: &str) -> Option<&Property> {
        self.properties.iter().find(|property| names::same(&property.name, name))
    }

    pub fn property_mut(&mut self, name: &str) -> &mut Property {
        let at = self.properties.iter().position(|property| names::same(&property.name, name)).unwrap_or_else(|| {
            self.properties.push(Property { name: name.to_owned(), ..Property::default() });
            self.properties.len() - 1
        });
        &mut self.properties[at]
    }
}

fn in_part(property: &str) -> String {
    format!(
        "the business key would be only a part of {}, where no later upload could find it; give it a whole property",
        printable(property)
    )
}

impl Property {
    /// Its value in a row.
    pub fn value(&self, row: &Row) -> Option<(String, Kind)> {
        if let Some(forced) = &self.forced {
            return Some((forced.clone(), Kind::Text)).filter(|_| !forced.is_empty());
        }
        let cells: Vec<Cell<'_>> = self.columns.iter().filter_map(|&(_, column)| row.cell(column)).collect();
        let (text, kind) = match cells.iter().find(|cell| cell.kind == Kind::Error || self.columns.len() == 1) {
            Some(cell) => (cell.text.to_owned(), cell.kind),
            None => {
                Some((cells.iter().map(|cell| cell.text.trim()).filter(|part| !part.is_empty()).join(" "), Kind::Text))
                    .filter(|(text, _)| !text.is_empty())?
            }
        };
        let converted = self
            .conversions
            .iter()
            .filter(|(from, _)| names::same(from, text.trim()))
            .min_by_key(|(from, _)| from != text.trim());
        Some(converted.map_or((text, kind), |(_, to)| (to.clone(), Kind::Text)))
    }
}
