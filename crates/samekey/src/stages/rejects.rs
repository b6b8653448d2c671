//! The file of rows that were set aside: their values as they were read, and where each was and why.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray};
use arrow::datatypes::{DataType, FieldRef};
use itertools::Itertools;
use samekey_core::report::Code;
use samekey_core::rows::{Held, Place, Places, RowSet, Rows, Spool, Spooled, batch, count, field};
use samekey_core::values::to_text;
use samekey_core::{Error, Result, names};
use samekey_io::read::{Chunk, read};
use samekey_io::write::{Mark, Output, Sheet, Table};
use samekey_io::{Format, Location};

use super::Run;
use crate::Load;
use crate::batch::corrected::{ADDED, FIELDS, FILE, LINE, REASON, TEXT};
use crate::batch::{Manner, refuse_malformed};
use crate::explain::Breach;
use crate::stores::resolved;

/// Why a row was set aside.
#[derive(Clone)]
pub(crate) struct Rejection {
    /// The row's line in its input.
    pub line: u64,
    pub columns: Vec<String>,
    pub code: Code,
    pub reason: String,
}

pub(crate) struct Rejects<'a> {
    path: &'a Path,
    /// For a rehearsal that wants to know them, the rows that it would set aside.
    pub heard: Option<OnceLock<Vec<Rejection>>>,
    spool: &'a dyn Spool,
    /// A drop folder's files are never read twice, so their rejects add up.
    appends: bool,
    /// What the file held before this load's first attempt.
    earlier: OnceLock<Spooled>,
}

impl<'a> Rejects<'a> {
    pub fn new(options: &'a Load, spool: &'a dyn Spool) -> Option<Self> {
        Some(Self {
            path: options.rejects.as_deref()?,
            heard: None,
            spool,
            appends: options.each_file,
            earlier: OnceLock::new(),
        })
    }

    /// For a dry run, which then tells it of the rows that break a rule.
    pub fn listening(spool: &'a dyn Spool) -> Self {
        Self { path: Path::new(""), heard: Some(OnceLock::new()), spool, appends: false, earlier: OnceLock::new() }
    }

    pub(super) fn hear(&self, run: &Run<'_>, breaches: &[Breach]) {
        let rejections = breaches.iter().filter(|breach| breach.is_set_aside(run)).flat_map(|breach| {
            breach.places.iter().map(|place| Rejection {
                line: run.batch.origin(place).2,
                columns: breach.columns.clone(),
                code: breach.code,
                reason: breach.reason.clone(),
            })
        });
        self.heard.as_ref().map(|heard| heard.set(rejections.collect()));
    }

    /// The file must not replace an input, nor turn up as one next time.
    pub fn check_path(options: &Load, locations: &[Location]) -> Result<()> {
        let Some(rejects) = options.rejects.as_deref().map(resolved) else { return Ok(()) };
        let inputs = locations.iter().map(Location::path).filter(|_| rejects.exists());
        let mut taken = options.data.iter().map(|path| path.as_path()).chain([options.into.as_path()]).chain(inputs);
        if taken.any(|path| rejects.starts_with(resolved(path))) || options.rejects.as_deref() == Some(Path::new("-")) {
            return Err(Error::usage("--rejects", "needs a file of its own, outside the data and the table"));
        }
        Ok(())
    }

    pub(super) fn write(&self, run: &Run<'_>, breaches: &[Breach]) -> Result<()> {
        let breaches = breaches.iter().filter(|breach| breach.is_set_aside(run)).collect_vec();
        if breaches.is_empty() && self.appends && self.path.exists() {
            return Ok(());
        }
        let mut places = Places::default();
        breaches.iter().for_each(|breach| places |= &breach.places);
        let mut held = self.earlier()?.clone();
        for part in 0..run.batch.parts() {
            let rows = places.of_part(part);
            let shares = run.batch.pieces(part).iter().map(|piece| (piece, piece.share(&rows)));
            for (piece, rows) in shares.filter(|(_, rows)| !rows.is_empty()) {
                let (chunk, input) = (piece.chunk, &run.batch.inputs[piece.input]);
                let malformed = |row: u32| {
                    chunk
                        .malformed
                        .binary_search_by_key(&row, |malformed| malformed.row)
                        .ok()
                        .map(|at| &chunk.malformed[at])
                };
                let reason = |row: u32| {
                    let place = Place { part: part as u32, row: row + piece.start };
                    let said = |breach: &&Breach| {
                        format!("{}: {}", breach.code, malformed(row).map_or(&breach.reason, |row| &row.cause))
                    };
                    Some(breaches.iter().filter(|breach| breach.places.contains(place)).map(said).join("; "))
                };
                let mut added = vec![
                    (FILE, StringArray::new_repeated(&input.name, rows.len() as usize)),
                    (LINE, rows.iter().map(|row| Some(chunk.line(row).to_string())).collect()),
                    (REASON, rows.iter().map(reason).collect()),
                    (FIELDS, field_lists(chunk, &rows)),
                ];
                let texts: StringArray = rows.iter().map(|row| malformed(row).map(|row| &row.text)).collect();
                added.extend((texts.null_count() < texts.len()).then_some((TEXT, texts)));
                // The fields of a malformed row may have slipped, so any of them may be a raw value.
                let withheld = (!run.rules().tokenize.is_empty())
                    .then(|| rows.iter().map(|row| Some(malformed(row).is_some())).collect());
                held.0.push(self.hold(chunk, (&rows, piece.as_settled(&rows)?), added, withheld)?);
            }
        }

        let theirs = run.job.inputs.iter().flat_map(|input| input.header.iter().flatten()).map(String::as_str);
        let met = held.0.iter().flat_map(|held| held.schema().fields()).map(|field| field.name().as_str());
        let mut names = theirs.chain(met).chain([FILE, LINE, REASON]).unique_by(|name| names::fold(name)).collect_vec();
        names.sort_by_key(|name| ADDED.iter().position(|added| added == name));
        if all_have(&held, names.iter().filter(|name| !ADDED.contains(name)).count())? {
            names.retain(|name| *name != FIELDS);
        }
        let fields: Vec<FieldRef> = names.into_iter().map(|name| field(name, DataType::Utf8)).collect();
        let format = Format::of(self.path).unwrap_or(Format::Csv);
        let marks = if format == Format::Xlsx {
            marks(run, &breaches, &places, count(self.earlier()?)? as u32)
        } else {
            Vec::new()
        };
        let table = Table {
            rows: &held,
            fields: &fields,
            decimals: &[],
            sheet: Sheet { name: "rejects", marks: &marks, ..Sheet::default() },
        };
        let mut output = Output::draft(table, format, self.path)?;
        output.sync()?;
        output.publish()
    }

