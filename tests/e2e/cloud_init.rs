//! User-data, and the agents that it downloads. Running it takes a real host: see the VM suite.

use std::fs;

use lastrites_protocol::Token;
use lastrites_tests::{Controller, Fleet, Site, agent_binary, step, text};
use serde_json::json;

use crate::https::Https;
use crate::records::changes_nothing;

/// Nothing here dials it.
const ADVERTISED: &str = "lastrites.invalid:7422";
const ARCH: &str = std::env::consts::ARCH;

/// Its agents are those in the site's folder `agents`, which begins empty.
fn fleet(advertise: &[&str]) -> Fleet {
    let site = Site::new();
    fs::create_dir(site.path("agents")).unwrap();
    let mut controller = Controller::new(&site.host());
    controller.advertise = advertise.iter().map(ToString::to_string).collect();
    controller.agent_dir = Some(site.path("agents"));
    Fleet::start(controller, &[step("stop", "true")])
}

fn add_agent(fleet: &Fleet) {
    std::os::unix::fs::symlink(agent_binary(), fleet.site.path("agents/lastrites-agent")).unwrap();
}

fn token_in(user_data: &str) -> &str {
    user_data.lines().find(|line| line.starts_with("lrt1_")).unwrap()
}

#[test]
fn user_data_is_a_small_script_with_the_ca_and_a_token_that_grants_what_was_asked() {
    let fleet = fleet(&["127.0.0.1:7422", ADVERTISED]);
    let made = fleet.cli.ok("cloud-init --runbook web --label role=web --ttl never --uses 3");
    let script = &made.stdout;
    assert!(script.starts_with("#!/bin/sh\n") && script.len() < 4096, "{} bytes", script.len());
    assert!(script.contains(&fleet.site.read(fleet.controller.data_dir.join("ca.pem")).replace('\r', "")));
    assert!(script.contains(ADVERTISED) && !script.contains("127.0.0.1"));
    assert!(script.matches(token_in(script)).count() == 1 && !made.stderr.contains("lrt1_"));

    let (token, listed) = (token_in(script).parse::<Token>().unwrap(), &fleet.cli.list("token")[0]);
    assert_eq!(listed["id"], token.id.to_string());
    assert_eq!(json!([listed["labels"], listed["uses"], listed["expires_at"]]), json!([{ "role": "web" }, 3, null]));

    // `-n` only parses. The script that it carries is parsed on its own.
    let carried = script.split_once(">join.sh <<'END'\n").unwrap().1.split_once("\nEND\n").unwrap().0;
    for text in [script, carried] {
        fleet.site.write("script", text);
        fleet.site.host().spawn("sh", ["-n", "script"]).wait().exits(0);
    }
}

#[test]
fn no_token_is_made_for_user_data_that_could_not_work() {
    let fleet = fleet(&[ADVERTISED]);
    fleet.site.write("plain.yaml", "runcmd: [echo s3cret]\n");
    changes_nothing(&fleet.cli, || {
        for (flags, why) in [
            ("--merge plain.yaml", "must begin with #cloud-config"),
            ("--merge missing.yaml", "missing.yaml"),
            ("--merge /dev/zero", "limit"),
            ("--proxy socks5://me:s3cret@proxy.invalid", "expected http://"),
            (&format!("--no-proxy {}", "a.invalid,".repeat(100)), "under 4096"),
        ] {
            fleet.cli.run(&format!("cloud-init --runbook web {flags}")).exits(2).says(why).never_says("s3cret");
        }
    });
}

#[test]
fn a_controller_that_advertises_only_loopback_is_refused() {
    let fleet = fleet(&[]);
    let listen = fleet.controller.listen;
    changes_nothing(&fleet.cli, || {
        let refused = fleet.cli.run("cloud-init --runbook web").exits(2);
        assert_eq!(refused.says(&listen.to_string()).says("--advertise").stdout, "");
    });
}

