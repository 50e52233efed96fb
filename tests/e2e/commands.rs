//! Each command's text output, JSON output and exit codes.

use lastrites_tests::{Cli, Fleet, Site, step, text};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::records::{changes_nothing, column, teardown_id, wait_for_steps};

#[test]
fn a_runbook_is_set_shown_listed_and_deleted() {
    let fleet = Fleet::new(&[]);
    let cli = &fleet.cli;
    assert_eq!(cli.json("runbook list"), json!([]));
    fleet.site.write("one.sh", "echo one\n");
    fleet.site.write("two.sh", "echo two\n");

    cli.ok("runbook set web one.sh").says("web").says("1");
    assert_eq!(cli.json("runbook set web one.sh")["version"], 1, "the same text is not a new version");
    assert_eq!(cli.json("runbook set web two.sh")["version"], 2);
    assert_eq!(cli.ok("runbook show web").stdout, "echo two\n");
    assert_eq!(cli.json("runbook show web")["source"]["text"], "echo two\n");
    cli.ok("runbook set db one.sh");
    cli.ok("runbook list").says("web").says("db");
    assert_eq!(column(&cli.json("runbook list"), "name"), ["db", "web"]);

    cli.ok("runbook delete web").says("web");
    assert_eq!(cli.json("runbook delete db")["name"], "db");
    cli.fails("runbook show web", 2, "not-found").mentions("web");
    cli.fails("runbook delete web", 2, "not-found");
}

#[test]
fn a_runbook_is_checked_with_no_controller() {
    let site = Site::new();
    site.write("web.toml", "[[step]]\nname = 'stop'\nrun = 'true'\n");
    let cli = Cli::new(&site.host());
    cli.ok("runbook check web.toml").says("web.toml");
    assert_eq!(column(&cli.json("runbook check web.toml")["steps"], "name"), ["stop"]);
}

#[test]
fn a_token_is_shown_once_then_listed_and_revoked() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let cli = &fleet.cli;
    let plain = cli.ok("token create --runbook web").stdout;
    assert!(plain.starts_with("lrt1_") && plain.split_whitespace().count() == 1, "{plain}");
    let created = cli.json("token create --runbook web --label role=db --ttl never --uses 3 --name-pattern 'db-*'");
    let id = text(&created["id"]);

    cli.ok("token list").says(&id).says("role=db").never_says(plain.trim());
    cli.ok("token list --json").never_says(plain.trim()).never_says(&text(&created["token"]));
    let (permanent, expiring): (Vec<_>, Vec<_>) = cli.list("token").into_iter().partition(|token| token["id"] == id);
    assert!(permanent[0]["expires_at"].is_null() && permanent[0]["uses"] == 3);
    assert!(expiring[0]["expires_at"].is_string() && expiring[0]["uses"].is_null());

    cli.ok(&format!("token revoke {id}")).says(&id);
    assert!(cli.list("token").iter().any(|token| token["id"] == id && token["state"] == "revoked"));
    assert_eq!(cli.json(&format!("token revoke {}", text(&expiring[0]["id"])))["state"], "revoked");
    cli.run(&format!("token revoke {plain}")).exits(2).never_says(plain.trim());
}

#[test]
fn a_node_is_listed_shown_and_changed() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    fleet.set("db", "", &[step("dump", "true")]);
    let (cli, agent) = (&fleet.cli, fleet.join_with("web-1", "--runbook web --label role=web"));

    let node = &cli.list("node")[0];
    let expected = json!({
        "id": agent.id, "name": "web-1", "instance_id": agent.instance_id, "connected": true,
        "state": "in-service", "labels": { "role": "web" }, "runbook": "web",
    });
    expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&node[field], value, "{field}"));
    for identifier in [&agent.id, &agent.name, agent.instance_id.as_ref().unwrap()] {
        assert_eq!(&cli.node(identifier), node);
    }
    assert_eq!(&cli.json("node wait web-1"), node);
    for command in ["node list", "node show web-1", "node wait web-1"] {
        cli.ok(command).says(&agent.id).says("in-service");
    }

    cli.ok("node set web-1 --label zone=a --var mount=/data --var old=1").says("zone=a");
    let changed = cli.json("node set web-1 --runbook db --unset-label role --unset-var old");
    assert_eq!((&changed["labels"], &changed["vars"]), (&json!({ "zone": "a" }), &json!({ "mount": "/data" })));
    cli.ok("teardown web-1");
    assert_eq!(agent.ran(), ["dump"]);

    assert_eq!(cli.json(&format!("node revive {}", agent.id))["state"], "in-service");
    assert_eq!(cli.json("node forget web-1")["id"], agent.id);
    assert_eq!(cli.json("node list"), json!([]));
}