    fn earlier(&self) -> Result<&Spooled> {
        if self.earlier.get().is_none() && self.appends && self.path.is_file() {
            let options = Manner::default().options(&[], self.spool);
            let input = [read(&Location::File(self.path.into(), Vec::new()), options)?];
            refuse_malformed(&input, "correct it, or give --rejects another file")?;
            let held = input[0].chunks.iter().map(|chunk| {
                let rows = chunk.live()?;
                let lists = chunk.fields.find(FIELDS).is_none().then(|| (FIELDS, field_lists(chunk, &rows)));
                self.hold(
                    chunk,
                    (&rows, chunk.read(&(0..chunk.fields.len()).collect_vec(), &rows)?),
                    lists.into_iter().collect(),
                    None,
                )
            });
            drop(self.earlier.set(Spooled(held.try_collect()?)));
        }
        Ok(self.earlier.get_or_init(Spooled::default))
    }

    /// Some rows of a chunk as text, with the `added` columns in place of any that have their names.
    fn hold(
        &self,
        chunk: &Chunk,
        (rows, columns): (&RowSet, Vec<ArrayRef>),
        added: Vec<(&str, StringArray)>,
        withheld: Option<BooleanArray>,
    ) -> Result<Arc<dyn Held>> {
        let own =
            chunk.fields.iter().positions(|field| !added.iter().any(|(name, _)| name == field.name())).collect_vec();
        let text = |column: &ArrayRef| {
            let texts = to_text(column, None)?;
            withheld
                .as_ref()
                .map_or(Ok(texts.clone()), |rows| Ok(arrow::compute::nullif(&texts, rows)?.as_string().clone()))
        };
        let texts = own.iter().map(|&at| text(&columns[at])).collect::<Result<Vec<_>>>()?;
        let named = own.iter().map(|&at| chunk.fields[at].name().as_str()).zip(texts).chain(added);
        let (fields, columns): (Vec<_>, Vec<_>) =
            named.map(|(name, texts)| (field(name, DataType::Utf8), Arc::new(texts) as ArrayRef)).unzip();
        self.spool.hold(batch(&fields, columns, rows.len() as usize)?)
    }
}

/// The faulty cells of the rows at `places`, which stand below `earlier` others.
fn marks(run: &Run<'_>, breaches: &[&Breach], places: &Places, earlier: u32) -> Vec<Mark> {
    let mut marks = Vec::new();
    for (row, place) in (earlier..).zip(places.iter()) {
        for breach in breaches.iter().filter(|breach| breach.places.contains(place)) {
            let own = breach.columns.iter().filter_map(|name| run.batch.position(name)).collect_vec();
            let columns = if own.is_empty() { &run.key } else { &own };
            let theirs = columns.iter().flat_map(|at| run.batch.formula_inputs(*at).iter().chain([at]));
            let theirs = theirs.filter_map(|&at| run.batch.locate(place).0.their_name(at));
            marks.extend(theirs.map(|name| Mark { row, column: name.to_owned(), note: breach.reason.clone() }));
        }
    }
    marks
}

/// The fields that each row has, as a JSON list.
fn field_lists(chunk: &Chunk, rows: &RowSet) -> StringArray {
    let list = |row: u32| {
        let has = |at: usize| chunk.present.get(at).and_then(Option::as_ref).is_none_or(|has| has.value(row as usize));
        let own =
            chunk.fields.iter().enumerate().filter(|(at, field)| has(*at) && !ADDED.contains(&field.name().as_str()));
        Some(serde_json::json!(own.map(|(_, field)| field.name()).collect_vec()).to_string())
    };
    rows.iter().map(list).collect()
}

/// Whether every row has so many fields.
fn all_have(held: &Spooled, fields: usize) -> Result<bool> {
    for part in 0..held.parts() {
        let lists = held.read(part, &[field(FIELDS, DataType::Utf8)], &held.live(part)?)?;
        let is_short = |list: &str| serde_json::from_str::<Vec<String>>(list).is_ok_and(|names| names.len() < fields);
        if lists[0].as_string::<i32>().iter().flatten().dedup().any(is_short) {
            return Ok(false);
        }
    }
    Ok(true)
}
