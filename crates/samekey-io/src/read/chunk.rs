//! Consecutive rows of one input, with what is known about them.

use std::any::Any;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields};
use itertools::Itertools;
use samekey_core::Result;
use samekey_core::rows::{Held, RowSet, Rows, Spool, all, batch, field, select};
use samekey_core::values::{Profile, Style};

/// A row that cannot be split into its fields. It keeps its place, with nulls for what cannot be read.
#[derive(Debug, Clone)]
pub struct Malformed {
    /// Its row in the chunk.
    pub row: u32,
    /// What is wrong.
    pub cause: String,
    /// The row as the file has it.
    pub text: String,
}

/// How an input sets out its cells.
#[derive(Debug, Clone)]
pub enum Layout {
    /// By name or type.
    Records,
    /// Between this separator.
    Delimited(u8),
    /// In a sheet.
    Sheet(SheetCells),
}

/// What a sheet says of a chunk's cells beyond their text.
#[derive(Debug, Clone, Default)]
pub struct SheetCells {
    /// Where the sheet has each of the chunk's columns.
    pub columns: Vec<u32>,
    /// For each, the rows whose cell is a number.
    pub numbers: Vec<RowSet>,
    /// The row and column of each error.
    pub errors: Vec<(u32, usize)>,
}

enum Data {
    Held(Arc<dyn Held>),
    Part(Arc<dyn Rows>, usize),
}

/// Consecutive rows of one input.
pub struct Chunk {
    data: Data,
    /// Its columns, named as the input names them and typed as they are held.
    pub fields: Fields,
    /// How much the input says about types.
    pub style: Style,
    /// How the input sets out its cells.
    pub layout: Layout,
    /// A summary of each column, unless the input is typed.
    pub(super) profiles: Vec<Profile>,
    /// The last columns, which hold one text for all rows.
    constants: Vec<(Option<String>, Profile)>,
    /// Columns of text that stand in for those that were read.
    replaced: Vec<(usize, Arc<dyn Held>, Profile)>,
    /// The columns that have another name now, as their source has them.
    renamed: Vec<(usize, FieldRef)>,
    /// For each column that some records lack, the rows that have it. Empty if all have all.
    pub present: Vec<Option<BooleanBuffer>>,
    /// Whether samekey wrote it, as rows that it set aside.
    pub is_rejects: bool,
    /// The rows that have been left out.
    pub excluded: RowSet,
    /// Its malformed rows, ascending.
    pub malformed: Vec<Malformed>,
    /// The line, or in a typed input the row number, that it starts at.
    pub(super) first_line: u64,
    /// Each row's distance from that, unless they are consecutive.
    pub(super) lines: Vec<u32>,
}

impl Chunk {
    fn new(data: Data, fields: Fields, style: Style, first_line: u64) -> Self {
        let (profiles, constants, replaced, present, malformed, lines) = Default::default();
        Self {
            data,
            fields,
            style,
            layout: Layout::Records,
            is_rejects: false,
            excluded: RowSet::new(),
            profiles,
            constants,
            replaced,
            renamed: Vec::new(),
            present,
            malformed,
            first_line,
            lines,
        }
    }

    pub(super) fn hold(batch: RecordBatch, style: Style, first_line: u64, spool: &dyn Spool) -> Result<Self> {
        let fields = batch.schema_ref().fields().clone();
        Ok(Self::new(Data::Held(spool.hold(batch)?), fields, style, first_line))
    }

    pub(super) fn on_lines(mut self, lines: Vec<u32>) -> Self {
        if lines.last().is_some_and(|&last| last as usize + 1 != lines.len()) || !lines.is_sorted_by(|a, b| a < b) {
            self.lines = lines;
        }
        self
    }

    /// A chunk for each part of typed rows, which are read only when they are needed.
    pub fn of_parts(rows: Arc<dyn Rows>, fields: &Fields) -> Vec<Self> {
        let mut next = 1;
        let chunk = |part| {
            let first = next;
            next += u64::from(rows.size(part));
            Self::new(Data::Part(rows.clone(), part), fields.clone(), Style::Typed, first)
        };
        (0..rows.parts()).map(chunk).collect()
    }

    /// No rows, in these types.
    pub fn empty(fields: &Fields, spool: &dyn Spool) -> Result<Self> {
        let columns = fields.iter().map(|field| arrow::array::new_empty_array(field.data_type())).collect();
        Self::hold(batch(fields, columns, 0)?, Style::Typed, 1, spool)
    }

    /// How many rows it holds, live or not.
    pub fn size(&self) -> u32 {
        match &self.data {
            Data::Held(held) => held.rows() as u32,
            Data::Part(rows, part) => rows.size(*part),
        }
    }

    /// The rows that count.
    pub fn live(&self) -> Result<RowSet> {
        let held = match &self.data {
            Data::Held(_) => all(self.size()),
            Data::Part(rows, part) => rows.live(*part)?,
        };
        Ok(if self.excluded.is_empty() { held } else { held - &self.excluded })
    }

    /// About its size in memory.
    pub fn bytes(&self) -> usize {
        match &self.data {
            Data::Held(held) => held.bytes(),
            Data::Part(rows, part) => rows.row_bytes(*part) * self.size() as usize,
        }
    }

    /// Whether it is read from its file each time.
    pub fn is_lazy(&self) -> bool {
        matches!(self.data, Data::Part(..))
    }

    fn own_field(&self, column: usize) -> &FieldRef {
        self.renamed.iter().find(|(at, _)| *at == column).map_or(&self.fields[column], |(_, own)| own)
    }

