//! User data, and the agent binaries that it downloads. Running it needs a real host, so the VM suite does that.

use std::fs;

use lastrites_protocol::Token;
use lastrites_tests::{Controller, Fleet, Site, agent_binary, step, text};
use serde_json::json;

use crate::https::Https;
use crate::records::changes_nothing;

/// No test connects to this address.
const ADVERTISED: &str = "lastrites.invalid:7422";
const ARCH: &str = std::env::consts::ARCH;

/// The controller serves agents from the site's directory `agents`, which is empty at first.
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
fn user_data_is_a_small_script_with_the_ca_and_a_token_with_the_requested_settings() {
    let fleet = fleet(&["127.0.0.1:7422", ADVERTISED]);
    let created = fleet.cli.ok("cloud-init --runbook web --label role=web --ttl never --uses 3");
    let script = &created.stdout;
    assert!(script.starts_with("#!/bin/sh\n") && script.len() < 4096, "{} bytes", script.len());
    assert!(script.contains(&fleet.site.read(fleet.controller.data_dir.join("ca.pem")).replace('\r', "")));
    assert!(script.contains(ADVERTISED) && !script.contains("127.0.0.1"));
    assert!(script.matches(token_in(script)).count() == 1 && !created.stderr.contains("lrt1_"));

    let (token, listed) = (token_in(script).parse::<Token>().unwrap(), &fleet.cli.list("token")[0]);
    assert_eq!(listed["id"], token.id.to_string());
    assert_eq!(json!([listed["labels"], listed["uses"], listed["expires_at"]]), json!([{ "role": "web" }, 3, null]));

    // `-n` only parses. The embedded script is parsed separately.
    let embedded = script.split_once(">join.sh <<'END'\n").unwrap().1.split_once("\nEND\n").unwrap().0;
    for text in [script, embedded] {
        fleet.site.write("script", text);
        fleet.site.host().spawn("sh", ["-n", "script"]).wait().exits(0);
    }
}

#[test]
fn no_token_is_created_for_user_data_that_could_not_work() {
    let fleet = fleet(&[ADVERTISED]);
    fleet.site.write("plain.yaml", "runcmd: [echo s3cret]\n");
    changes_nothing(&fleet.cli, || {
        for (flags, cause) in [
            ("--merge plain.yaml", "#cloud-config"),
            ("--merge missing.yaml", "missing.yaml"),
            ("--merge /dev/zero", "4 MiB"),
            ("--proxy socks5://me:s3cret@proxy.invalid", "--proxy"),
            (&format!("--no-proxy {}", "a.invalid,".repeat(100)), "4096"),
        ] {
            fleet
                .cli
                .fails(&format!("cloud-init --runbook web {flags}"), 2, "invalid")
                .mentions(cause)
                .never_says("s3cret");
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
fn merged_user_data_contains_both_parts_and_warns_when_it_is_over_the_aws_limit() {
    let fleet = fleet(&[ADVERTISED]);
    let own = "#cloud-config\nruncmd:\n- lastrites-agent vars --wait role\n";
    fleet.site.write("own.yaml", own);
    assert!(!fleet.cli.json("cloud-init --runbook web --merge own.yaml")["warnings"].to_string().contains("AWS"));
    let merged = fleet.cli.ok("cloud-init --runbook web --merge own.yaml").stdout;
    assert!(merged.starts_with("Content-Type: multipart/mixed") && merged.contains(own));
    token_in(&merged).parse::<Token>().unwrap();

    fleet.site.write("merged", merged);
    fleet.cli.fails("cloud-init --runbook web --merge merged", 2, "invalid").mentions("already");
    fleet.site.write("large.yaml", own.to_owned() + &"- echo\n".repeat(2000));
    let large = fleet.cli.json("cloud-init --runbook web --merge large.yaml");
    assert!(large["warnings"].to_string().contains("AWS") && text(&large["user_data"]).len() > 16 << 10);
    assert_eq!(large["runbook"], "web");
}

#[test]
fn final_modules_without_scripts_user_cause_a_warning_in_any_yaml_style() {
    let fleet = fleet(&[ADVERTISED]);
    for (config, warns) in [
        ("\"cloud_final_modules\":\n- \"phone-home\"", true),
        (r#"{"cloud_final_modules":["phone-home"]}"#, true),
        ("cloud_final_modules:\n- phone-home\n# - scripts-user", true),
        ("\"cloud_final_modules\":\n- \"scripts-user\"", false),
    ] {
        fleet.site.write("own.yaml", format!("#cloud-config\n{config}\n"));
        let warnings = fleet.cli.json("cloud-init --runbook web --merge own.yaml")["warnings"].to_string();
        assert_eq!(warnings.contains("scripts-user"), warns, "{config}");
    }
}

#[test]
fn an_agent_binary_added_later_is_served_without_a_key_or_a_restart() {
    let fleet = fleet(&[ADVERTISED]);
    let (anonymous, path) = (Https::new(&fleet.controller).with_key(None), format!("/v1/agents/{ARCH}"));
    anonymous.get(&path).fails_with(404, "not-found").mentions(ARCH);
    fleet.cli.ok("cloud-init --runbook web").mentions("--agent-dir");

    add_agent(&fleet);
    let agent = fs::read(agent_binary()).unwrap();
    assert!(anonymous.download(&path) == agent);
    anonymous.get("/v1/agents/riscv64").fails_with(404, "not-found").mentions("riscv64").mentions(ARCH);

    let controller = Https::new(&fleet.controller).get("/v1/controller").json();
    assert_eq!(controller["addresses"], json!([ADVERTISED]));
    let served = &controller["agents"][0];
    assert_eq!(json!([served["arch"], served["bytes"]]), json!([ARCH, agent.len()]));
    let warned = fleet.cli.ok("cloud-init --runbook web").stderr.contains("--agent-dir");
    assert_eq!(served["static"], !warned);
}

#[test]
fn a_missing_agent_is_reported_in_the_format_that_released_user_data_parses() {
    let fleet = fleet(&[ADVERTISED]);
    let response = Https::new(&fleet.controller).with_key(None).get("/v1/agents/arch%2242");
    let body = &response.body;
    // The script takes the message up to the next quote, so the message must not contain one.
    let message = body.split_once(r#""message":""#).unwrap().1.split('"').next().unwrap();
    assert!(body.starts_with(r#"{"er"#), "{body}");
    assert_eq!(response.json()["error"]["message"], message);
    assert!(message.contains("arch42"), "{message}");
}

#[test]
fn the_agent_next_to_the_controller_is_served_by_default_and_agent_dir_must_exist() {
    let fleet = Fleet::new(&[]);
    let agents = Https::new(&fleet.controller).get("/v1/controller").json()["agents"].take();
    assert!(agents.as_array().unwrap().iter().any(|served| served["arch"] == ARCH), "{agents}");

    let mut mistyped = Controller::new(&fleet.site.host());
    mistyped.agent_dir = Some(fleet.site.path("nowhere"));
    mistyped.spawn().wait().exits(2).says("--agent-dir");
}
