use std::path::Path;

use itertools::Itertools;
use samekey_core::report::{Report, Status};
use samekey_core::rows::{Places, Spool, Spooled, Subset, count, fields_named};
use samekey_core::store::{Changes, Commit, NoTable, Remembered};
use samekey_core::totals::totals;
use samekey_core::{Error, Result};
use samekey_io::Format;
use samekey_io::write::{Output, Sheet, Table};

use super::Verb;
use super::check::take_table_rules;
use crate::batch::{Manner, locations, read_all, refuse_malformed, table_input};
use crate::options::scratch;
use crate::stages::{Job, Rejects, winners};
use crate::stores::{Access, is_table, open};
use crate::{Dedupe, Load};

const ATTEMPTS: usize = 10;

/// Keeps the whole winning row of each key: in a clean file, or in the table itself if `expect` is right.
pub fn dedupe(options: &Dedupe) -> Result<Report> {
    let Dedupe { data, key, version_by, out, expect, rejects, types, null, encoding, notation, allow, dry_run, memory } =
        options.clone();
    let into = match (&out, data.as_slice()) {
        (Some(out), _) if out == Path::new("-") => {
            return Err(Error::usage("--out", "needs a file, since the report goes to standard output"));
        }
        (Some(out), _) => out.clone(),
        (None, [table]) if is_table(table) && types.is_empty() => table.clone(),
        (None, _) => {
            return Err(Error::usage(
                "--out",
                "is needed, since only a table is repaired in place, and in its own types",
            ));
        }
    };
    let mut options = Load {
        data,
        into,
        key,
        version_by,
        expect,
        rejects,
        types,
        null,
        encoding,
        notation,
        allow,
        dry_run,
        memory,
        ..Load::default()
    }
    .without_secrets();
    take_table_rules(&mut options, false)?;
    Rejects::check_path(&options, &[])?;
    let spool = &scratch(memory)?;
    if out.is_some() {
        return copy(&options, spool);
    }
    let repaired = (0..ATTEMPTS)
        .filter_map(|_| repair(&options, spool).transpose())
        .find(|repaired| !matches!(repaired, Err(Error::Contended { .. })));
    repaired.unwrap_or_else(|| Err(Error::Contended { table: options.into.display().to_string(), attempts: ATTEMPTS }))
}

fn copy(options: &Load, spool: &dyn Spool) -> Result<Report> {
    let unknown = || Error::usage("--out", "must end in .csv, .tsv, .jsonl, .json, .parquet, .arrow or .xlsx");
    let format = Format::of(&options.into).ok_or_else(unknown)?;
    crate::stores::check_spares_workbooks(&options.into, &options.data)?;
    let reading = Manner::of(options).options(&options.key, spool);
    let inputs = read_all(&locations(&options.data, false)?, reading)?;
    refuse_malformed(&inputs, "correct it")?;
    let rejects = Rejects::new(options, spool);
    let (job, nothing) =
        (Job { rejects: rejects.as_ref(), ..Job::alone(options, Verb::Dedupe, &inputs, spool) }, NoTable);
    let (run, kept, report) = winners::run(&job, &nothing)?;
    if report.status == Status::Ok && !options.dry_run {
        let batch = &run.batch;
        // From text to text, a kept row is spelled just as it was.
        let fields = (0..batch.fields.len()).map(|at| match format {
            Format::Csv | Format::Tsv => batch.as_spelled(at),
            _ => batch.fields[at].clone(),
        });
        let decimals = batch.fields.iter().map(|field| run.state.columns.get(field.name())?.decimals).collect_vec();
        let table = Table {
            rows: &Subset::at(batch, &kept),
            fields: &fields.collect_vec(),
            decimals: &decimals,
            sheet: Sheet { labels: &options.key, ..Sheet::default() },
        };
        let replaces = options.into.exists();
        let mut output = Output::draft(table, format, &options.into)?;
        // What it replaces may be the only other copy.
        if replaces {
            output.sync()?;
        }
        output.publish()?;
    }
    Ok(report)
}

/// `None` means that another writer got in first.
fn repair(options: &Load, spool: &dyn Spool) -> Result<Option<Report>> {
    let table = open(&options.into, if options.dry_run { Access::Rehearse } else { Access::WriteAlone })?;
    table.fields().ok_or_else(|| Error::NoTable { path: options.into.display().to_string() })?;
    let table = if options.key.is_empty() { None } else { table.repeats(&options.key)? }.unwrap_or(table);
    let (inputs, rejects) = ([table_input(&options.into, table.clone())], Rejects::new(options, spool));
    let unseen = table.row_count().saturating_sub(count(table.rows())?);
    let (job, nothing) =
        (Job { rejects: rejects.as_ref(), unseen, ..Job::alone(options, Verb::Repair, &inputs, spool) }, NoTable);
    let (run, kept, mut report) = winners::run(&job, &nothing)?;
    if report.counts.removed > 0 {
        report.sums = totals(&run.batch, &run.batch.fields, &kept)?;
        let summed = fields_named(&run.batch.fields, &report.sums.iter().map(|sum| &sum.column).collect_vec());
        report
            .sums
            .iter_mut()
            .zip(table.sums(&summed)?.into_iter().flatten())
            .for_each(|(sum, total)| sum.total = total);
    }
    if report.status != Status::Ok || report.counts.removed == 0 {
        return Ok(Some(report));
    }
    let (removed, none) = (Places::from(Subset::whole(table.rows())?.without(&kept).live), Spooled::default());
    let key = table.state().map(|state| state.rules.full_key()).unwrap_or_else(|| options.key.clone());
    let changes = Changes {
        fields: &table.fields().cloned().unwrap_or_default(),
        partition_by: &[],
        deletion_vectors: false,
        key: &run.batch.fields_at(&run.batch.positions("--key", &key)?),
        inserts: &none,
        patches: &[],
        patched: &none,
        removed: &removed.by_part(table.rows().parts()),
        restated: None,
        sightings: Remembered { rows: &none, fields: &[] },
        notices: Remembered { rows: &none, fields: &[] },
        forgets: false,
        logged: &job.logged(&report),
        state: None,
        receipts: &[],
        load_digest: None,
        spool,
    };
    table.check(&changes)?;
    if options.dry_run {
        return Ok(Some(report));
    }
    let Commit::Done(notes) = table.commit(&changes)? else { return Ok(None) };
    report.notes.extend(notes);
    let after = open(&options.into, Access::Rehearse)?.row_count();
    if after != report.rows {
        return Err(Error::CountUnconfirmed {
            table: options.into.display().to_string(),
            expected: report.rows,
            found: after,
        });
    }
    Ok(Some(report))
}
