//! `run`, and its contracts.

use itertools::Itertools;
use serde_json::json;

use crate::sandbox::{Sandbox, repository};

fn shop(stores: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("shop/stores.csv", stores);
    sandbox.write("shop/staff.csv", "id,store\na,1\n");
    sandbox.write("shop/sales.csv", "no,by,note\n1,a,NA\n");
    sandbox.write("shop/colours.csv", "id\nred\n");
    let contract = "tables:
  sales: {from: sales.csv, into: '${LAKE}/sales', key: no, null: [NA], rename: {by: seller}, references: [seller=staff]}
  staff: {from: [staff.csv], into: lake/staff, key: [id], unique: [[id, store]], references: [store=stores(id)]}
  stores: {from: stores.csv, into: lake/stores, key: [id], references: [manager=staff], snapshot: true}
  colours: {from: colours.csv, into: lake/colours, key: [id]}
";
    sandbox.write("shop/samekey.yml", contract);
    sandbox
}

const RUN: &str = "LAKE=lake samekey run shop/samekey.yml";

#[test]
fn parents_load_first_and_a_cycle_is_checked_afterwards() {
    let sandbox = shop("id,manager\n1,a\n");
    sandbox.ok(&format!("{RUN} --dry-run"));
    assert!(!sandbox.path("shop/lake").exists());
    assert_eq!(sandbox.ok(RUN)["tables"]["sales"]["inserted"], 1);
    assert_eq!(sandbox.rows("shop/lake/sales"), ["no,seller,note", "1,a,"]);
    assert_eq!(sandbox.ok("cd shop; LAKE=lake samekey run")["tables"]["stores"]["unchanged"], 1);

    let ran = shop("id,manager\n1,nobody\n").run(RUN);
    assert_eq!((ran.exit, &ran.report["tables"]["stores"]["findings"][0]["code"]), (1, &json!("orphan")));
    assert_eq!(ran.report["skipped"], json!({"sales": "staff"}));
}

#[test]
fn a_failed_parent_stops_only_its_children() {
    let sandbox = shop("id,manager\n1,a\n1,b\n");
    let ran = sandbox.run(RUN);
    assert_eq!((ran.exit, &ran.report["tables"]["colours"]["rows"]), (1, &json!(1)));
    assert!(ran.report["tables"]["sales"].is_null() && !sandbox.path("shop/lake/sales").exists());
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let sandbox = Sandbox::new();
    for (field, expected) in [
        ("version_by: [v]", "line 5: `version_by` is not known; did you mean `version-by`?"),
        ("references: [a=ordres]", "line 5: `ordres` is not known; did you mean `orders`?"),
        ("keep: newest", "line 5: `keep` is wrong"),
        ("snapshot: maybe", "line 5: `snapshot` must be true or false"),
        ("source: ${SAMEKEY_UNSET}", "line 5: `source` needs the environment variable SAMEKEY_UNSET"),
        ("into: again", "line 5: "),
    ] {
        sandbox.write("samekey.yml", format!("tables:\n  orders:\n    from: a.csv\n    into: t\n    {field}\n"));
        let message = sandbox.error("samekey run");
        assert!(message.starts_with(&format!("samekey.yml, {expected}")), "{message}");
    }
}

#[test]
fn the_published_schema_is_current() {
    let printed = String::from_utf8(Sandbox::new().shell("samekey run --schema").stdout).unwrap();
    let published = std::fs::read_to_string(repository().join("docs/samekey.schema.json")).unwrap();
    assert_eq!(
        printed.lines().collect_vec(),
        published.lines().collect_vec(),
        "run `samekey run --schema > docs/samekey.schema.json`"
    );
}
