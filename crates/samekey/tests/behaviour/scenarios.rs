//! Runs each file of `tests/scenarios` on each kind of table. Its README has the format.

use std::io::Write;
use std::net::TcpStream;
use std::panic::{RefUnwindSafe, catch_unwind};

use itertools::Itertools;
use rayon::prelude::*;
use serde_json::Value;

use crate::sandbox::{FATES, Ran, Sandbox, repository, sorted};

/// What only a Delta table can do.
const DELTA_ONLY: [&str; 4] = ["# Delta only", "samekey undo", "samekey vacuum", "--partition-by"];

/// Plays each scenario that is `wanted`, on the table that `place` gives and with `flag` after each load.
fn play_all(wanted: impl Fn(&str) -> bool, place: impl Fn() -> String + Sync + RefUnwindSafe, flag: &str) {
    let files = std::fs::read_dir(repository().join("tests/scenarios")).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.extension().is_some_and(|ending| ending == "txt"));
    let only = std::env::var("SCENARIO").unwrap_or_default();
    let scripts = files
        .map(|path| (path.file_name().unwrap().display().to_string(), std::fs::read_to_string(&path).unwrap()))
        .filter(|(name, script)| name.contains(&only) && wanted(script))
        .collect_vec();
    assert!(!scripts.is_empty());
    let failed = scripts.par_iter().filter(|(_, script)| catch_unwind(|| play(script, &place(), flag)).is_err());
    assert_eq!(failed.map(|(name, _)| name.as_str()).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn hold_on_delta() {
    play_all(|_| true, || "t".to_owned(), "");
}

#[test]
fn hold_with_deletion_vectors() {
    play_all(|_| true, || "t".to_owned(), " --deletion-vectors");
}

fn play_on(system: &str) {
    let Some(port) = std::env::var("SAMEKEY_TEST_SERVERS").ok().or((system == "sqlite").then(String::new)) else {
        return eprintln!("skipped: scripts/test starts what {system} needs");
    };
    let place = || {
        if ["sqlite", "duckdb"].contains(&system) {
            return format!("{system}:shop.db#t");
        }
        let mut desk = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
        writeln!(desk, "{system}").unwrap();
        Some(std::io::read_to_string(desk).unwrap()).filter(|address| address.contains('#')).unwrap() + "t"
    };
    let is_possible = |script: &str| {
        let undoes_a_repair = |word: &str| word.ends_with("undo") && script.contains("samekey dedupe t");
        DELTA_ONLY.iter().all(|word| !script.contains(word) || undoes_a_repair(word))
    };
    play_all(is_possible, place, "");
}

macro_rules! databases {
    ($($system:ident),*) => {$(
        #[test]
        fn $system() {
            play_on(stringify!($system));
        }
    )*};
}
databases!(postgres, sqlite, duckdb, snowflake, bigquery, redshift, databricks);

/// A shell line with `table` wherever it names `t`.
fn placed(line: &str, table: &str) -> String {
    let takes_a_table = ["", "load", "--into", "--from", "--in", "export", "check", "dedupe", "log", "undo"];
    let word = |(previous, word): (&str, &str)| match word.strip_suffix('t').filter(|_| table != "t") {
        Some(before) if before.ends_with('=') || (before.is_empty() && takes_a_table.contains(&previous)) => {
            format!("'{before}{table}'")
        }
        Some("../") => format!("'{}'", table.replace(":shop.db", ":../shop.db")),
        _ => word.to_owned(),
    };
    [""].into_iter().chain(line.split(' ')).tuple_windows().map(word).join(" ")
}

/// `1..3 {n},x` stands for three lines.
fn expanded(line: &str) -> Vec<String> {
    let range = line.split_once(' ').and_then(|(range, row)| {
        let (first, last) = range.split_once("..")?;
        Some((first.parse::<u32>().ok()?..=last.parse().ok()?, row))
    });
    range.map_or(vec![line.replace("{space}", " ")], |(range, row)| {
        range.map(|n| row.replace("{n}", &n.to_string())).collect()
    })
}

fn play(script: &str, table: &str, flag: &str) {
    let sandbox = Sandbox::new();
    let mut suggestion = String::new();
    let steps = script
        .split("\n\n")
        .map(|step| step.lines().filter(|line| !line.starts_with('#')).flat_map(expanded).collect_vec());
    for (number, step) in (1..).zip(steps.filter(|step| !step.is_empty())) {
        let (given, expected) = step.split(|line| line == "----").collect_tuple().unwrap_or((&step[..], &step[..0]));
        let (verb, flags) = given[0].split_once(' ').unwrap_or((&given[0], ""));
        let content = given[1..].iter().map(|line| format!("{line}\n")).join("");
        let input = format!("{number}.{}", if content.starts_with('{') { "jsonl" } else { "csv" });
        sandbox.write(if verb == "file" { flags } else { &input }, &content);
        let line = match verb {
            "file" => continue,
            "load" => format!("samekey load {input} --into t {flags}{flag}"),
            "delete" => format!("samekey delete {input} --from t {flags}"),
            "rekey" => format!("samekey rekey {input} --in t {flags}"),
            "follow" => suggestion.clone(),
            _ => given[0].clone(),
        };
        let line = placed(&line, table);
        let (is_expected_to_fail, export) =
            (expected.first().is_some_and(|outcome| !outcome.contains("exit=0")), placed("samekey export t", table));
        let stored = || {
            let rows = (table != "t").then(|| sorted(String::from_utf8_lossy(&sandbox.shell(&export).stdout).lines()));
            (sandbox.files("t", ""), rows)
        };
        let before = (is_expected_to_fail && !line.contains("--each-file")).then(stored);
        let ran = sandbox.run(&line);
        assert!(before.is_none_or(|before| before == stored()), "{line} failed, and wrote");
        suggestion = ran.report["findings"][0]["suggestion"].as_str().unwrap_or_default().to_owned();
        match expected.split_first() {
            Some((outcome, rest)) => check(&sandbox, table, &format!("{line}: {}", ran.report), &ran, outcome, rest),
            None => assert_eq!(ran.exit, 0, "{line}: {}", ran.report),
        }
    }
}

fn check(sandbox: &Sandbox, place: &str, context: &str, Ran { exit, report }: &Ran, outcome: &str, rest: &[String]) {
    let mut found = vec![format!("exit={exit}")];
    let counts =
        FATES.iter().chain(&["removed", "skipped_files"]).filter(|name| report[name].as_u64().unwrap_or(0) > 0);
    found.extend(counts.map(|name| format!("{name}={}", report[name])));
    let findings = report["findings"].as_array().cloned().unwrap_or_default();
    found.extend(findings.iter().map(|finding| format!("{}={}", finding["code"].as_str().unwrap(), finding["rows"])));
    assert_eq!(found.iter().sorted().join(" "), outcome.split(' ').sorted().join(" "), "{context}");

    let texts = findings
        .iter()
        .flat_map(|finding| [&finding["message"], &finding["suggestion"]])
        .chain([&report["message"]])
        .chain(report["notes"].as_array().into_iter().flatten());
    let said = texts.filter_map(Value::as_str).join("\n");
    let said = if place == "t" { said } else { said.replace(&format!("'{place}'"), "t").replace(place, "t") };
    // Snowflake's own spelling of a name is in capitals.
    let named = |text: &str| if place.starts_with("snowflake") { text.to_lowercase() } else { text.to_owned() };
    let rows_of = |table: &str| sandbox.rows(&placed(table, place));
    let (phrases, rows): (Vec<&str>, Vec<&str>) =
        rest.iter().map(String::as_str).partition(|line| line.starts_with("says ") || line.starts_with("hides "));
    for (kind, phrase) in phrases.iter().filter_map(|line| line.split_once(' ')) {
        assert_eq!(named(&said).contains(&named(phrase)), kind == "says", "{kind} {phrase}; {context}");
    }
    for table in rows.chunk_by(|_, next| !next.starts_with("in ")) {
        match table {
            ["no table"] if place == "t" => assert!(!sandbox.path("t").exists(), "{context}"),
            ["no table"] => assert!(sandbox.error(&placed("samekey log t", place)).contains("no table"), "{context}"),
            [first, rows @ ..] if first.starts_with("in ") => {
                assert_eq!(rows_of(&first[3..]), sorted(rows.iter().copied()), "{context}")
            }
            rows => {
                assert_eq!(rows_of("t"), sorted(rows.iter().copied()), "{context}");
                assert!(
                    *exit == 2
                        || report["rows"] == rows.len() - 1
                        || report["rows"].is_null()
                        || context.contains("--dry-run"),
                    "{context}"
                );
            }
        }
    }
}
