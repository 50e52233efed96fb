//! Each limit, just inside and just past it.

use std::fmt::Write;

use lastrites_tests::{Finished, Fleet, step};
use serde_json::json;

use crate::https::Https;
use crate::records::changes_nothing;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// A script of exactly this size, whose last line is the one that matters.
fn script_of(size: usize, last: &str) -> String {
    format!("{}\n{last}", "#".repeat(size - last.len() - 1))
}

fn set_pairs(fleet: &Fleet, flag: &str, pairs: impl IntoIterator<Item = (String, String)>) -> Finished {
    let flags = pairs.into_iter().map(|(name, value)| format!("--{flag}={name}={value}"));
    fleet.cli.run_words(["node", "set", "web-1"].map(str::to_owned).into_iter().chain(flags))
}

/// Vars whose names and values have this size together.
fn vars_of(size: usize) -> Vec<(String, String)> {
    (0..4).map(|number| (format!("v{number}"), "x".repeat(size / 4 - 2))).collect()
}

#[test]
fn a_runbook_of_1_mib_runs_with_256_kib_of_vars_and_a_byte_more_is_refused() {
    let fleet = Fleet::new(&[]);
    fleet.set_file("web", "web.sh", script_of(MIB, "echo ${#LASTRITES_VAR_V3}"));
    let _agent = fleet.join("web-1");
    set_pairs(&fleet, "var", vars_of(256 * KIB)).exits(0);

    changes_nothing(&fleet.cli, || {
        let too_large = script_of(MIB + 1, "true");
        fleet.site.write("web.sh", &too_large);
        fleet.cli.run("runbook set web web.sh").exits(2).says("1 MiB");
        fleet.site.write("half.sh", script_of(MIB / 2, "true"));
        fleet.site.write("web.toml", "[[step]]\nname = 'a'\nfile = 'half.sh'\n[[step]]\nname = 'b'\nfile = 'half.sh'");
        fleet.cli.run("runbook set web web.toml").exits(2).says("1 MiB");
        let source = json!({ "format": "script", "text": too_large });
        Https::new(&fleet.controller).call("PUT", "/v1/runbooks/web", source).is_refused(400, "1 MiB");

        fleet.cli.run("node set web-1 --var a=").exits(2).says("256 KiB");
        fleet.cli.run("node set web-1 --label a=b").exits(2).says("256 KiB");
    });
    assert_eq!(fleet.cli.ok("teardown web-1").stdout, format!("{}\n", 64 * KIB - 2));
}

#[test]
fn a_runbook_may_have_200_steps_and_no_more() {
    let fleet = Fleet::new(&[]);
    let steps = |count| {
        (0..count).fold(String::new(), |mut text, number| {
            writeln!(text, "[[step]]\nname = 's{number}'\nrun = 'echo {number}'").unwrap();
            text
        })
    };
    fleet.set_file("web", "web.toml", steps(200));
    fleet.site.write("web.toml", steps(201));
    changes_nothing(&fleet.cli, || drop(fleet.cli.run("runbook set web web.toml").exits(2).says("limit of 200")));

    let _agent = fleet.join("web-1");
    let skipped: String = (1..199).map(|number| format!(" --skip s{number}")).collect();
    assert_eq!(fleet.cli.ok(&format!("teardown web-1{skipped}")).stdout, "0\n199\n");
}

#[test]
fn a_node_may_have_256_labels_and_256_vars_and_no_more() {
    let fleet = Fleet::new(&[step("count", "env | grep -c ^LASTRITES_VAR_")]);
    let _agent = fleet.join("web-1");
    let pairs = |count: usize| (0..count).map(|number| (format!("k{number}"), "v".to_owned()));
    for flag in ["label", "var"] {
        set_pairs(&fleet, flag, pairs(256)).exits(0);
        changes_nothing(&fleet.cli, || {
            set_pairs(&fleet, flag, pairs(257)).exits(2).says("limit of 256");
            set_pairs(&fleet, flag, pairs(257).skip(256)).exits(2).says("limit of 256");
        });
    }
    assert_eq!(fleet.cli.ok("teardown web-1").stdout, "256\n");
}

#[test]
fn a_token_may_grant_256_labels_and_no_more() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let https = Https::new(&fleet.controller);
    let create = |count| {
        let labels: serde_json::Map<_, _> = (0..count).map(|number| (format!("k{number}"), "v".into())).collect();
        https.call("POST", "/v1/tokens", json!({ "runbook": "web", "ttl_ms": null, "labels": labels }))
    };
    assert!(create(256).json()["token"].is_string());
    changes_nothing(&fleet.cli, || create(257).is_refused(400, "limit of 256"));
}

#[test]
fn a_name_may_have_255_bytes_and_no_more() {
    let fleet = Fleet::new(&[step("stop", "echo ${#LASTRITES_NODE_NAME}")]);
    let refused = fleet.agent(&"n".repeat(256));
    changes_nothing(&fleet.cli, || drop(refused.spawn().wait().exits(2).says("limit of 255")));
    let agent = fleet.join(&"n".repeat(255));
    assert_eq!(fleet.cli.ok(&format!("teardown {}", agent.name)).stdout, "255\n");
}
