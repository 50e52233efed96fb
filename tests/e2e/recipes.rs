//! The files under `examples/recipes/`. Those that need root or another program are run by system tests.

use std::path::{Path, PathBuf};
use std::{env, fs};

use lastrites_tests::{Cli, Fleet, Site, cli_binary, step};

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

#[test]
fn every_recipe_is_in_their_readme_and_every_runbook_among_them_is_valid() {
    let (cli, page) =
        (Cli::new(&Site::new().host()), fs::read_to_string(in_project("examples/recipes/README.md")).unwrap());
    let (mut directories, mut checked) = (vec![in_project("examples/recipes")], 0);
    for entry in fs::read_dir(&directories[0]).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        assert!(name == "README.md" || page.contains(&format!("({name}")), "the README lacks {name}");
    }
    while let Some(directory) = directories.pop() {
        for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                directories.push(path);
            } else if path.extension().is_some_and(|extension| extension == "toml") {
                cli.run_args(["runbook", "check", path.to_str().unwrap()]).exits(0);
                checked += 1;
            }
        }
    }
    assert!(checked > 0);
}

#[test]
fn a_group_is_torn_down_only_if_all_of_it_passes_rehearsal_and_can_be_retried() {
    let fleet = Fleet::new(&[]);
    let stop = step("stop", r#"[ "$LASTRITES_NODE_NAME" = web-1 ] || [ -e "$SITE/fixed" ]"#);
    let check = format!("check = 'test -e {}'", fleet.site.path("ready").display());
    fleet.set("web", "", &[stop.with(&check)]);
    let nodes = [("web-1", "blue"), ("web-2", "blue"), ("web-3", "green")]
        .map(|(name, pool)| fleet.join_with(name, &format!("--runbook web --label pool={pool}")));
    let path = format!("{}:{}", cli_binary().parent().unwrap().display(), env::var("PATH").unwrap());
    let host = fleet.cli.host.env("PATH", path);
    let group = |selector| host.spawn(in_project("examples/recipes/group.sh"), [selector]).wait();
    let starts = || nodes.each_ref().map(|node| node.ran().len());

    group("").says("usage");
    group("pool=red").exits(3);
    group("pool=blue").exits(1);
    assert_eq!(starts(), [0, 0, 0]);
    fleet.site.write("ready", "");
    group("pool=blue").exits(1);
    fleet.site.write("fixed", "");
    group("pool=blue").exits(0);
    assert_eq!(starts(), [1, 2, 0]);
}
