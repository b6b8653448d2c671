//! `discover` on made-up tables, and the sums of `check`.

use std::collections::BTreeSet;

use fastrand::Rng;
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, csv};

fn table(text: String) -> Value {
    let sandbox = Sandbox::new();
    sandbox.write("things.csv", text);
    sandbox.ok("samekey discover things.csv")["tables"][0].take()
}

#[test]
fn all_keys_are_those_of_brute_force() {
    (0..300).into_par_iter().for_each(|seed| {
        let (rng, sandbox) = (&mut Rng::with_seed(seed), Sandbox::new());
        let sizes = (0..rng.usize(1..9)).map(|_| rng.choice([1, 2, 3, 5, 9, 40, 400]).unwrap()).collect_vec();
        // Each column's spellings are different keys, and null equals null.
        let cell = |column: usize, n: usize| match (column % 4, n) {
            (1, 0) => String::new(),
            (2, _) => format!("{}{}", "0".repeat(n % 2), n / 2),
            (3, _) => format!("{}.5{}", n / 2, "0".repeat(n % 2)),
            _ => n.to_string(),
        };
        let count = rng.choice([1, 2, 6, 30, 200, 3000]).unwrap();
        let rows =
            (0..count).map(|_| sizes.iter().enumerate().map(|(at, &size)| cell(at, rng.usize(..size))).collect_vec());
        let rows = if seed % 5 == 0 { rows.collect_vec() } else { rows.unique().collect_vec() };
        let header = (0..sizes.len()).map(|at| format!("c{at}")).join(",");
        sandbox.write("t.csv", csv(&header, 0..rows.len() as u64, |at| rows[at as usize].join(",")));

        let mut minimal: Vec<Vec<usize>> = Vec::new();
        for columns in (0..sizes.len()).powerset().skip(1) {
            let holds_a_key = minimal.iter().any(|key| key.iter().all(|at| columns.contains(at)));
            if !holds_a_key && rows.iter().map(|row| columns.iter().map(|&at| &row[at]).collect_vec()).all_unique() {
                minimal.push(columns);
            }
        }
        let expected: BTreeSet<String> =
            minimal.iter().map(|key| json!(key.iter().map(|at| format!("c{at}")).collect_vec()).to_string()).collect();
        let report = sandbox.ok("samekey discover t.csv --all");
        let found = report["tables"][0]["candidates"].as_array().unwrap().iter().map(|key| key["columns"].to_string());
        assert_eq!(found.sorted().collect_vec(), Vec::from_iter(expected), "seed {seed}");
        assert_eq!(report["tables"][0]["complete"], true, "seed {seed}");
    });
}

#[test]
fn a_search_that_is_cut_short_says_so() {
    let (rng, sandbox) = (std::cell::RefCell::new(Rng::with_seed(1)), Sandbox::new());
    let header = (0..120).map(|at| format!("c{at}")).join(",");
    sandbox.write("t.csv", csv(&header, 0..60, |_| (0..120).map(|_| rng.borrow_mut().u8(..30)).join(",")));
    let report = sandbox.ok("samekey discover t.csv --all");
    assert_eq!(report["tables"][0]["complete"], false);
    assert!(report["tables"][0]["notes"][0].as_str().unwrap().contains("cut the search short"));
}

#[test]
fn poor_parts_are_never_recommended() {
    let found = table(csv(",email,balance,bio,member_no", 0..200, |n| {
        format!("{n},p{n}@example.org,{n}.25,I am number {n} here,M{n}")
    }));
    assert_eq!((&found["key"], &found["match_keys"]), (&json!(["member_no"]), &json!(["email"])));
    assert!(
        found["candidates"]
            .as_array()
            .unwrap()
            .iter()
            .any(|key| key["columns"] == json!(["email"]) && key["personal"] == true)
    );
    let found = table(csv("index,email,amount", 0..200, |n| format!("{n},p{n}@example.org,{n}.25")));
    assert_eq!(found["key"], Value::Null);
    assert!(
        table("colour,size\nred,big\nblue,big\n".into())["answers"]["unique"]
            .as_str()
            .unwrap()
            .contains("too few rows")
    );
}

#[test]
fn repeats_are_told_apart() {
    let row = |n: u64| format!("{},state {},2024-01-{:02}", n % 100, n / 100, 1 + n / 100);
    let found = table(csv("thing_id,note,updated_at", (0..130).chain(0..5), row));
    assert_eq!((&found["key"], &found["version_by"]), (&json!(["thing_id"]), &json!("updated_at")));
    assert_eq!(found["repeats"], json!({"copies": 5, "versions": 30, "collisions": 0}));
    let found = table(csv("id,colour", 0..102, |n| format!("{},c{}", n % 100, n % 7)));
    assert_eq!((&found["key"], &found["repeats"]["collisions"]), (&json!(["id"]), &json!(2)));
    assert_eq!(found["near_keys"][0]["examples"][0], "id=0 is on lines 2 and 102");
}

