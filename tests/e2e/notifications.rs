//! Notifications, as their receivers see them.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;

use base64::prelude::{BASE64_STANDARD, Engine};
use lastrites_tests::{
    Agent, Cli, Controller, Fleet, MockServer, Request, Site, Step, Swarm, eventually, example, status, step, text,
    until,
};
use ring::hmac;
use serde_json::{Value, json};

use crate::https::Https;

const KEY: &[u8] = b"twenty-four bytes of key";

/// A controller with one receiver of each of these formats. Each has its name as its path.
fn fleet(formats: &[&str], steps: &[Step]) -> (Fleet, SocketAddr) {
    let site = Site::new();
    let (address, mut controller) = (site.address(), Controller::new(&site.host()));
    site.write("webhook", format!("whsec_{}\n", BASE64_STANDARD.encode(KEY)));
    site.write("pagerduty", "integration-key\n");
    for name in formats {
        let secret = if *name == "slack" { String::new() } else { format!("secret_file = '{name}'") };
        controller.config +=
            &format!("[notifications.{name}]\nformat = '{name}'\nurl = 'http://{address}/{name}'\n{secret}\n");
    }
    (Fleet::start(controller, steps), address)
}

fn accepting(address: SocketAddr) -> MockServer {
    MockServer::start(address, |_, _| status(200))
}

fn body(request: &Request) -> Value {
    serde_json::from_str(&request.body).unwrap()
}

/// Waits until the receiver has this many requests, and returns all of them.
#[track_caller]
fn received(server: &MockServer, name: &str, count: usize) -> Vec<Request> {
    eventually(&format!("{name} has {count} requests"), || {
        let own: Vec<_> = server.requests().into_iter().filter(|it| it.line == format!("POST /{name}")).collect();
        (own.len() >= count).then_some(own)
    })
}

fn types(requests: &[Request]) -> Vec<String> {
    requests.iter().map(|request| text(&body(request)["type"])).collect()
}

#[test]
fn a_failed_teardown_and_its_recovery_reach_each_format_with_no_output_and_the_name_as_text() {
    let failing = step("stop", "echo confidential $WORD; test -e $SITE/works").with("secrets = ['WORD']");
    let (fleet, address) = fleet(&["webhook", "slack", "pagerduty"], &[failing]);
    let server = accepting(address);
    fleet.cli.sh("echo hunter2hunter2 | lastrites secret set WORD").exits(0);
    let mut agent = fleet.agent("web");
    agent.name = "<!channel>&<http://x|y>".to_owned();
    fleet.connect(&mut agent);
    fleet.cli.run(&format!("teardown {}", agent.id)).exits(1);
    received(&server, "webhook", 1);
    fleet.site.write("works", "");
    fleet.cli.ok(&format!("teardown {}", agent.id));

    let hooks = received(&server, "webhook", 2);
    assert_eq!(types(&hooks), ["run_failed.firing", "run_failed.resolved"]);
    let alert = &body(&hooks[0])["data"]["alerts"][0];
    assert_eq!(
        [&alert["node_id"], &alert["host"], &alert["step"]],
        [&json!(agent.id), &json!(agent.name), &json!("stop")]
    );
    for request in &hooks {
        let [id, time, signature] =
            ["id", "timestamp", "signature"].map(|it| request.header(&format!("webhook-{it}")).unwrap());
        let signature = BASE64_STANDARD.decode(signature.strip_prefix("v1,").unwrap()).unwrap();
        hmac::verify(
            &hmac::Key::new(hmac::HMAC_SHA256, KEY),
            format!("{id}.{time}.{}", request.body).as_bytes(),
            &signature,
        )
        .unwrap();
    }
    let [trigger, resolve] = [0, 1].map(|at| body(&received(&server, "pagerduty", 2)[at]));
    assert_eq!(
        [&trigger["event_action"], &resolve["event_action"], &resolve["routing_key"]],
        ["trigger", "resolve", "integration-key"]
    );
    assert!(trigger["dedup_key"].is_string() && trigger["dedup_key"] == resolve["dedup_key"]);
    let url = fleet.cli.list("run")[0]["url"].as_str().unwrap().to_owned();
    assert_eq!([&body(&hooks[0])["data"]["url"], &trigger["links"][0]["href"]], [&json!(url); 2]);
    for message in received(&server, "slack", 2) {
        assert!(message.body.contains("&lt;!channel&gt;") && message.body.contains(&format!("<{url}|")));
        assert_eq!(message.body.matches('<').count(), 1);
    }
    assert!(server.requests().iter().all(|it| !it.body.contains("confidential") && !it.body.contains("hunter2")));
}