#[test]
fn a_merged_document_holds_both_and_says_when_aws_would_refuse_it() {
    let fleet = fleet(&[ADVERTISED]);
    let own = "#cloud-config\nruncmd:\n- lastrites-agent vars --wait role\n";
    fleet.site.write("own.yaml", own);
    let merged = fleet.cli.ok("cloud-init --runbook web --merge own.yaml").never_says("AWS").stdout;
    assert!(merged.starts_with("Content-Type: multipart/mixed") && merged.contains(own));
    token_in(&merged).parse::<Token>().unwrap();

    fleet.site.write("merged", merged);
    fleet.cli.run("cloud-init --runbook web --merge merged").exits(2).says("already");
    fleet.site.write("large.yaml", own.to_owned() + &"- echo\n".repeat(2000));
    let large = fleet.cli.json("cloud-init --runbook web --merge large.yaml");
    assert!(large["warnings"].to_string().contains("16 KB") && text(&large["user_data"]).len() > 16 << 10);
    assert_eq!(large["runbook"], "web");
}

#[test]
fn final_modules_without_the_one_that_runs_our_script_are_warned_of_however_they_are_written() {
    let fleet = fleet(&[ADVERTISED]);
    for (config, is_warned_of) in [
        ("\"cloud_final_modules\":\n- \"phone-home\"", true),
        (r#"{"cloud_final_modules":["phone-home"]}"#, true),
        ("cloud_final_modules:\n- phone-home\n# - scripts-user", true),
        ("\"cloud_final_modules\":\n- \"scripts-user\"", false),
    ] {
        fleet.site.write("own.yaml", format!("#cloud-config\n{config}\n"));
        let warnings = fleet.cli.json("cloud-init --runbook web --merge own.yaml")["warnings"].to_string();
        assert_eq!(warnings.contains("scripts-user"), is_warned_of, "{config}");
    }
}

#[test]
fn an_agent_that_is_added_later_is_served_whole_with_no_key_and_no_restart() {
    let fleet = fleet(&[ADVERTISED]);
    let (anyone, path) = (Https::new(&fleet.controller).with_key(None), format!("/v1/agents/{ARCH}"));
    anyone.get(&path).is_refused(404, &format!("no agent for {ARCH}"));
    fleet.cli.ok("cloud-init --runbook web").says("warning: the controller has no agent");

    add_agent(&fleet);
    let agent = fs::read(agent_binary()).unwrap();
    assert!(anyone.download(&path) == agent);
    anyone.get("/v1/agents/riscv64").is_refused(404, &format!("no agent for riscv64, only for {ARCH}"));

    let controller = Https::new(&fleet.controller).get("/v1/controller").json();
    assert_eq!(controller["addresses"], json!([ADVERTISED]));
    let offer = &controller["agents"][0];
    assert_eq!(json!([offer["arch"], offer["bytes"]]), json!([ARCH, agent.len()]));
    let warned = fleet.cli.ok("cloud-init --runbook web").stderr.contains("dynamically linked");
    assert_eq!(offer["static"], !warned);
}

#[test]
fn a_missing_agent_is_reported_in_the_form_that_old_user_data_reads() {
    let fleet = fleet(&[ADVERTISED]);
    let body = Https::new(&fleet.controller).with_key(None).get("/v1/agents/a%22b").body;
    let message = body.split_once(r#""message":""#).unwrap().1.split('"').next().unwrap();
    assert!(body.starts_with(r#"{"er"#), "{body}");
    assert_eq!(message, "the controller has no agent for ab, nor for any other architecture");
}

#[test]
fn the_agent_beside_the_controller_is_offered_unless_a_folder_is_named_which_must_exist() {
    let fleet = Fleet::new(&[]);
    let agents = Https::new(&fleet.controller).get("/v1/controller").json()["agents"].take();
    assert!(agents.as_array().unwrap().iter().any(|offer| offer["arch"] == ARCH), "{agents}");

    let mut mistyped = Controller::new(&fleet.site.host());
    mistyped.agent_dir = Some(fleet.site.path("nowhere"));
    mistyped.spawn().wait().exits(2).says("--agent-dir");
}
