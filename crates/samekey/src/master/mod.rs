//! Workbooks of master data, in the convention of Opinum's Master Data Upload: a sheet and a table for each type of
//! entity. This finds which entity each row is about; the planner then loads the rows as it does any others.

mod book;
mod export;
mod faults;
mod identify;
mod markers;
mod stored;
mod table;
mod template;
mod versions;

use book::{Book, Sheet};
pub(crate) use export::export;
use faults::{Faults, write_rejects};
use foldhash::HashMap;
use identify::{Directory, Identifier};
use itertools::Itertools;
use markers::table_name;
use samekey_core::report::{Code, Finding, Report, Status, counted, thousands};
use samekey_core::rows::Spool;
use samekey_core::{Error, Result, names};
use samekey_io::workbook::Workbook;
use samekey_io::{Format, Location};
use stored::Stored;
use table::TableLoad;
use template::{Mode, Template};

use crate::Load;
use crate::batch::Manner;
use crate::explain::{command, unused_path};
use crate::stages::is_much;
use crate::stores::{Access, is_table, open};
use crate::verbs::{Verb, open_to_load, until_committed};

/// Loads the data as master data, unless it is none.
pub(crate) fn load(options: &Load, locations: &[Location], spool: &dyn Spool) -> Result<Option<Report>> {
    let Some(book) = read(options, locations)? else { return Ok(None) };
    check_options(options, &book)?;
    let mut upload = Uploader { options, book: &book, spool, directories: HashMap::default() };
    let mut faults = vec![Faults::default(); book.sheets.len()];
    let rehearsed = upload.each_sheet(&mut faults, true)?;
    let mut report = upload.judged(rehearsed, &faults);
    if report.status == Status::Ok && !options.dry_run && book.mode != Mode::Whatif {
        if let Some(path) = &options.rejects {
            write_rejects(&book.sheets.iter().zip(&faults).collect_vec(), path, spool)?;
        }
        let loaded = upload.each_sheet(&mut faults, false)?;
        report = upload.judged(loaded, &faults);
        if report.status == Status::Refused {
            report.notes.push(
                "another writer changed the tables after they were checked, and any before this one are loaded"
                    .to_owned(),
            );
        }
    }
    report.notes.extend(match book.mode {
        Mode::All => None,
        Mode::Whatif => Some("nothing was written, since the template's ProcessingMode is Whatif".to_owned()),
        mode => Some(format!("the rows that the template's ProcessingMode, {mode:?}, leaves out are counted as stale")),
    });
    Ok(Some(report))
}

fn read(options: &Load, locations: &[Location]) -> Result<Option<Book>> {
    let may_be = !is_table(&options.into) && (options.key.is_empty() || options.template.is_some());
    let book = match locations {
        [only] if may_be && only.path().is_file() => Workbook::at(only.path())?.map(|book| (book, only.sheet())),
        _ => None,
    };
    let Some((mut book, sheet)) = book else {
        let problem = "needs one workbook as the data, and in --into a folder for its tables";
        return options.template.as_ref().map_or(Ok(None), |_| Err(Error::usage("--template", problem)));
    };
    let template = match &options.template {
        Some(path) => Some(Template::read(
            &mut Workbook::at(path)?.ok_or_else(|| Error::usage("--template", "needs a workbook"))?,
        )?),
        None => Template::included_in(&mut book)?,
    };
    Book::read(&mut book, sheet, template)
}

