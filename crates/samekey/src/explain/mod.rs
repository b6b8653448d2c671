//! Turns what the stages found into findings: the cause, some examples, and a command that works.

mod command;
mod conflicts;
mod keys;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::FieldRef;
pub(crate) use command::command;
pub(crate) use conflicts::conflicts;
use itertools::Itertools;
use samekey_core::report::{Code, Finding};
use samekey_core::rows::{Place, Places, RowSet, Rows, count};
use samekey_core::rules::Assignment;
use samekey_core::values::{SECRET, personal, to_text};
use samekey_core::{Result, names};

use crate::Load;
use crate::stages::{Run, is_much};
use crate::verbs::Verb;

/// How many examples a finding shows.
pub(crate) const EXAMPLES: usize = 3;

/// A broken rule.
#[derive(Clone)]
pub(crate) struct Breach {
    pub code: Code,
    /// The finding's count.
    pub rows: u64,
    /// The rows of the batch that break it.
    pub places: Places,
    /// The columns at fault, unless those are the key.
    pub columns: Vec<String>,
    pub cause: String,
    pub examples: Vec<String>,
    /// What the rejects file says of each row.
    pub reason: String,
    /// Whether setting rows aside cannot mend it.
    pub is_final: bool,
    pub fix: Fix,
}

/// The kind of command to suggest.
#[derive(Clone)]
pub(crate) enum Fix {
    /// Other rules, if the table has none yet and the batch has better.
    Key,
    Rejects,
    Allow,
    Type(String, String),
    Rename(Vec<Assignment>),
    Expect(u64),
    NoSnapshot,
    /// Remove the repeats.
    Dedupe,
    /// Nothing is broken, but a person should look.
    Review,
    /// The table itself is at fault.
    Repair,
    /// A history's own columns are at fault, which no verb can mend.
    Restore,
    /// The input must be corrected.
    Correct,
    /// A fact names no member.
    Member,
    /// The facts must be loaded into themselves.
    Refresh,
}

impl Breach {
    pub fn of_load(code: Code, rows: u64, cause: String, fix: Fix) -> Self {
        Self { rows, is_final: true, ..Self::of_rows(code, Places::default(), cause, String::new(), fix) }
    }

    pub fn of_rows(code: Code, places: Places, cause: String, reason: String, fix: Fix) -> Self {
        Self {
            code,
            rows: places.len(),
            places,
            columns: Vec::new(),
            cause,
            examples: Vec::new(),
            reason,
            is_final: false,
            fix,
        }
    }

    fn is_allowed(&self, run: &Run<'_>) -> bool {
        matches!(self.code, Code::Orphan | Code::Overlap) && run.allows(self.code) || matches!(self.fix, Fix::Review)
    }

    pub fn is_set_aside(&self, run: &Run<'_>) -> bool {
        run.job.rejects.is_some() && !self.is_final && !self.is_allowed(run)
    }

    pub fn refuses(&self, run: &Run<'_>) -> bool {
        !self.is_allowed(run) && !self.is_set_aside(run)
    }

    /// Adds it to `breaches`, as more rows of an earlier one if that has the same reason.
    pub fn join(self, breaches: &mut Vec<Self>) {
        match breaches.iter_mut().find(|earlier| {
            (earlier.code, &earlier.reason, earlier.is_final) == (self.code, &self.reason, self.is_final)
        }) {
            Some(earlier) => {
                earlier.places |= &self.places;
                earlier.rows = earlier.places.len();
                earlier.cause =
                    format!("in {}, {}", samekey_core::report::counted(earlier.rows, "row"), earlier.reason);
            }
            None => breaches.push(self),
        }
    }
}

/// A value as a message may show it.
pub(crate) fn shown(field: &FieldRef, values: &ArrayRef, row: usize) -> Result<String> {
    let text = to_text(&values.slice(row, 1), None)?;
    if text.is_null(0) {
        return Ok("null".to_owned());
    }
    let shown = personal::shown(field.name(), text.value(0));
    Ok(if shown.is_empty() || shown.contains(char::is_whitespace) { format!("\"{shown}\"") } else { shown })
}

/// A row's values of some columns: `id=7`, or `day=2024-01-01, number=7`.
pub(crate) fn spelled(rows: &dyn Rows, fields: &[FieldRef], place: Place) -> Result<String> {
    let values = rows.read(place.part as usize, fields, &RowSet::from([place.row]))?;
    let pair = |(field, values): (&FieldRef, &ArrayRef)| Ok(format!("{}={}", field.name(), shown(field, values, 0)?));
    Ok(fields.iter().zip(&values).map(pair).collect::<Result<Vec<_>>>()?.join(", "))
}

