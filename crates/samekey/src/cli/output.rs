//! Results go to standard output, and messages to standard error.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use samekey::{Exported, Report, Status, Vacuumed};
use samekey_core::report::counted;
use serde_json::{Value, json};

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

fn rehearsal(dry_run: bool) -> &'static str {
    if dry_run { " (dry run: nothing was written)" } else { "" }
}

impl Printer {
    pub fn text(self, text: &str) -> ExitCode {
        drop(writeln!(std::io::stdout(), "{text}"));
        ExitCode::SUCCESS
    }

    fn done(self, mut report: Value) -> ExitCode {
        report["status"] = json!(Status::Ok);
        self.text(&report.to_string())
    }

    pub fn error(self, message: &str) -> ExitCode {
        tell(&format!("error: {message}"));
        if self.json {
            self.text(&json!({"status": Status::Error, "message": message, "findings": []}).to_string());
        }
        ExitCode::from(TROUBLE)
    }

    pub fn report(self, report: &Report, table: &Path, rejects: Option<&Path>, dry_run: bool) -> ExitCode {
        let is_refused = report.status == Status::Refused;
        if self.json {
            self.text(&serde_json::to_string(report).unwrap_or_default());
        } else {
            for finding in &report.findings {
                let (lead, next) = match rejects {
                    _ if is_refused => ("refused", "try".to_owned()),
                    Some(rejects) if finding.suggestion.starts_with("samekey ") => {
                        ("set aside", format!("correct {}, then", rejects.display()))
                    }
                    _ => ("allowed", "next".to_owned()),
                };
                tell(&format!(
                    "{lead} ({}): {}\n  {next}: {}",
                    finding.code,
                    finding.message.replace('\n', "\n  "),
                    finding.suggestion
                ));
            }
            report.notes.iter().for_each(|note| tell(&format!("note: {note}")));
            if !is_refused {
                self.text(&format!("{}: {report}{}", table.display(), rehearsal(dry_run)));
            }
        }
        if is_refused { ExitCode::from(REFUSED) } else { ExitCode::SUCCESS }
    }

    pub fn exported(self, done: &Exported, out: Option<&Path>, dry_run: bool) -> ExitCode {
        done.notes.iter().filter(|_| !self.json).for_each(|note| tell(&format!("note: {note}")));
        match out {
            _ if self.json => self.done(json!(done)),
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
            return self.done(json!(done));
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
