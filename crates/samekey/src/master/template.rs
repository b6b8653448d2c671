//! A template: for each type a row of the data's column names over a row of markers, and `Config` and `Mappings` sheets.

use itertools::Itertools;
use samekey_core::names;
use samekey_core::report::printable;
use samekey_core::{Error, Result};
use samekey_io::workbook::{Row, Workbook};

use super::book::at_cell;
use super::markers::{KEY_MARKER, Mapping, Target, is_marker};

const CONFIG: &str = "Config";
const MAPPINGS: &str = "Mappings";

/// Which entities an upload may touch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Mode {
    #[default]
    All,
    Create,
    Update,
    Whatif,
}

pub(super) struct Template {
    pub sheets: Vec<TemplateSheet>,
    pub mode: Mode,
}

pub(super) struct TemplateSheet {
    title: String,
    name: String,
    /// The sheet of the data that it maps.
    pub data_sheet: String,
    names: Row,
    markers: Row,
    operations: Vec<Operation>,
}

/// A row of the `Mappings` sheet.
struct Operation {
    place: String,
    field: String,
    kind: String,
    value: String,
}

/// A small sheet's rows, each as its number and its cells under the given headings.
fn settings<const N: usize>(book: &mut Workbook, title: &str, headings: [&str; N]) -> Result<Vec<(u32, [String; N])>> {
    let rows = book.find(title).map(|title| book.first_rows(&title, usize::MAX)).transpose()?.unwrap_or_default();
    let Some((header, rows)) = rows.split_first() else { return Ok(Vec::new()) };
    let column =
        |heading: &&str| header.cells().find(|cell| names::same(cell.text.trim(), heading)).map(|cell| cell.column);
    let lacks = || Error::unreadable(&book.name_of(title), None, format!("needs the header {}", headings.join(", ")));
    let columns: Vec<u32> = headings.iter().map(column).collect::<Option<_>>().ok_or_else(lacks)?;
    Ok(rows.iter().map(|row| (row.number, std::array::from_fn(|at| row.text(columns[at]).to_owned()))).collect())
}

impl Template {
    /// The template of a workbook whose `Config` says that it holds its own.
    pub fn included_in(book: &mut Workbook) -> Result<Option<Self>> {
        let config = settings(book, CONFIG, ["Key", "Value"]).unwrap_or_default();
        let is_on = |[key, value]: &[String; 2]| {
            names::same(key, "TemplateIsIncludedInDataFile") && (names::same(value, "true") || value == "1")
        };
        config.iter().any(|(_, pair)| is_on(pair)).then(|| Self::read(book)).transpose()
    }

    pub fn read(book: &mut Workbook) -> Result<Self> {
        let config = settings(book, CONFIG, ["Key", "Value"])?;
        let setting = |wanted: &str| {
            config
                .iter()
                .find(|(_, [key, value])| names::same(key, wanted) && !value.is_empty())
                .map(|(_, [_, value])| value)
        };
        let in_config = |cause: &str| Error::unreadable(&book.name_of(CONFIG), None, cause);
        let modes = [Mode::All, Mode::Create, Mode::Update, Mode::Whatif];
        let mode = match setting("ProcessingMode") {
            Some(given) => modes.into_iter().find(|mode| names::same(&format!("{mode:?}"), given)),
            None => Some(Mode::All),
        };
        let mode = mode.ok_or_else(|| in_config("its ProcessingMode must be All, Create, Update or Whatif"))?;
        if setting("CustomizationAssembly").is_some() {
            return Err(in_config(
                "names a CustomizationAssembly, which samekey cannot run; do its work on the data first, and clear the cell",
            ));
        }

        let mut sheets = Vec::new();
        for title in book.visible_sheets() {
            let Ok([names, markers]) = <[Row; 2]>::try_from(book.first_rows(&title, 2)?) else { continue };
            let is_settings = [CONFIG, MAPPINGS].iter().any(|own| names::same(own, title.trim()));
            if !is_settings && markers.cells().any(|cell| is_marker(cell.text)) {
                let mut sheet = TemplateSheet {
                    name: book.name_of(&title),
                    data_sheet: String::new(),
                    title,
                    names,
                    markers,
                    operations: Vec::new(),
                };
                sheet.data_sheet =
                    setting(&format!("{}SheetName", sheet.alone()?.entity)).unwrap_or(&sheet.title).trim().to_owned();
                sheets.push(sheet);
            }
        }
        if sheets.is_empty() {
            return Err(Error::usage(
                "--template",
                format!(
                    "needs a sheet with the data's column names in its first row, and markers such as {KEY_MARKER} + _opSite.Name in its second"
                ),
            ));
        }
        for (row, [sheet, field, kind, value]) in
            settings(book, MAPPINGS, ["SheetName", "Field", "Operation", "MapTo"])?
        {
            let place = format!("{}, row {row}", book.name_of(MAPPINGS));
            let own =
                sheets.iter_mut().find(|own| names::same(&own.data_sheet, &sheet) || names::same(&own.title, &sheet));
            let own = own.ok_or_else(|| {
                Error::unreadable(
                    &place,
                    None,
                    format!("names the sheet `{}`, which the template does not map", printable(&sheet)),
                )
            })?;
            own.operations.push(Operation { place, field, kind, value });
        }
        Ok(Self { sheets, mode })
    }

