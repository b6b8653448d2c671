//! A table's log, or one record's story, in words.

use itertools::Itertools;
use samekey::{Logged, Record, Report, Step, Told};
use samekey_core::report::{listed, printable};

const INPUTS_SHOWN: usize = 3;

fn value(record: &Record, name: &str) -> String {
    let json = record.get(name).map_or("null", |value| value.get());
    printable(&serde_json::from_str::<String>(json).unwrap_or_else(|_| json.to_owned()))
}

fn values(record: &Record) -> String {
    record.keys().map(|name| format!("{}={}", printable(name), value(record, name))).join(" ")
}

/// `load orders.csv`, or `undo of version 3`.
pub fn deed(logged: &Logged) -> String {
    let more =
        logged.inputs.len().checked_sub(INPUTS_SHOWN).filter(|&more| more > 0).map(|more| format!("{more} more"));
    let inputs = listed(logged.inputs.iter().take(INPUTS_SHOWN).map(|name| printable(name)).chain(more));
    let words = [
        Some(logged.verb.clone()),
        Some(inputs).filter(|inputs| !inputs.is_empty()),
        logged.source.as_ref().map(|source| format!("from {}", printable(source))),
        logged.at.map(|at| format!("at {at}")),
        logged.undoes.map(|version| format!("of version {version}")),
    ];
    words.into_iter().flatten().join(" ")
}

fn heading(logged: &Logged) -> String {
    let time = logged.time.map(|time| format!("{time}"));
    let time = time.map(|time| time.split_once('.').map_or(time.clone(), |(seconds, _)| format!("{seconds}Z")));
    format!("{:>4}  {:20}  {}", logged.version, time.unwrap_or_default(), deed(logged))
}

/// What a write did to a key's rows. A row that is on both sides shows only what changed.
fn changes(step: &Step) -> Vec<String> {
    let is_same_row = |old: &Record, new: &Record| match old.contains_key("_key") && new.contains_key("_key") {
        true => value(old, "_key") == value(new, "_key"),
        false => step.before.len() == 1 && step.after.len() == 1,
    };
    let written = step.after.iter().map(|new| match step.before.iter().find(|old| is_same_row(old, new)) {
        Some(old) => {
            let differing =
                new.keys().filter(|name| old.get(*name).map_or("null", |old| old.get()) != new[*name].get());
            let differing =
                differing.map(|name| format!("{} from {} to {}", printable(name), value(old, name), value(new, name)));
            let row = new.get("_key").map(|key| format!("_key={key}: ")).unwrap_or_default();
            format!("changed {row}{}", differing.format(", "))
        }
        None => format!("added {}", values(new)),
    });
    let gone = step.before.iter().filter(|old| !step.after.iter().any(|new| is_same_row(old, new)));
    gone.map(|old| format!("removed {}", values(old))).chain(written).collect()
}

pub fn in_words(told: &Told) -> String {
    if !told.reasons.is_empty() {
        return told.reasons.join("\n");
    }
    let Some(story) = &told.story else {
        let line = |Step { logged, .. }: &Step| {
            let mut report = Report::default();
            (report.counts, report.rows) = (logged.counts.unwrap_or_default(), logged.rows.unwrap_or_default());
            heading(logged) + &logged.rows.map(|_| format!(": {report}")).unwrap_or_default()
        };
        return Some(told.loads.iter().map(line).join("\n"))
            .filter(|text| !text.is_empty())
            .unwrap_or("samekey has not written to it".to_owned());
    };
    let mut lines = Vec::new();
    for step in &told.loads {
        lines.push(heading(&step.logged));
        lines.extend(changes(step).iter().map(|change| format!("        {change}")));
    }
    for notice in &story.notices {
        let effective = notice.effective;
        let verb = if notice.kind == "same" { "is the same as" } else { "is replaced by" };
        lines.push(format!("notice: {} {verb} {}, from {effective}", values(&notice.old), values(&notice.new)));
    }
    lines.extend((!story.retired.is_empty()).then(|| format!("retired: _durable_key {}", listed(&story.retired))));
    lines.extend(story.rows.iter().map(|row| format!("row: {}", values(row))));
    lines.extend(story.rows.is_empty().then(|| "the table has no row with this key".to_owned()));
    lines.join("\n")
}