#[test]
fn node_wait_returns_when_the_node_joins_and_exits_3_if_it_does_not() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let mut waiting = fleet.cli.spawn("node wait web-1");
    fleet.cli.fails("node wait web-1 --timeout 50ms", 3, "unknown-node").mentions("web-1");
    assert!(waiting.is_running());

    let mut agent = fleet.join("web-1");
    waiting.wait().exits(0).says(&agent.id);
    fleet.kill_agent(&mut agent);
    fleet.cli.fails("node wait web-1 --timeout 50ms", 3, "node-unreachable");
}

#[test]
fn a_run_is_listed_shown_and_its_output_read_again() {
    let fleet = Fleet::new(&[step("stop", "echo stopped"), step("forget", "echo forgotten").on_controller()]);
    let (cli, agent) = (&fleet.cli, fleet.join("web-1"));
    let results = cli.json("teardown web-1 --reason replace");
    let (run, id) = (&results[0]["run"], teardown_id(cli, &agent.id));
    assert_eq!((&run["state"], &run["reason"]), (&json!("succeeded"), &json!("replace")));

    assert_eq!(&cli.json(&format!("run show {id}")), run);
    assert_eq!(cli.json(&format!("run list --node {}", agent.id)), json!([run]));
    cli.ok("run list").says(&id).says("succeeded");
    cli.ok(&format!("run show {id}")).says("forget").says("succeeded");
    assert_eq!(cli.ok(&format!("run logs {id}")).stdout, "stopped\nforgotten\n");
    assert_eq!(column(&cli.json(&format!("run logs {id}")), "output"), ["stopped\n", "forgotten\n"]);
    cli.fails(&format!("run cancel {id}"), 2, "invalid").mentions_all(&[&id, "succeeded"]);
}

#[test]
fn a_detached_teardown_is_accepted_and_can_be_followed() {
    let fleet = Fleet::new(&[step("stop", "gate hold; echo stopped")]);
    let agent = fleet.join("web-1");
    let id = fleet.cli.ok("teardown web-1 --detach").stdout;
    assert_eq!(fleet.cli.json("teardown web-1 --detach")[0]["run"]["exit_code"], json!(null));
    assert_eq!(fleet.cli.node(&agent.id)["state"], "tearing-down");

    let mut following = fleet.cli.spawn(&format!("run logs {id} --follow"));
    fleet.site.gate("hold").open();
    assert_eq!(following.wait().exits(0).stdout, "stopped\n");
    assert_eq!(fleet.cli.node(&agent.id)["state"], "torn-down");
}

#[test]
fn a_dry_run_shows_the_steps_and_changes_nothing() {
    let fleet = Fleet::new(&[step("stop", "true"), step("forget", "true").on_controller()]);
    let agent = fleet.join("web-1");
    changes_nothing(&fleet.cli, || {
        fleet.cli.ok("teardown web-1 --dry-run --skip stop").says("stop").says("forget");
        let steps = &fleet.cli.json("teardown web-1 --dry-run --skip stop")[0]["run"]["steps"];
        assert_eq!(column(steps, "state"), ["skipped", "pending"]);
        let steps = &fleet.cli.json("teardown web-1 --dry-run")[0]["run"]["steps"];
        assert_eq!(column(steps, "name"), ["stop", "forget"]);
    });
    fleet.cli.ok("teardown web-1");
    changes_nothing(&fleet.cli, || drop(fleet.cli.ok(&format!("teardown {} --restart --dry-run", agent.id))));
    assert_eq!(agent.ran(), ["stop", "forget"]);
}

