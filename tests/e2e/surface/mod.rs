//! Snapshots of the names that users' programs rely on, so that a change shows in a diff. The API, the
//! provider's schema and the frames have snapshots next to their code, and the commands have `docs/reference/cli.md`.

mod documents;

use std::collections::BTreeSet;
use std::fs;

use insta::assert_snapshot;
use lastrites_tests::{Controller, Fleet, Site, project_files, step};

use crate::https::Https;

const CRATES: [&str; 10] =
    ["protocol", "script", "model", "agent", "controller", "client", "provisioning", "terraform", "provider", "cli"];

fn lines(lines: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(lines).join("\n")
}

#[test]
fn variables() {
    let files = CRATES.iter().flat_map(|name| project_files(name, "rs"));
    let mut names = BTreeSet::new();
    for text in files.map(|file| fs::read_to_string(file).unwrap()) {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        names.extend(words.filter(|word| word.starts_with("LASTRITES_") && !word.ends_with('_')).map(str::to_owned));
    }
    names.retain(|name| {
        !["LASTRITES_TEST_", "LASTRITES_VAR_", "LASTRITES_SECRET_"].iter().any(|it| name.starts_with(it))
    });
    let fleet = Fleet::new(&[step("list", "env | grep -o '^LASTRITES_[A-Z_]*' | sort")]);
    let _agent = fleet.join("web-1");
    assert_snapshot!(format!("{}\n\nA step gets:\n{}", lines(names), fleet.cli.ok("teardown web-1").stdout));
}

#[test]
fn metrics() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let _agent = fleet.join("web-1");
    fleet.cli.ok("teardown web-1");
    let metrics = Https::new(&fleet.controller).get("/metrics").body;
    assert_snapshot!(lines(metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")).map(str::to_owned)));
}

#[test]
fn configuration() {
    let (site, mut found) = (Site::new(), Vec::new());
    let expected = |error: String| error.split_once("`other`").expect("it names the key").1.trim().to_owned();
    let mut controller = Controller::new(&site.host());
    let connections =
        ["aws", "chef", "consul", "dns", "http", "kubernetes"].map(|kind| format!("[connections.x]\nkind = '{kind}'"));
    for table in [String::new()].into_iter().chain(connections) {
        controller.config = format!("{table}\nother = 1");
        found.push(format!("controller {table:?}{}", expected(controller.spawn().wait().exits(2).stderr)));
    }
    let client = controller.cli().env("LASTRITES_CONFIG", site.write("client.toml", "other = 1"));
    found.push(format!("client: {}", expected(client.run("node list").exits(2).stderr)));
    for built_in in lastrites_controller::signatures() {
        found.push(format!("\n{}, on the {}", built_in.name, built_in.on));
        found.extend(built_in.settings.iter().map(|setting| format!("  {setting:?}")));
    }
    assert_snapshot!(lines(found));
}
