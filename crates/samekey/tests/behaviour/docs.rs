//! Every `console` block of the README and the docs prints what it shows.

use itertools::Itertools;

use crate::sandbox::{Sandbox, repository};

#[test]
fn examples_print_what_they_show() {
    let pages = std::fs::read_dir(repository().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut commands = 0;
    for page in pages.filter(|path| path.extension().unwrap() == "md").chain([repository().join("README.md")]) {
        let sandbox = Sandbox::new();
        for entry in std::fs::read_dir(repository().join("examples")).unwrap().map(Result::unwrap) {
            std::fs::copy(entry.path(), sandbox.path(&entry.file_name().to_string_lossy())).unwrap();
        }
        let text = std::fs::read_to_string(&page).unwrap();
        let blocks = text.split("```console").skip(1).map(|block| block.split("```").next().unwrap());
        for (line, shown) in
            blocks.flat_map(|block| block.split("\n$ ").skip(1)).map(|step| step.split_once('\n').unwrap_or((step, "")))
        {
            let printed = String::from_utf8(sandbox.shell(&format!("({line}) 2>&1")).stdout).unwrap();
            assert_eq!(printed.lines().join("\n"), shown.lines().join("\n"), "{}: {line}", page.display());
            commands += 1;
        }
    }
    assert!(commands > 10);
}