#[test]
fn a_missing_tool_on_one_host_of_100_makes_one_notification_despite_an_outage_and_a_restart() {
    let (mut fleet, address) = fleet(&["webhook"], &[]);
    let check = format!("check = 'PATH={}/$LASTRITES_NODE_NAME drain-tool'", fleet.site.dir().display());
    fleet.set("web", "rehearse_every = '15s'", &[step("drain", "").with(&check)]);
    let token = fleet.cli.token("--runbook web");
    let tool = |number: usize| fleet.site.path(format!("web-{number}/drain-tool"));
    let mut agents = Vec::new();
    for number in 0..100 {
        fs::create_dir(tool(number).with_file_name("")).unwrap();
        symlink("/bin/true", tool(number)).unwrap();
        agents.push(Agent::new(&fleet.site.host(), &format!("web-{number}"), &token));
        agents[number].start();
    }
    agents.iter_mut().for_each(Agent::wait_connected);
    fleet.cli.ok("rehearse web-42");
    fleet.cli.ok("status");

    let missing = tool(42);
    fs::remove_file(&missing).unwrap();
    let status = eventually("the status has a finding", || {
        Some(fleet.cli.run("status --json")).filter(|it| !it.status.success())
    })
    .json();
    assert_eq!((&status["ready"], &status["findings"][0]["subject"]), (&json!(99), &json!("web-42")));
    until("a delivery has failed", || fleet.cli.list("notification")[0]["error"].is_string());
    fleet.controller.kill();
    fleet.controller.start();
    let server = accepting(address);
    assert_eq!(body(&received(&server, "webhook", 1)[0])["data"]["alerts"][0]["host"], "web-42");

    fleet.cli.run("rehearse web-42").exits(1);
    symlink("/bin/true", missing).unwrap();
    assert_eq!(types(&received(&server, "webhook", 2)), ["rehearsal_failed.firing", "rehearsal_failed.resolved"]);
}

#[test]
fn five_hundred_failures_make_a_summary_and_a_receiver_that_hangs_delays_no_teardown() {
    let (fleet, address) = fleet(&["webhook"], &[]);
    let (release, held) = std::sync::mpsc::channel::<()>();
    let server = MockServer::start(address, move |_, _| held.recv().err().and_then(|_| status(200)));
    fleet.set("web", "", &[step("stop", "").with("secrets = ['unset']")]);
    let swarm = Swarm::start(&fleet.cli.token("--runbook web --label role=web"), 500);
    until("all have joined", || swarm.has_linked(1));
    fleet.cli.run("teardown --selector role=web --yes").exits(1);
    received(&server, "webhook", 1);

    fleet.set("other", "", &[step("stop", "")]);
    let _agent = fleet.join_with("other", "--runbook other");
    fleet.cli.ok("teardown other");
    drop(release);

    let distinct = eventually("every failure is reported", || {
        let mut requests = server.requests();
        requests.dedup_by_key(|request| request.header("webhook-id").map(str::to_owned));
        let total: u64 = requests.iter().map(|request| body(request)["data"]["count"].as_u64().unwrap()).sum();
        (total == 500).then_some(requests.len())
    });
    // A slow machine may take longer than one summary waits.
    assert!(distinct <= 8, "{distinct}");
}

#[test]
fn an_unknown_outcome_a_conflict_and_a_missed_teardown_each_notify() {
    let (fleet, address) = fleet(&["webhook"], &[step("stop", "gate hold")]);
    let server = accepting(address);
    let (_unknown, mut lost) = (fleet.join("unknown"), fleet.join("lost"));
    let mut teardown = fleet.cli.spawn("teardown unknown");
    fleet.site.gate("hold").kill_step();
    teardown.wait().exits(5);
    fleet.kill_agent(&mut lost);
    fleet.cli.run(&format!("notice create {} --action terminated", lost.id)).exits(3);
    let twins = ["first", "second"].map(|name| {
        let mut agent = fleet.agent(name);
        agent.instance_id = Some("i-1".to_owned());
        fleet.connect(&mut agent);
        agent
    });
    let mut seen = types(&received(&server, "webhook", 3));
    seen.sort();
    assert_eq!(seen, ["conflict.firing", "missed.firing", "needs_decision.firing"]);

    fleet.cli.ok(&format!("node forget {}", twins[1].id));
    assert_eq!(types(&received(&server, "webhook", 4))[3..], ["conflict.resolved"]);
}

