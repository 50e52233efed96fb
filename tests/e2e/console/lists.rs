//! Search, sorting and paging.

use std::collections::BTreeSet;

use lastrites_tests::{Console, Fleet, Swarm, step, until};

use super::admin;
use crate::records::{column, teardown_id};

/// The rows of every page, by following the links.
fn all_rows(console: &Console, path: &str) -> Vec<String> {
    let (mut rows, mut next) = (Vec::new(), Some(path.to_owned()));
    while let Some(current) = next {
        let page = console.get(&current).has_status(200);
        rows.extend(page.rows());
        let link = page.html.split_once(r#"">Next</a>"#).and_then(|(before, _)| before.rsplit('"').next());
        next = link.map(|query| format!("{}{}", path.split('?').next().unwrap(), query.replace("&amp;", "&")));
    }
    rows
}

#[test]
fn nodes_are_found_by_text_labels_and_state_and_sorted() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    fleet.cli.ok("runbook set db web.toml");
    let web = fleet.join_with("Web_1", "--runbook web --label role=web --label 'team=site ops'");
    let (mut offline, mut gone) = (fleet.join_with("web-1", "--runbook web --label role=web"), fleet.join("gone"));
    let db = fleet.join_with("db", "--runbook db");
    fleet.cli.ok("teardown gone");
    [&mut offline, &mut gone].into_iter().for_each(|agent| fleet.kill_agent(agent));
    let console = admin(&fleet);
    for (query, expected) in [
        ("", &[&web, &db, &offline][..]),
        ("sort=-name", &[&offline, &db, &web]),
        ("state=any&sort=-joined", &[&db, &gone, &offline, &web]),
        ("sort=link", &[&offline, &web, &db]),
        ("sort=runbook&state=in-service", &[&db, &web, &offline]),
        ("sort=-state&state=any", &[&gone, &web, &db, &offline]),
        ("q=+WEB+", &[&web, &offline]),
        ("q=b_1", &[&web]),
        ("q=%25", &[]),
        ("q=gone", &[&gone]),
        (&format!("q={}", db.instance_id.as_ref().unwrap()), &[&db]),
        ("selector=role%3Dweb&state=offline", &[&offline]),
        ("selector=role%3Dweb,+team%3D%22site+ops%22", &[&web]),
        ("runbook=db", &[&db]),
        ("selector=role", &[]),
        ("page=4294967295", &[]),
    ] {
        let ids: Vec<_> = expected.iter().map(|agent| agent.id.as_str()).collect();
        assert_eq!(console.get(&format!("/nodes?{query}")).has_status(200).rows(), ids, "{query}");
    }
    for path in [
        "/nodes?page=x",
        "/nodes?q=%00",
        "/nodes/web",
        "/runs?after=x",
        "/runs?kind=x",
        "/audit?since=today",
        "/confirm?do=tear-down",
    ] {
        console.get(path).has_status(400).shows("<main");
    }
    console.get("/nowhere").has_status(404).shows("<main");
}

#[test]
fn paging_shows_each_node_run_and_audit_entry_once() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let swarm = Swarm::start(&fleet.cli.token("--runbook web --label role=web"), 101);
    until("all have joined", || swarm.has_linked(1));
    fleet.cli.ok("teardown --selector role=web --yes");
    let console = admin(&fleet);
    let nodes = all_rows(&console, "/nodes?sort=state&selector=role%3Dweb");
    assert_eq!(
        (nodes.len(), BTreeSet::from_iter(nodes)),
        (101, BTreeSet::from_iter(column(&fleet.cli.json("node list"), "id")))
    );
    assert_eq!(all_rows(&console, "/runs?state=succeeded"), column(&fleet.cli.json("run list --limit 500"), "id"));
    assert_eq!(all_rows(&console, "/audit"), Vec::from_iter(column(&fleet.cli.json("audit"), "id").into_iter().rev()));
    console.get("").shows(">101</text>");
}

#[test]
fn runs_and_the_audit_trail_are_filtered() {
    let fleet = Fleet::new(&[step("stop", "[ $LASTRITES_NODE_NAME = good ] || gate $LASTRITES_NODE_NAME")]);
    let ([good, slow], console) = (["good", "slow"].map(|name| fleet.join(name)), admin(&fleet));
    for command in ["rehearse good", "teardown good", "teardown slow --detach"] {
        fleet.cli.ok(command);
    }
    fleet.cli.env("LASTRITES_API_KEY", "wrong").run("whoami").exits(4);
    let [done, running] = [&good, &slow].map(|agent| teardown_id(&fleet.cli, &agent.id));
    assert_eq!(console.get("/runs").rows(), [running.as_str(), &done]);
    assert_eq!(console.get("/runs?state=in-progress").rows(), [running.as_str()]);
    assert_eq!(console.get("").rows(), [running.as_str()]);
    assert_eq!(console.get(&format!("/runs?kind=teardown&node={}", good.id)).rows(), [done.as_str()]);

    assert_eq!(console.get("/runs?node=slow").rows(), [running.as_str()]);

    let count = |query: &str| console.get(&format!("/audit?{query}")).has_status(200).rows().len();
    let times = column(&fleet.cli.json("audit"), "at");
    let days = format!("since={}&until={}", &times[0][..10], &times[times.len() - 1][..10]);
    let queries =
        ["refused=true", "actor=ANONYMOUS", &format!("q={done}"), &days, "until=2000-01-01", "since=2999-01-01"];
    assert_eq!(queries.map(count), [1, 1, 1, times.len(), 0, 0]);
    assert_eq!(count(&format!("node={}&actor=key:admin", good.id)), 2);
}
