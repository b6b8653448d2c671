//! What a load touches, and loads that outgrow their memory. Nothing here is timed.

use crate::sandbox::{Sandbox, csv, sorted};

fn large(sandbox: &Sandbox, flags: &str) {
    sandbox.write("large.csv", csv("a,b,v", 0..400_000, |n| format!("{},{},row {n}", n / 7, n % 7)));
    sandbox.ok(&format!("samekey load large.csv --into t --key a,b {flags}"));
}

#[test]
fn a_table_loaded_into_itself_is_unchanged() {
    let sandbox = Sandbox::new();
    large(&sandbox, "");
    let before = (sandbox.files("t", ".parquet"), sandbox.files("t/_delta_log", ""));
    assert_eq!(sandbox.ok("samekey load t --into t --snapshot")["unchanged"], 400_000);
    assert_eq!((sandbox.files("t", ".parquet"), sandbox.files("t/_delta_log", "")), before);
}

#[test]
fn new_keys_and_empty_loads_read_no_data_file() {
    let sandbox = Sandbox::new();
    large(&sandbox, "");
    sandbox.files("t", ".parquet").iter().for_each(|file| std::fs::write(file, "unreadable").unwrap());
    sandbox.write("none.csv", "a,b,v\n");
    sandbox.write("new.csv", "a,b,v\nnew,1,x\n");
    assert_eq!(sandbox.ok("samekey load none.csv --into t")["rows"], 400_000);
    assert_eq!(sandbox.ok("samekey load new.csv --into t")["rows"], 400_001);
}

#[test]
fn an_update_rewrites_one_file_or_with_deletion_vectors_none() {
    for (flag, most_new_bytes) in [("", 2_000_000), ("--deletion-vectors", 2000)] {
        let sandbox = Sandbox::new();
        large(&sandbox, flag);
        let before = sandbox.files("t", ".parquet");
        sandbox.write("one.csv", "a,b,v\n30000,3,changed\n");
        assert_eq!(sandbox.ok("samekey load one.csv --into t")["updated"], 1);
        let new: Vec<_> =
            sandbox.files("t", ".parquet").difference(&before).map(|file| file.metadata().unwrap().len()).collect();
        assert!(before.len() > 2 && new.len() == 1 && new[0] < most_new_bytes, "{new:?}");
        assert!(sandbox.rows("t").contains(&"30000,3,changed".to_owned()));
    }
}

#[test]
fn spilling_gives_the_same_table() {
    let sandbox = Sandbox::new();
    let row = |n: u64, version: u64| {
        format!("key-{n},{version},p{},{}", (n + version) % 5, "x".repeat((n % 40) as usize + 1))
    };
    sandbox.write("1.csv", csv("id,version,part,pad", 0..600_000, |n| row(n % 300_000, 1 + n / 300_000)));
    sandbox.write("2.csv", csv("id,version,part,pad", 100_000..400_000, |n| row(n, 3)));
    let load = "samekey load --into t --key id --version-by version --partition-by part --memory 16MB";
    assert!(sandbox.error(&format!("TMPDIR=missing {load} 1.csv")).contains("scratch space"));
    assert_eq!(sandbox.ok(&format!("{load} 1.csv"))["superseded"], 300_000);
    assert_eq!(sandbox.ok(&format!("{load} 2.csv"))["updated"], 200_000);
    let expected = csv("id,version,part,pad", 0..400_000, |n| row(n, if n < 100_000 { 2 } else { 3 }));
    assert!(sandbox.rows("t") == sorted(expected.lines()));
}

#[test]
fn many_small_loads_leave_few_files_and_forget_no_input() {
    let sandbox = Sandbox::new();
    for day in 0..150 {
        let line = |n: u64| format!("{},{day},{}", day * 10 + n, if n == 0 { "D" } else { "U" });
        sandbox.write(&format!("drop/{day:03}.csv"), csv("id,v,op", 0..10, line));
    }
    let load = "samekey load drop --into t --key id --version-by v --delete-when op=D --each-file";
    assert_eq!(sandbox.ok(load)["rows"], 1350);
    assert!(sandbox.files("t/_delta_log", ".checkpoint.parquet").len() >= 14);
    assert!(sandbox.ok("samekey vacuum t --retain 0")["compacted_files"].as_u64().unwrap() < 10);
    assert!(sandbox.files("t/_samekey/deletes", "").len() < 6);
    assert_eq!(sandbox.ok(load)["skipped_files"], 150);
    sandbox.write("late.csv", csv("id,v", 0..150, |day| format!("{},-1", day * 10)));
    assert_eq!(sandbox.ok("samekey load late.csv --into t")["stale"], 150);
}

#[test]
fn input_past_a_limit_is_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("wide.csv", (0..10_001).map(|n| format!("c{n},")).collect::<String>() + "id\n");
    sandbox.write("many.csv", csv("id,v", 0..30_000, |n| format!("{n},x")));
    sandbox.write("deep.jsonl", format!("{{\"id\":1,\"v\":{}{}}}\n", "[".repeat(999), "]".repeat(999)));
    assert!(sandbox.error("samekey load wide.csv --into t --key id").contains("10,000 columns"));
    assert!(sandbox.error("samekey load many.csv --into t --key id --partition-by id").contains("20,000 partitions"));
    assert_eq!(sandbox.ok("samekey load deep.jsonl --into t --key id")["rows"], 1);
}