fn check_options(options: &Load, book: &Book) -> Result<()> {
    let Load {
        data,
        into,
        template,
        rejects,
        types,
        null,
        encoding,
        notation,
        allow,
        dry_run,
        memory,
        deletion_vectors,
        durable,
        ..
    } = options.clone();
    let usable = Load {
        data,
        into,
        template,
        rejects,
        types,
        null,
        encoding,
        notation,
        allow,
        dry_run,
        memory,
        deletion_vectors,
        durable,
        ..Load::default()
    };
    let (given, usable) = (command(Verb::Load, options), command(Verb::Load, &usable));
    if let Some(flag) = given.split(' ').find(|word| word.starts_with("--") && !usable.split(' ').contains(word)) {
        return Err(Error::usage("master data", format!("has its rules in its markers, so it takes no {flag}")));
    }
    if let Some(rejects) = &options.rejects {
        let is_template = options
            .template
            .as_ref()
            .is_some_and(|path| crate::stores::resolved(path) == crate::stores::resolved(rejects));
        if Format::of(rejects) != Some(Format::Xlsx) || is_template {
            return Err(Error::usage(
                "--rejects",
                "needs an .xlsx file of its own, since master data has a sheet for each type",
            ));
        }
    }
    let known = book
        .sheets
        .iter()
        .flat_map(|sheet| &sheet.mapping.properties)
        .map(|property| property.name.as_str())
        .collect_vec();
    let unknown = options.types.iter().find(|given| !known.iter().any(|name| names::same(name, &given.column)));
    unknown.map_or(Ok(()), |given| Err(Error::unknown_column("--type", &given.column, "the workbook", &known)))
}

struct Uploader<'a> {
    options: &'a Load,
    book: &'a Book,
    spool: &'a dyn Spool,
    /// By the name of its table, each type that a sheet has named as a parent or has loaded.
    directories: HashMap<String, Directory>,
}

