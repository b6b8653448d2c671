//! Results go to standard output, and messages to standard error.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use samekey::{
    Checked, Counts, Dedupe, Discover, Discovery, Exported, Finding, Ran, Rekey, Report, Resolve, Resolved, Script,
    Status, Told, Total, Undo, Undone, Vacuumed,
};
use samekey_core::report::{counted, printable, thousands};
use serde::Serialize;
use serde_json::json;

const REFUSED: u8 = 1;
const TROUBLE: u8 = 2;

#[derive(Clone, Copy)]
pub struct Printer {
    pub json: bool,
}

/// The exit code says what became of the table, so a closed stream does not change it.
fn tell(message: &str) {
    drop(writeln!(std::io::stderr(), "{message}"));
}

fn with_suggestion(finding: &Finding, lead: &str) -> String {
    format!("{}\n  {lead}: {}", finding.message.replace('\n', "\n  "), finding.suggestion)
}

fn explain(findings: &[Finding], notes: &[String], status: Status, rejects: Option<&str>) {
    for finding in findings {
        let (lead, next) = match rejects {
            _ if status == Status::Refused => ("refused", "try".to_owned()),
            Some(rejects) if finding.suggestion.starts_with("samekey ") => {
                ("set aside", format!("correct {rejects}, then"))
            }
            _ => ("allowed", "next".to_owned()),
        };
        tell(&format!("{lead} ({}): {}", finding.code, with_suggestion(finding, &next)));
    }
    notes.iter().for_each(|note| tell(&format!("note: {note}")));
}

fn rehearsal(dry_run: bool) -> &'static str {
    if dry_run { " (dry run: nothing was written)" } else { "" }
}

impl Printer {
    pub fn text(self, text: &str) -> ExitCode {
        drop(writeln!(std::io::stdout(), "{text}"));
        ExitCode::SUCCESS
    }