#[test]
fn a_test_says_whether_the_receiver_accepts_it() {
    let (fleet, address) = fleet(&["pagerduty"], &[]);
    let server = MockServer::start(address, |_, before| status(if before == 0 { 400 } else { 202 }));
    fleet.cli.fails("notification test pagerduty", 1, "delivery-failed").mentions("400");
    fleet.cli.ok("notification test pagerduty");
    assert_eq!(
        Vec::from_iter(server.requests().iter().map(|it| text(&body(it)["event_action"])))[1..],
        ["trigger", "resolve"]
    );
    fleet.cli.fails("notification test nobody", 2, "not-found");
}

#[test]
fn a_receiver_that_cannot_work_stops_the_controller_at_its_start() {
    let site = Site::new();
    site.write("short", "whsec_c2hvcnQ=");
    for (settings, named) in [
        ("format = 'webhook'\nurl = 'http://127.0.0.1:1'", "secret_file"),
        ("format = 'webhook'\nurl = 'http://127.0.0.1:1'\nsecret_file = 'short'", "24"),
        ("format = 'slack'", "url"),
        ("format = 'slack'\nurl = 'hooks.example'", "https://"),
        ("format = 'slack'\nurl = 'http://127.0.0.1:1'\nalerts = ['failed']", "run-failed"),
        ("format = 'teams'", "pagerduty"),
    ] {
        let mut controller = Controller::new(&site.host());
        controller.config = format!("[notifications.team]\n{settings}\n");
        controller.spawn().wait().exits(2).mentions(named);
    }
}

#[test]
fn the_manuals_receivers_work_and_its_payload_has_the_real_fields() {
    let site = Site::new();
    let (address, mut controller) = (site.address(), Controller::new(&site.host()));
    let server = accepting(address);
    site.write("slack.url", format!("http://{address}/chat\n"));
    site.write("pagerduty.key", "key");
    let local = format!("url = 'http://{address}/on-call'\nalerts =");
    let config = example("readiness", "[notifications.chat]").replace("alerts =", &local);
    controller.config =
        config.replace("https://inventory.example.com/hooks/lastrites", &format!("http://{address}/inventory"));
    let lines = example("readiness", "notification test");
    let (before, after) = lines.split_once('\n').unwrap();
    let openssl = format!("openssl() {{ echo {}; }}", BASE64_STANDARD.encode([7; 32]));
    Cli::new(&site.host()).sh(&format!("{openssl}\n{before}")).exits(0);
    let fleet = Fleet::start(controller, &[step("stop", "false")]);
    fleet.cli.sh(after).exits(0);

    let _agent = fleet.join("web-1");
    fleet.cli.run("teardown web-1").exits(1);
    received(&server, "chat", 1);
    received(&server, "on-call", 1);
    // It is for another namespace, and has only the test and its resolution.
    let tests = received(&server, "inventory", 2);
    assert_eq!(types(&tests), ["test.firing", "test.resolved"]);
    let fields = |body: Value| {
        [&body, &body["data"], &body["data"]["alerts"][0]]
            .map(|it| it.as_object().unwrap().keys().cloned().collect::<BTreeSet<_>>())
    };
    assert_eq!(
        fields(body(&tests[0])),
        fields(serde_json::from_str(&example("readiness", "run_failed.firing")).unwrap())
    );
}

#[test]
fn the_alert_of_a_run_that_is_given_up_is_resolved() {
    let (fleet, address) = fleet(&["webhook"], &[step("stop", "false"), step("leave", "false").with("when = 'drain'")]);
    let (server, agent) = (accepting(address), fleet.join("web-1"));
    fleet.cli.run("node drain web-1").exits(1);
    fleet.cli.run("run start web-1 --runbook web").exits(1);
    received(&server, "webhook", 2);
    let https = Https::new(&fleet.controller);
    for _ in 0..2 {
        https.call("POST", &format!("/v1/nodes/{}/drain", agent.id), r#"{"options":{"request_id":"once"}}"#);
        until("the drain has failed", || fleet.cli.list("run").iter().all(|run| run["state"] == "failed"));
        assert!(https.get("/metrics").body.contains("lastrites_alerts{kind=\"run-failed\"} 2"));
    }
    fleet.cli.ok(&format!("run cancel {}", text(&fleet.cli.list("run")[0]["id"])));
    fleet.cli.ok("node resume web-1");
    assert!(https.get("/metrics").body.contains("lastrites_alerts{kind=\"run-failed\"} 0"));
    assert_eq!(types(&received(&server, "webhook", 3))[2], "run_failed.resolved");
}