    pub(super) fn rename(&mut self, theirs: &str, ours: &str) {
        let Some(at) = samekey_core::rows::position(&self.fields, theirs) else { return };
        let mut fields = self.fields.to_vec();
        let named = field(ours, fields[at].data_type().clone());
        self.renamed.push((at, std::mem::replace(&mut fields[at], named)));
        self.fields = fields.into();
    }

    pub(super) fn add_constant(&mut self, name: &str, value: Option<&str>) {
        let mut profile = Profile::default();
        value.inspect(|value| profile.add_cell(value));
        self.constants.push((value.map(str::to_owned), profile));
        self.fields = self.fields.iter().cloned().chain([field(name, DataType::Utf8)]).collect();
    }

    /// Puts `texts`, one for each row, in place of a column, whose own values can then no longer be read.
    pub fn replace(&mut self, column: usize, texts: StringArray, spool: &dyn Spool) -> Result<()> {
        let (named, mut profile) = (field(self.fields[column].name(), DataType::Utf8), Profile::default());
        texts.iter().flatten().take(1).for_each(|text| profile.add_cell(text));
        let held = spool.hold(batch(std::slice::from_ref(&named), vec![Arc::new(texts)], self.size() as usize)?)?;
        self.fields =
            self.fields.iter().enumerate().map(|(at, old)| if at == column { &named } else { old }.clone()).collect();
        self.replaced.retain(|(at, ..)| *at != column);
        self.replaced.push((column, held, profile));
        Ok(())
    }

    /// Has a column of text typed by its values, as in delimited text.
    pub fn loosen(&mut self, column: usize, spool: &dyn Spool) -> Result<()> {
        let values = self.read(&[column], &all(self.size()))?.swap_remove(0);
        self.retell(column, samekey_core::values::to_text(&values, None)?, spool)
    }

    /// [`Self::replace`], with texts that need not all be of one kind.
    pub fn retell(&mut self, column: usize, texts: StringArray, spool: &dyn Spool) -> Result<()> {
        let profile = Profile::of(&(Arc::new(texts.clone()) as ArrayRef))?;
        self.replace(column, texts, spool)?;
        self.replaced.last_mut().into_iter().for_each(|last| last.2 = profile.clone());
        Ok(())
    }

    fn replacement(&self, column: usize) -> Option<&(usize, Arc<dyn Held>, Profile)> {
        self.replaced.iter().find(|(at, ..)| *at == column)
    }

    fn constant(&self, column: usize) -> Option<&(Option<String>, Profile)> {
        self.constants.get(column.checked_sub(self.fields.len() - self.constants.len())?)
    }

    /// How much is said of a column's type.
    pub fn style_of(&self, column: usize) -> Style {
        if self.constant(column).is_some() || self.replacement(column).is_some() { Style::Untyped } else { self.style }
    }

    /// A summary of a column's values, unless it is typed.
    pub fn profile(&self, column: usize) -> Option<&Profile> {
        let replaced = self.replacement(column).map(|(.., profile)| profile);
        replaced.or(self.constant(column).map(|(_, profile)| profile)).or(self.profiles.get(column))
    }

    /// Some rows of the columns at the given positions.
    pub fn read(&self, columns: &[usize], rows: &RowSet) -> Result<Vec<ArrayRef>> {
        let own = columns.iter().copied().filter(|&at| self.constant(at).is_none() && self.replacement(at).is_none());
        let mut own = match &self.data {
            Data::Held(held) => select(own.map(|at| held.column(at)).collect::<Result<_>>()?, rows)?,
            Data::Part(source, part) => {
                source.read(*part, &own.map(|at| self.own_field(at).clone()).collect_vec(), rows)?
            }
        }
        .into_iter();
        let column = |&at: &usize| match (self.replacement(at), self.constant(at)) {
            (Some((_, held, _)), _) => {
                Some(held.column(0).and_then(|texts| Ok(select(vec![texts], rows)?.swap_remove(0))))
            }
            (_, Some((value, _))) => {
                Some(Ok(Arc::new(StringArray::from(vec![value.as_deref(); rows.len() as usize])) as ArrayRef))
            }
            _ => own.next().map(Ok),
        };
        columns.iter().filter_map(column).collect()
    }

    /// See [`Rows::encoded`].
    pub fn encoded(&self, column: usize) -> Result<Option<Box<dyn Any + Send + Sync>>> {
        match &self.data {
            Data::Part(rows, part) if self.replacement(column).is_none() => rows.encoded(*part, self.own_field(column)),
            _ => Ok(None),
        }
    }

    /// What its rows are counted in.
    pub fn unit(&self) -> &'static str {
        if self.style == Style::Typed || self.sheet().is_some() { "row" } else { "line" }
    }

    /// Whether a cell that is a plain number is sure to mean just that.
    pub fn is_settled(&self, row: u32, column: usize) -> bool {
        self.is_rejects
            || self.sheet().and_then(|cells| cells.numbers.get(column)).is_some_and(|rows| rows.contains(row))
    }

    /// What its sheet says, if it is of one.
    pub fn sheet(&self) -> Option<&SheetCells> {
        if let Layout::Sheet(cells) = &self.layout { Some(cells) } else { None }
    }

    /// `cell B7` in a sheet, and otherwise `line 7` or `row 7`.
    pub fn place(&self, row: u32, column: Option<usize>) -> String {
        match self.sheet().and_then(|cells| cells.columns.get(column?)) {
            Some(&column) => format!("cell {}", crate::workbook::cell_name(self.line(row) as u32, column)),
            None => format!("{} {}", self.unit(), self.line(row)),
        }
    }

    /// The line that a row starts on or, in a typed input, its number.
    pub fn line(&self, row: u32) -> u64 {
        self.first_line + u64::from(self.lines.get(row as usize).copied().unwrap_or(row))
    }
}