    fn done(self, report: &impl Serialize) -> ExitCode {
        #[derive(Serialize)]
        struct Done<'a, T> {
            status: Status,
            #[serde(flatten)]
            report: &'a T,
        }
        self.end(&Done { status: Status::Ok, report }, Status::Ok, || ())
    }

    pub fn error(self, message: &str) -> ExitCode {
        tell(&format!("error: {message}"));
        if self.json {
            self.text(&json!({"status": Status::Error, "message": message, "findings": []}).to_string());
        }
        ExitCode::from(TROUBLE)
    }

    /// Prints `report` as JSON, or else calls `in_words`.
    fn end(self, report: &impl Serialize, status: Status, in_words: impl FnOnce()) -> ExitCode {
        if self.json {
            self.text(&serde_json::to_string(report).unwrap_or_default());
        } else {
            in_words();
        }
        ExitCode::from(match status {
            Status::Ok => 0,
            Status::Refused => REFUSED,
            Status::Error => TROUBLE,
        })
    }

    pub fn report(self, report: &Report, table: &Path, rejects: Option<&Path>, dry_run: bool) -> ExitCode {
        self.end(report, report.status, || {
            explain(
                &report.findings,
                &report.notes,
                report.status,
                rejects.map(|path| path.display().to_string()).as_deref(),
            );
            for (name, report) in report.tables.iter().filter(|(_, report)| report.status == Status::Ok) {
                self.text(&format!("{}: {report}{}", table.join(name).display(), rehearsal(dry_run)));
            }
            if report.status == Status::Ok && report.tables.is_empty() {
                self.text(&format!("{}: {report}{}", table.display(), rehearsal(dry_run)));
            }
            self.grade(report, dry_run);
        })
    }

    fn grade(self, report: &Report, dry_run: bool) {
        if let Some(grade) = report.data_sets.as_ref().filter(|grade| dry_run || !grade.key.is_empty()) {
            let (sets, requests, shared) = (
                counted(grade.count, "data set"),
                counted(grade.requests, "request"),
                counted(grade.overlapping_keys, "overlapping key"),
            );
            self.text(&format!("  {sets}: {shared}, {requests}, {:.0}% kept", 100.0 * grade.kept.get()));
        }
    }

    pub fn rekeyed(self, report: &Report, options: &Rekey) -> ExitCode {
        self.end(report, report.status, || {
            explain(&report.findings, &report.notes, report.status, None);
            let Counts { updated, unchanged, copies, removed, .. } = report.counts;
            let others = [(unchanged + copies, "known already"), (removed, "removed")]
                .into_iter()
                .filter(|(count, _)| *count > 0);
            let others: String = others.map(|(count, what)| format!("{} {what}, ", thousands(count))).collect();
            let (table, rows, rehearsal) =
                (options.table.display(), counted(report.rows, "row"), rehearsal(options.dry_run));
            if report.status == Status::Ok {
                self.text(&format!("{table}: {} applied, {others}{rows}{rehearsal}", counted(updated, "notice")));
            }
        })
    }

    pub fn resolved(self, done: &Resolved, options: &Resolve) -> ExitCode {
        self.end(done, done.status, || self.entities(&options.into.display().to_string(), done, options.dry_run))
    }

    fn entities(self, name: &str, done: &Resolved, dry_run: bool) {
        done.message.iter().for_each(|message| tell(&format!("error: {name}: {message}")));
        explain(&done.findings, &done.notes, done.status, None);
        for shared in &done.ignored {
            let (column, records) = (printable(&shared.column), counted(shared.records, "record"));
            tell(&format!("ignored: {column}={}, which {records} share, such as {}", shared.value, shared.example));
        }
        if done.status == Status::Ok || done.records > 0 {
            self.text(&format!("{name}: {done}{}", rehearsal(dry_run)));
        }
    }

    pub fn script(self, script: &Script) -> ExitCode {
        if self.json {
            return self.done(script);
        }
        let parts = [
            ("Staging. Empty this table, and put each batch in it.", &script.staging),
            ("Merge. Run one at a time, and roll back at the first error.", &script.merge),
            ("Test. It lists the keys that more than one row has, so it should list none.", &script.test),
            (
                "Repair. It leaves one row of each key. Stop at the first error, and keep other writers out.",
                &script.repair,
            ),
        ];
        self.text(&parts.map(|(title, statements)| format!("-- {title}\n{};", statements.join(";\n"))).join("\n\n"))
    }

    pub fn told(self, told: &Told) -> ExitCode {
        if self.json {
            return self.done(told);
        }
        explain(&[], &told.notes, Status::Ok, None);
        self.text(&crate::story::in_words(told))
    }

    pub fn undone(self, done: &Undone, options: &Undo) -> ExitCode {
        if self.json {
            return self.done(done);
        }
        let (table, deed, rows) =
            (options.table.display(), crate::story::deed(&done.undone), counted(done.rows, "row"));
        self.text(&format!(
            "{table}: took back version {} ({deed}), {rows}{}",
            done.undone.version,
            rehearsal(options.dry_run)
        ))
    }

    pub fn checked(self, checked: &Checked) -> ExitCode {
        self.end(checked, checked.status, || {
            for finding in &checked.findings {
                tell(&format!(
                    "{}: {}",
                    finding.code,
                    with_suggestion(finding, if finding.suggestion.starts_with("samekey ") { "try" } else { "next" })
                ));
            }
            explain(&[], &checked.notes, checked.status, None);
            let verdict = if checked.status == Status::Ok { "proved" } else { "not proved" };
            let held = checked.claims.iter().filter(|claim| claim.holds).count() as u64;
            self.text(&match checked.tables {
                Some(tables) if checked.claims.is_empty() => {
                    format!("nothing to prove: no key is declared in {}", counted(tables, "table"))
                }
                Some(tables) => format!(
                    "{verdict}: {} of {} true, in {}",
                    thousands(held),
                    counted(checked.claims.len() as u64, "key"),
                    counted(tables, "table")
                ),
                None => format!("{verdict}: {}, {}", counted(checked.rows, "row"), counted(checked.keys, "key")),
            });
            self.sums(&checked.sums);
        })
    }

    fn sums(self, sums: &[Total]) {
        for sum in sums {
            let (total, repeated) =
                (sum.total.parse().unwrap_or(f64::NAN), sum.from_repeats.parse().unwrap_or(f64::NAN));
            let excess = Some(100.0 * repeated / (total - repeated)).filter(|excess| excess.is_finite());
            let excess = excess.map(|excess| format!(" ({excess:+.2}%)")).unwrap_or_default();
            if repeated != 0.0 {
                self.text(&format!(
                    "  {} adds up to {}, of which {} is from repeats{excess}",
                    printable(&sum.column),
                    sum.total,
                    sum.from_repeats
                ));
            }
        }
    }

    pub fn deduped(self, report: &Report, options: &Dedupe) -> ExitCode {
        self.end(report, report.status, || {
            explain(&report.findings, &report.notes, report.status, None);
            if let (Status::Ok, Some(path)) = (report.status, options.out.as_ref().or(options.data.first())) {
                let Counts { removed, copies, superseded, rejected, .. } = report.counts;
                let aside = if rejected > 0 { format!(", {} set aside", thousands(rejected)) } else { String::new() };
                let (removed, copies, superseded) = (thousands(removed), thousands(copies), thousands(superseded));
                let (path, rows, rehearsal) = (path.display(), counted(report.rows, "row"), rehearsal(options.dry_run));
                self.text(&format!(
                    "{path}: {removed} removed ({copies} exact, {superseded} superseded{aside}), {rows}{rehearsal}"
                ));
            }
            self.sums(&report.sums);
        })
    }

    pub fn ran(self, ran: &Ran, dry_run: bool) -> ExitCode {
        self.end(ran, ran.status, || {
            for (name, report) in &ran.tables {
                self.text(&match report.status {
                    Status::Ok => format!("{name}: {report}{}", rehearsal(dry_run)),
                    Status::Refused => format!("{name}: refused"),
                    Status::Error => format!("{name}: failed"),
                });
                self.grade(report, dry_run);
                report.message.iter().for_each(|message| tell(&format!("error: {message}")));
                explain(&report.findings, &report.notes, report.status, Some("its rejects"));
            }
            ran.resolved.iter().for_each(|(name, done)| self.entities(name, done, dry_run));
            for (name, parent) in &ran.skipped {
                self.text(&format!("{name}: not tried, since {parent} failed"));
            }
        })
    }

    pub fn discovered(self, found: &Discovery, options: &Discover) -> ExitCode {
        if self.json {
            return self.done(found);
        }
        self.text(&crate::keys::in_words(found, options.all));
        explain(&[], &found.notes, Status::Ok, None);
        for path in [&options.contract, &options.html, &options.dbt].into_iter().flatten().filter(|_| !options.dry_run)
        {
            tell(&format!("wrote {}", path.display()));
        }
        ExitCode::SUCCESS
    }

    pub fn exported(self, done: &Exported, out: Option<&Path>, dry_run: bool) -> ExitCode {
        done.notes.iter().filter(|_| !self.json).for_each(|note| tell(&format!("note: {note}")));
        match out {
            _ if self.json => self.done(done),
            None if !dry_run => ExitCode::SUCCESS,
            _ => self.text(&format!(
                "{}: {}{}",
                out.unwrap_or(Path::new("-")).display(),
                counted(done.rows, "row"),
                rehearsal(dry_run)
            )),
        }
    }

    pub fn vacuumed(self, done: &Vacuumed, table: &Path, dry_run: bool) -> ExitCode {
        if self.json {
            return self.done(done);
        }
        self.text(&format!(
            "{}: {} compacted into {}, {} erased ({}), {}{}",
            table.display(),
            counted(done.compacted_files, "file"),
            done.written_files,
            counted(done.erased_files, "file"),
            indicatif::HumanBytes(done.erased_bytes),
            counted(done.rows, "row"),
            rehearsal(dry_run)
        ))
    }
}
