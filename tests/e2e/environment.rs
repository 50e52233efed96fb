//! A step's environment, the vars and runbook that a node keeps, and untrusted text in names and vars.

use std::collections::BTreeMap;

use lastrites_tests::{Controller, Fleet, Site, step};
use nix::unistd::{Uid, User};
use serde_json::json;

use crate::records::{changes_nothing, teardown_id};

#[test]
fn a_step_starts_in_the_root_directory_with_no_stdin_a_login_environment_and_the_runs_variables() {
    let show = "env; echo cwd=$(pwd); echo stdin=$(cat)";
    let user = User::from_uid(Uid::effective()).unwrap();
    for side in ["node", "controller"] {
        let leaky = Site::new().host().env("CLOUD_SECRET", "hunter2");
        let fleet = Fleet::start(Controller::new(&leaky), &[]);
        fleet.set("web", "[vars]\ndata-dir = '/data'", &[step("show", show).with(&format!("on = '{side}'"))]);
        let mut agent = fleet.agent_on(&leaky, "web-1");
        fleet.connect(&mut agent);

        let output = fleet.cli.ok("teardown web-1 --reason taint").never_says("hunter2").stdout;
        let seen: BTreeMap<_, _> = output.lines().filter_map(|line| line.split_once('=')).collect();
        let run = teardown_id(&fleet.cli, &agent.id);
        let ours: Vec<_> =
            seen.iter().filter_map(|(name, value)| Some((name.strip_prefix("LASTRITES_")?, *value))).collect();
        let expected = [
            ("INSTANCE_ID", agent.instance_id.as_deref().unwrap()),
            ("NODE_ID", &agent.id),
            ("NODE_NAME", "web-1"),
            ("REASON", "taint"),
            ("RUN_ID", &run),
            ("STEP", "show"),
            ("VAR_DATA_DIR", "/data"),
        ];
        assert_eq!(ours, expected, "on the {side}");
        assert_eq!((seen["cwd"], seen["stdin"]), ("/", ""));
        assert!(seen["PATH"].split(':').any(|dir| dir == "/usr/bin"));
        // A container may run the tests under an id that has no account.
        if let Some(user) = &user {
            assert_eq!((seen["USER"], seen["HOME"]), (user.name.as_str(), user.dir.to_str().unwrap()));
        }
    }
}

#[test]
fn vars_reach_the_node_on_every_change_and_stay_on_its_disk() {
    let mut fleet = Fleet::new(&[]);
    let steps = [step("stop", "true")];
    fleet.set("web", "[vars]\nmount = '/default'\nport = 80", &steps);
    let mut agent = fleet.agent("web-1");
    let mut early = agent.command("vars --wait mount");
    fleet.connect(&mut agent);
    assert_eq!(early.wait().exits(0).json(), json!({ "mount": "/default", "port": "80" }));

    agent.command("vars --wait volume --timeout 10ms").wait().exits(1).says("volume");
    let mut waiting = agent.command("vars --wait volume");
    fleet.cli.ok("node set web-1 --var volume=vol-1 --var mount=/own");
    assert_eq!(waiting.wait().exits(0).json(), json!({ "mount": "/own", "port": "80", "volume": "vol-1" }));

    fleet.set("web", "[vars]\nmount = '/newer'\nadded = 'yes'", &steps);
    agent.command("vars --wait added").wait().exits(0);
    agent.kill();
    fleet.controller.kill();
    let stored = agent.command("vars --json").wait().exits(0).json();
    assert_eq!(stored, json!({ "mount": "/own", "added": "yes", "volume": "vol-1" }));
}

#[test]
fn hostile_names_and_vars_are_never_interpreted() {
    let save = r#"printf '%s|%s|%s' "$LASTRITES_NODE_NAME" "$LASTRITES_INSTANCE_ID" "$LASTRITES_VAR_X" >$SITE/$LASTRITES_STEP"#;
    let mut fleet = Fleet::new(&[step("node", save), step("controller", save).on_controller()]);
    let touch = format!("touch {}", fleet.site.path("injected").display());
    let name = format!("$({touch})'\"; \x1b[2J\n{{{{ vars.x }}}}");
    let (instance_id, var) = ("../../x' OR '1'='1", format!("`{touch}`\n\"; {touch} #\\ %s größe"));

    let mut agent = fleet.agent(&name);
    agent.instance_id = Some(instance_id.to_owned());
    fleet.connect(&mut agent);
    fleet.cli.run_args(["node", "set", instance_id, "--var", &format!("x={var}")]).exits(0).never_says("\x1b");
    fleet.cli.run_args(["teardown", instance_id]).exits(0).never_says("\x1b");

    for side in ["node", "controller"] {
        assert_eq!(fleet.site.read(side), format!("{name}|{instance_id}|{var}"));
    }
    assert!(!fleet.site.path("injected").exists());
    assert_eq!(fleet.cli.node(&agent.id)["name"], name);
    for line in ["node list", "run list", &format!("run show {}", teardown_id(&fleet.cli, &agent.id))] {
        fleet.cli.ok(line).never_says("\x1b[2J").never_says("\n{{");
    }
    fleet.controller.stop().never_says("\x1b[2J").never_says("\n{{");
}

#[test]
fn nodes_keep_using_a_deleted_runbook() {
    let mut fleet = Fleet::new(&[step("stop", "echo old")]);
    let agent = fleet.join("web-1");
    fleet.set("web", "", &[step("stop", "echo last")]);
    assert_eq!(fleet.cli.json("runbook delete web")["node_count"], 1);
    changes_nothing(&fleet.cli, || drop(fleet.cli.fails("token create --runbook web", 2, "not-found")));
    fleet.controller.restart();
    assert_eq!(fleet.cli.ok("teardown web-1").stdout, "last\n");
    assert_eq!(agent.ran(), ["stop"]);
}