    /// Whether a sheet of this name is part of the template, and no data.
    pub fn is_own(&self, title: &str) -> bool {
        let apart = self.sheets.iter().filter(|sheet| !names::same(sheet.title.trim(), &sheet.data_sheet));
        apart.map(|sheet| sheet.title.as_str()).chain([CONFIG, MAPPINGS]).any(|own| names::same(own, title))
    }
}

impl TemplateSheet {
    /// Its mapping, in its own columns.
    pub fn alone(&self) -> Result<Mapping> {
        let cells = self.markers.cells().map(|cell| (cell.column, cell.text.trim())).collect_vec();
        Mapping::new(&cells).map_err(|(column, cause)| at_cell(&self.name, self.markers.number, column, cause))
    }

    /// The header among a data sheet's first rows, and the mapping in its columns.
    pub fn on(&self, top: &[Row], data: &str) -> Result<(Row, Mapping)> {
        let named = |row: &Row, name: &str| {
            row.cells().filter(|cell| names::same(cell.text.trim(), name)).map(|cell| cell.column).collect_vec()
        };
        let key = self.names.text(self.alone()?.key_column);
        let header = top.iter().find(|row| !named(row, key).is_empty()).or(top.first()).cloned().unwrap_or_default();
        let mut cells = Vec::new();
        for column in self.names.cells().chain(self.markers.cells()).map(|cell| cell.column).sorted().dedup() {
            let (name, markers) = (self.names.text(column), self.markers.text(column));
            let wrong = |cause: String| Err(at_cell(&self.name, self.names.number, column, cause));
            match named(&header, name).as_slice() {
                _ if name.is_empty() && markers.is_empty() => {}
                _ if name.is_empty() => {
                    return wrong("needs the name of a column of the data, for the marker below it".to_owned());
                }
                [] => return wrong(format!("names the column `{}`, which {data} does not have", printable(name))),
                [theirs] if markers.is_empty() || is_marker(markers) || markers.starts_with("_durable") => {
                    cells.push((*theirs, markers))
                }
                [_] => return wrong(Target::parse(markers).err().unwrap_or_default()),
                _ => return wrong(format!("names the column `{}`, which {data} has twice", printable(name))),
            }
        }
        let mut mapping =
            Mapping::new(&cells).map_err(|(column, cause)| at_cell(data, header.number, column, cause))?;
        for operation in &self.operations {
            operation.apply(&mut mapping).map_err(|cause| Error::unreadable(&operation.place, None, cause))?;
        }
        Ok((header, mapping))
    }
}

impl Operation {
    fn apply(&self, mapping: &mut Mapping) -> Result<(), String> {
        let Target { entity, property, index } = Target::parse(&self.field)?;
        if !names::same(entity, &mapping.entity) || index.is_some() || mapping.stores_key(property) {
            return Err(format!(
                "its Field must be a whole property of {} that does not store the key",
                mapping.entity
            ));
        }
        if names::same(&self.kind, "Force") {
            mapping.property_mut(property).forced = Some(self.value.clone());
            return Ok(());
        }
        let pair = |pair: &str| pair.split('=').map(|side| side.trim().to_owned()).collect_tuple();
        let pairs = self.value.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect::<Option<Vec<_>>>();
        let pairs = pairs.filter(|_| names::same(&self.kind, "Convert"));
        let pairs =
            pairs.ok_or("its Operation must be Force, or Convert with pairs such as `GAS = 2, WATER = 3` in MapTo")?;
        if mapping.property(property).is_some() {
            mapping.property_mut(property).conversions.extend(pairs);
        }
        Ok(())
    }
}