#[test]
fn an_interrupted_caller_does_not_exit_0_and_the_run_continues() {
    let fleet = Fleet::new(&[step("stop", "echo stopping; gate hold"), step("last", "true")]);
    let agent = fleet.join("web-1");
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut teardown = fleet.cli.spawn("teardown web-1");
        teardown.wait_for("stopping");
        teardown.signal(signal);
        assert!(!teardown.wait().status.success());
    }
    fleet.site.gate("hold").open();
    wait_for_steps(&fleet.cli, &agent.id, &["succeeded"; 2]);
}

#[test]
fn several_nodes_exit_with_the_highest_code_and_each_has_its_own() {
    let fleet = Fleet::new(&[step("stop", "[ $LASTRITES_NODE_NAME = good ]")]);
    let (_good, _bad) = (fleet.join("good"), fleet.join("bad"));
    let results = fleet.cli.run("teardown good nobody bad --json").exits(3).json();
    let codes: Vec<_> = results.as_array().unwrap().iter().map(|result| &result["exit_code"]).collect();
    assert_eq!(codes, [0, 3, 1]);
    fleet.cli.run("teardown nobody bad --missing-ok").exits(1);
    fleet.cli.ok("teardown nobody --missing-ok").says("nobody");
}

#[test]
fn an_error_has_the_same_exit_code_with_and_without_json() {
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    let fails = |cli: &Cli, line: &str, code: i32| {
        let as_text = cli.run(line).exits(code);
        assert!(as_text.stdout.is_empty() && !as_text.stderr.is_empty(), "{line}");
        assert_eq!(cli.run(&format!("--json {line}")).exits(code).json()["error"]["exit_code"], code, "{line}");
    };
    for line in ["frobnicate", "teardown", "runbook set web missing.sh", "run show run-0000000000000000"] {
        fails(&fleet.cli, line, 2);
    }
    for line in ["node show x", "node revive x", "node forget x", "node set x --var a=b", "run start x --runbook web"] {
        fails(&fleet.cli, line, 3);
    }
    fleet.controller.stop();
    for line in ["node list", "token list", "runbook list", "run list", "teardown --selector a=b --yes"] {
        fails(&fleet.cli, line, 4);
    }
    fleet.cli.run("teardown x --missing-ok").exits(4);
    fleet.cli.run("rehearse x").exits(4);
}

#[test]
fn completions_list_the_commands() {
    let cli = Cli::new(&Site::new().host());
    for shell in ["bash", "zsh", "fish"] {
        let script = cli.ok(&format!("completions {shell}")).says("teardown").stdout;
        assert_eq!(cli.json(&format!("completions {shell}"))["script"], script);
    }
}

#[test]
fn serve_and_the_agent_each_print_one_document_once_they_are_up() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let address = fleet.site.address();
    let mut serve = fleet.cli.spawn(&format!("serve --data-dir other --listen {address} --json"));
    serve.wait_for("admin_config");
    assert_eq!(serve.terminate().exits(0).json()["listen"], address.to_string());

    let agent = fleet.agent("web-1");
    fleet.site.write("token", agent.token.as_ref().unwrap());
    let mut run = agent.command("run --json --name web-1 --instance-id i-1 --token-file token");
    run.wait_for("node_id");
    assert_eq!(run.terminate().exits(0).json()["node_id"], fleet.cli.json("node list")[0]["id"]);
}

#[test]
fn the_agents_status_exits_0_only_while_it_is_connected() {
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    let mut agent = fleet.agent("web-1");
    agent.command("status").wait().exits(2).mentions("--state-dir");
    fleet.connect(&mut agent);
    agent.command("status").wait().exits(0).says(&agent.id);
    agent.kill();
    assert_eq!(agent.command("status --json").wait().exits(4).json()["running"], false);

    fleet.controller.kill();
    agent.start();
    agent.wait_disconnected();
    agent.command("status").wait().exits(4).says(&fleet.controller.listen.to_string());
}
