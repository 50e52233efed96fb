//! The console's pages, for 10,000 nodes.

use std::time::Instant;

use lastrites_tests::{Console, Fleet, Site, Swarm, text, until, with_auto_scaling};

use crate::measure::interleaved;
use crate::table::{Table, at_most};
use crate::{EMPTY_SCRIPT, join};

const NODES: usize = 10_000;
const ITERATIONS: usize = 10;

pub(crate) fn measure(table: &mut Table) {
    let (controller, _aws) = with_auto_scaling(&Site::new(), &["i-1"]);
    let fleet = Fleet::start(controller, &[]);
    fleet.set_file("web", "teardown.sh", EMPTY_SCRIPT);
    fleet.cli.ok("group add web --connection aws --auto-scaling-group web");
    let swarm = Swarm::start(&fleet.cli.token("--runbook web --label role=web --label zone=a"), NODES);
    until("all have joined", || swarm.has_linked(1));
    // Each node gets a rehearsal, a thousand get a teardown, and then each gets a finding.
    fleet.cli.ok("rehearse --selector role=web");
    let nodes = fleet.cli.list("node");
    fleet
        .cli
        .run_args(["teardown".to_owned()].into_iter().chain(nodes[..1000].iter().map(|node| text(&node["id"]))))
        .exits(0);
    let replacements = Swarm::start(&fleet.cli.token("--runbook web --label role=web --label zone=b"), 1000);
    until("the replacements have joined", || replacements.has_linked(1));
    fleet.set_file("web", "web.toml", "[[step]]\nname = 'a'\nrun = 'true'\nsecrets = ['unset']");
    fleet.set_file("loud", "loud.sh", "seq 1100000; false");
    let _agent = join(&fleet, "loud", &fleet.cli.token("--runbook loud"));
    let run = text(&fleet.cli.run("teardown loud --json").json()[0]["run"]["id"]);
    let selection: String = nodes[NODES - 50..].iter().map(|node| format!("&id={}", text(&node["id"]))).collect();

    let console = Console::signed_in(&fleet.controller, &fleet.cli);
    for (what, path) in [
        ("**Console, 10,000 stand-in nodes**, each with a finding: overview", String::new()),
        ("Findings", "/findings/missing-secret?page=100".to_owned()),
        ("Nodes", "/nodes".to_owned()),
        (
            "Nodes by text and labels, sorted, page 150",
            "/nodes?q=swarm&selector=role%3Dweb,zone%3Da&sort=-state&page=150".to_owned(),
        ),
        ("A node", format!("/nodes/{}", text(&nodes[0]["id"]))),
        ("Runs", "/runs".to_owned()),
        ("Runs, with a filter that matches none", "/runs?state=missed".to_owned()),
        ("A run with 7 MB of output", format!("/runs/{run}")),
        ("A page of that output", format!("/runs/{run}/output?from=1&page=60")),
        ("The confirmation of a retry", format!("/confirm?do=retry&id={run}")),
        ("The confirmation for 50 nodes", format!("/confirm?do=tear-down{selection}")),
        ("Runbooks", "/runbooks".to_owned()),
        ("A runbook", "/runbooks/web".to_owned()),
        ("Its differences", "/runbooks/web/diff".to_owned()),
        ("Groups", "/groups".to_owned()),
        ("A group", "/groups/web".to_owned()),
        ("Tokens", "/tokens".to_owned()),
        ("Keys", "/keys".to_owned()),
        ("Audit", "/audit".to_owned()),
        ("Audit, with a text that matches none", "/audit?q=nothing".to_owned()),
    ] {
        let time = || {
            let start = Instant::now();
            console.get(&path).has_status(200);
            start.elapsed().as_secs_f64() * 1e3
        };
        let [sample] = interleaved(ITERATIONS, [&time]);
        table.figure_with_verdict(what, sample.show("ms"), at_most(sample.max(), 200.0, " ms"));
    }
}