#[test]
fn equal_ids_that_hold_different_things_need_a_source() {
    let sandbox = Sandbox::new();
    for (folder, maker) in [("crm", "a"), ("erp", "b"), ("backup", "a")] {
        sandbox.write(
            &format!("{folder}/people.csv"),
            csv("id,name,city", 1..50, |n| format!("{n},{maker} {n},{maker}{}", n % 9)),
        );
    }
    let report = sandbox.ok("samekey discover crm erp backup");
    assert_eq!(report["tables"][0]["needs_source"], json!(["erp/people"]));
    assert_eq!(report["references"], json!([]));
}

#[test]
fn small_numbers_are_not_references() {
    let sandbox = Sandbox::new();
    sandbox.write("db/users.csv", csv("id,name,manager_id", 1..=300, |n| format!("{n},user {n},{}", 1 + n / 10)));
    let review = |n: u64| format!("{n},{},{},{},{}", 1 + n * 7 % 310, 1 + n % 5, 1 + n % 3, 18 + n % 60);
    sandbox.write("db/reviews.csv", csv("id,user_id,stars,kind_id,years", 1..=900, review));
    let report = sandbox.ok("samekey discover db");
    let found = report["references"]
        .as_array()
        .unwrap()
        .iter()
        .map(|link| json!([link["columns"][0], link["to"], link["orphans"]]));
    let orphans = (1..=900).filter(|n| n * 7 % 310 >= 300).count();
    assert_eq!(found.collect_vec(), [json!(["user_id", "users", orphans]), json!(["manager_id", "users", 0])]);
}

#[test]
fn check_says_what_repeats_add_to_each_total() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", csv("id,price,units", (0..300_000).chain(0..1000), |n| format!("{n},0.10,{}", i64::MAX)));
    for memory in ["1GiB", "16MB"] {
        let output = sandbox.shell(&format!("samekey check in.csv --key id --json --memory {memory}"));
        let (all, repeated) = (i128::from(i64::MAX) * 301_000, i128::from(i64::MAX) * 1000);
        let sums = format!(
            r#"[{{"column":"price","total":30100.00,"from_repeats":100.00}},{{"column":"units","total":{all},"from_repeats":{repeated}}}]"#
        );
        let report = String::from_utf8(output.stdout).unwrap();
        assert!(report.contains(&sums) && report.contains(r#""rows":301000,"keys":300000,"copies":1000"#), "{report}");
    }
}

#[test]
fn a_contract_never_folds_different_records_together() {
    let sandbox = Sandbox::new();
    let at = |n: u64| format!("2024-01-01T{:02}:{:02}:00", n / 60, n % 60);
    sandbox.write(
        "db/order_lines.csv",
        csv("order_id,sku,qty,updated_at", 0..100, |n| format!("{},S{},{},{}", n / 2, n * 7 % 20, n % 4, at(n))),
    );
    sandbox.write(
        "db/readings.csv",
        csv("sensor_id,updated_at,temp", 0..100, |n| format!("{},{},{n}.5", n % 9, at(n / 9))),
    );
    sandbox.write("db/shirts.csv", csv("colour,fit", 0..100, |n| format!("c{},f{}", n % 3, n / 3 % 3)));
    sandbox.write("db/a.b.csv", "id,v\n1,a\n2,a\n");
    sandbox.write("db/a_b.csv", ",id,v\n0,1,b\n1,2,b\n2,2,b\n");
    sandbox.ok("samekey discover db --contract samekey.yml");
    sandbox.ok("samekey discover db --contract samekey.yml");
    let tables = sandbox.ok("samekey run")["tables"].take();
    let inserted = tables.as_object().unwrap().iter().map(|(name, report)| format!("{name} {}", report["inserted"]));
    assert_eq!(inserted.sorted().collect_vec(), ["a.b 2", "a_b 2", "order_lines 100", "readings 100"]);
    let again = sandbox.ok("samekey discover .")["tables"].take();
    assert_eq!(
        again.as_array().unwrap().iter().filter(|table| table["name"].to_string().contains("readings")).count(),
        1
    );
    assert!(
        sandbox
            .error("echo '# mine' >> samekey.yml; samekey discover db --contract samekey.yml")
            .contains("was edited")
    );
}