pub(crate) fn findings(run: &Run<'_>, breaches: &[Breach], is_refused: bool) -> Result<Vec<Finding>> {
    let wants_key = is_refused
        && run.job.unseen == 0
        && run.store.state().is_none()
        && breaches.iter().any(|breach| matches!(breach.fix, Fix::Key));
    let better = if wants_key { keys::better(run, breaches)? } else { None };
    let mut aside = Places::default();
    breaches.iter().for_each(|breach| aside |= &breach.places);
    let is_mass_reject = is_much(aside.len(), count(&run.batch)?);

    let finding = |breach: &Breach| {
        let mut options = run.job.options.clone();
        let mut lines = breach.examples.clone();
        let verb = run.job.verb;
        match (&breach.fix, &better) {
            (Fix::Restore, _) => {
                let advice = "correct those rows with the tool that wrote them, or give other rules";
                return Finding::new(breach.code, breach.rows, breach.cause.clone(), &lines, advice.to_owned());
            }
            (Fix::Refresh, _) => {
                let allow = Vec::from_iter((breach.code == Code::Orphan).then_some(Code::Orphan));
                let refresh = Load { data: vec![options.into.clone()], into: options.into, allow, ..Load::default() };
                return Finding::new(
                    breach.code,
                    breach.rows,
                    breach.cause.clone(),
                    &lines,
                    command(Verb::Load, &refresh),
                );
            }
            (Fix::Review, _) => {
                return Finding::new(
                    breach.code,
                    breach.rows,
                    breach.cause.clone(),
                    &lines,
                    "correct any that are one record at their source".to_owned(),
                );
            }
            _ if !is_refused => {
                return Finding::new(
                    breach.code,
                    breach.rows,
                    breach.cause.clone(),
                    &lines,
                    after_loading(run, breach),
                );
            }
            (Fix::Key, Some(better)) => {
                lines.push(better.why.clone());
                (options.key, options.version_by) = (better.key.clone(), better.version_by.clone());
            }
            (Fix::Key, None) if breach.code == Code::NoKey => {
                lines.push("no column, nor any few of them, identifies these rows; choose the key yourself".to_owned());
                options.key = vec!["COLUMNS".to_owned()];
            }
            (Fix::Key, None) if breach.is_final && breach.code == Code::PersonalKey => {
                lines.push(format!("with --tokenize, the table holds only a keyed hash; its secret goes in {SECRET}"));
                options.allow.push(breach.code);
            }
            (Fix::Correct, _) => lines.push("correct the notices, then run it again".to_owned()),
            (Fix::Member, _) => {
                lines.push(
                    "load the member first; or with --allow orphan it gets a placeholder, which its record later fills"
                        .to_owned(),
                );
                options.allow.push(breach.code);
            }
            (Fix::Key | Fix::Rejects, _)
                if verb == Verb::Rekey
                    || (breach.is_final && breach.places.is_empty() && breach.code == Code::Orphan) =>
            {
                options.allow.extend(Some(breach.code).filter(|code| Code::ALLOWABLE.contains(code)));
            }
            (Fix::Key | Fix::Rejects, _)
                if matches!(verb, Verb::Dedupe | Verb::Repair) && effect_of_allowing(breach.code).is_some() =>
            {
                lines.extend(
                    effect_of_allowing(breach.code).map(|effect| format!("with --allow {}, {effect}", breach.code)),
                );
                options.allow.push(breach.code);
            }
            (Fix::Dedupe, _) => {}
            (Fix::Key | Fix::Rejects | Fix::NoSnapshot, _) => {
                if !matches!(breach.fix, Fix::Rejects) && breach.is_final {
                    (options.snapshot, options.scope, options.expect) = (false, Vec::new(), None);
                }
                lines.extend(
                    effect_of_allowing(breach.code).map(|effect| format!("with --allow {}, {effect}", breach.code)),
                );
                options.rejects.get_or_insert_with(|| unused_path("rejects", ".csv"));
                options.allow.extend(is_mass_reject.then_some(Code::MassReject));
            }
            (Fix::Allow, _) => options.allow.push(breach.code),
            (Fix::Type(..), _) => {
                for fix in breaches.iter().map(|breach| &breach.fix) {
                    let Fix::Type(column, name) = fix else { continue };
                    options.types.retain(|given| !names::same(&given.column, column));
                    options.types.push(Assignment { column: column.clone(), value: name.clone() });
                }
            }
            (Fix::Rename(renames), _) if renames.is_empty() => options.allow.push(breach.code),
            (Fix::Rename(renames), _) => options.rename.extend(renames.iter().cloned()),
            (Fix::Expect(rows), _) => options.expect = Some(*rows),
            (Fix::Repair, _) => {
                return Finding::new(breach.code, breach.rows, breach.cause.clone(), &lines, repair(run, breach.code));
            }
        }
        Finding::new(breach.code, breach.rows, breach.cause.clone(), &lines, next_command(verb, &breach.fix, options))
    };
    let shown = {
        let is_about_rejects = breaches.iter().any(|breach| breach.code == Code::MassReject);
        breaches.iter().filter(move |breach| {
            !is_refused
                || !breach.is_set_aside(run) && (breach.refuses(run) || run.job.verb == Verb::Check)
                || (is_about_rejects && breach.is_set_aside(run))
        })
    };
    Ok(shown.sorted_by_key(|breach| (breach.is_set_aside(run), breach.code)).map(finding).collect())
}