impl Uploader<'_> {
    /// Rehearses every sheet, or loads them until one is refused.
    fn each_sheet(&mut self, faults: &mut [Faults], is_rehearsal: bool) -> Result<Vec<Report>> {
        self.directories.clear();
        let mut reports = Vec::<Report>::new();
        for (sheet, faults) in self.book.sheets.iter().zip(faults) {
            sheet.mapping.parents.iter().try_for_each(|parent| self.know(&parent.entity))?;
            let into = self.options.into.join(table_name(&sheet.mapping.entity));
            let options = Load { into, dry_run: is_rehearsal, ..Load::default() };
            let report = until_committed(&options.into, |races_lost| self.sheet(sheet, &options, races_lost, faults))?;
            let is_stopped = !is_rehearsal && report.status != Status::Ok;
            reports.push(report);
            if is_stopped {
                break;
            }
        }
        Ok(reports)
    }

    /// Makes sure that there is a directory of a type that has no sheet.
    fn know(&mut self, entity: &str) -> Result<()> {
        let name = table_name(entity);
        if !self.directories.contains_key(&name) {
            let store = open(&self.options.into.join(&name), Access::Rehearse)?;
            let stored = Stored::new(&*store)?;
            let mapped = self
                .book
                .absent
                .iter()
                .find(|mapping| names::same(&mapping.entity, entity))
                .map(|mapping| &mapping.key[0]);
            let directory = mapped.or(stored.key()).map(|property| Directory::of(&stored, property)).transpose()?;
            self.directories.insert(name, directory.unwrap_or_default());
        }
        Ok(())
    }

    fn sheet(&mut self, sheet: &Sheet, table: &Load, races_lost: usize, faults: &mut Faults) -> Result<Option<Report>> {
        let (store, is_rehearsal, known) = (open_to_load(table, races_lost)?, table.dry_run, faults.rows());
        let stored = &Stored::new(&*store)?;
        let identifier =
            &Identifier { sheet, stored, mode: self.book.mode, manner: Manner::of(self.options), spool: self.spool };
        let mut own = Faults::default();
        let found = &identifier.run(&self.directories, &mut own)?;
        faults.extend(own);
        let load = TableLoad { identifier, found, options: self.options };
        // A row that the planner sets aside renames nothing, which may leave another row's new key taken.
        let report = loop {
            identifier.keep_keys_apart(found, faults)?;
            let before = faults.rows();
            if !is_rehearsal && before > known {
                let mut refused = Report::default();
                refused.status = Status::Refused;
                return Ok(Some(refused));
            }
            let Some(report) = load.attempt(faults, is_rehearsal)? else { return Ok(None) };
            if faults.rows() == before {
                break report;
            }
        };
        let is_parent = self
            .book
            .sheets
            .iter()
            .flat_map(|sheet| &sheet.mapping.parents)
            .any(|parent| names::same(&parent.entity, &sheet.mapping.entity));
        if is_parent {
            let after = if is_rehearsal { store.clone() } else { open(&table.into, Access::Rehearse)? };
            let mut directory = Directory::of(&Stored::new(&*after)?, &sheet.mapping.key[0])?;
            match is_rehearsal {
                true => directory.foresee(stored, found, faults, store.issued().durable_keys),
                false => directory.heed_faults(stored, found, faults),
            }
            self.directories.insert(table_name(&sheet.mapping.entity), directory);
        }
        Ok(Some(report))
    }

    /// The report of the whole upload, from those of its sheets.
    fn judged(&self, reports: Vec<Report>, faults: &[Faults]) -> Report {
        let options = self.options;
        let next = |options: Load| command(Verb::Load, &options);
        let with_allowed =
            |code: Code| next(Load { allow: [options.allow.clone(), vec![code]].concat(), ..options.clone() });
        let (read, rejected) =
            (self.book.sheets.iter().map(|sheet| sheet.rows.len() as u64).sum(), faults.iter().map(Faults::rows).sum());
        let is_mass = is_much(rejected, read) && !options.allow.contains(&Code::MassReject);
        let is_refused = reports.iter().any(|report| report.status != Status::Ok)
            || is_mass
            || (rejected > 0 && options.rejects.is_none());
        let suggestion = match &options.rejects {
            Some(rejects) if !is_refused => {
                let has_template = options.template.is_none()
                    && !self.book.sheets[0].header.cells().any(|cell| markers::marks_key(cell.text));
                let template = options.template.clone().or_else(|| has_template.then(|| options.data[0].clone()));
                next(Load { data: vec![rejects.clone()], rejects: None, template, ..options.clone() })
            }
            rejects => {
                let (rejects, allow) =
                    (rejects.clone().or_else(|| Some(unused_path("rejects", ".xlsx"))), options.allow.iter().copied());
                next(Load {
                    rejects,
                    allow: allow.chain(is_mass.then_some(Code::MassReject)).collect(),
                    ..options.clone()
                })
            }
        };
        let mut whole = Report::default();
        whole.notes.clone_from(&self.book.notes);
        if is_mass && options.rejects.is_some() {
            let cause = format!(
                "{} of {} would be set aside, which points to a wrong marker or a wrong file",
                thousands(rejected),
                counted(read, "row")
            );
            whole.findings.push(Finding::new(Code::MassReject, rejected, cause, &[], suggestion.clone()));
        }
        for ((sheet, mut report), faults) in self.book.sheets.iter().zip(reports).zip(faults) {
            for finding in &mut report.findings {
                let may_be_allowed = Code::ALLOWABLE.contains(&finding.code);
                finding.suggestion = if may_be_allowed {
                    with_allowed(finding.code)
                } else {
                    "correct the sheet or its table, and load it again".to_owned()
                };
            }
            report.findings.extend(faults.findings(sheet, &suggestion));
            if is_refused {
                (report.status, report.counts) = (Status::Refused, Default::default());
                report.counts.read = sheet.rows.len() as u64;
                report.rows = open(&options.into.join(table_name(&sheet.mapping.entity)), Access::Rehearse)
                    .map_or(0, |table| table.row_count());
            }
            (whole.status, whole.rows) = (report.status, whole.rows + report.rows);
            whole.counts += report.counts;
            whole.findings.extend(report.findings.clone());
            whole.notes.append(&mut report.notes);
            whole.tables.insert(table_name(&sheet.mapping.entity), report);
        }
        whole
    }
}