/// The command with these options. Where the verb itself has no way to mend the data, it is another verb's.
fn next_command(verb: Verb, fix: &Fix, mut options: Load) -> String {
    if matches!(verb, Verb::Load | Verb::Delete | Verb::Rekey) {
        return command(verb, &options);
    }
    if verb == Verb::Check {
        options.allow.retain(|code| ![Code::PersonalKey, Code::NullVersion].contains(code));
    }
    if options.rejects.is_some() && verb == Verb::Check {
        return command(Verb::Load, &Load { into: unused_path("clean", ""), expect: None, ..options });
    }
    let can_dedupe = matches!(fix, Fix::Dedupe) || !options.version_by.is_empty();
    if verb != Verb::Check || !can_dedupe {
        return command(verb, &options);
    }
    let verb = if crate::stores::is_table(&options.into) { Verb::Repair } else { Verb::Dedupe };
    let ending = if options.into.extension().is_some_and(|ending| ending == "parquet") { ".parquet" } else { ".csv" };
    command(verb, &Load { into: unused_path("clean", ending), unique: Vec::new(), references: Vec::new(), ..options })
}

fn effect_of_allowing(code: Code) -> Option<&'static str> {
    Some(match code {
        Code::Collision => "the last row of each key wins",
        Code::Tie => "the last to arrive wins",
        Code::NullKey => "null is a key like any other",
        Code::NullVersion => "a null version is the oldest",
        Code::Orphan => "they are loaded all the same",
        _ => return None,
    })
}

/// A name that replaces nothing.
pub(crate) fn unused_path(stem: &str, ending: &str) -> std::path::PathBuf {
    let names = (1..).map(|number| {
        if number == 1 { format!("{stem}{ending}").into() } else { format!("{stem}-{number}{ending}").into() }
    });
    names.into_iter().find(|path: &std::path::PathBuf| !path.exists()).unwrap_or_default()
}

/// What to do about rows that were set aside or allowed.
fn after_loading(run: &Run<'_>, breach: &Breach) -> String {
    let Load { into, source, rejects, at, notation, .. } = run.job.options.clone();
    match rejects.filter(|_| breach.is_set_aside(run)) {
        Some(rejects) if matches!(run.job.verb, Verb::Dedupe | Verb::Repair) => {
            format!("keep the right row of each key in {}, and load it", rejects.display())
        }
        Some(rejects) => {
            command(run.job.verb, &Load { data: vec![rejects], into, source, at, notation, ..Load::default() })
        }
        None if matches!(breach.fix, Fix::Member) => {
            "load the missing members, which then fill their placeholders".to_owned()
        }
        None if breach.code == Code::Overlap => "choose data sets that share no record, to fetch less".to_owned(),
        None => "load the missing rows into the parent".to_owned(),
    }
}

fn repair(run: &Run<'_>, code: Code) -> String {
    let (rules, table) = (run.rules(), &run.job.options.into);
    let version_by = if rules.keeps_versions() { Vec::new() } else { rules.version_by.clone() };
    let options = Load { data: vec![table.clone()], key: rules.identity(), version_by, ..Load::default() };
    command(if code == Code::RepeatedKey { Verb::Repair } else { Verb::Check }, &options)
}
