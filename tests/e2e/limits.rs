//! Each limit, just under and just over it. Every program runs with a cap on its memory and CPU time.

use std::fmt::Write;

use lastrites_tests::{Agent, Cli, Controller, Finished, Fleet, Host, Site, Step, step};
use serde_json::json;

use crate::https::Https;
use crate::output::split_at_gap;
use crate::records::changes_nothing;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The cap is on CPU time, not wall time, so that load from other tests cannot trigger it.
fn capped(host: &Host, mebibytes: usize) -> Host {
    host.under(["sh", "-c", &format!(r#"ulimit -d {} && ulimit -t 30 && exec "$@""#, mebibytes << 10), "sh"])
}

/// The cap also applies to the fleet's CLI.
pub(crate) fn capped_fleet(steps: &[Step]) -> Fleet {
    // Limit the threads, because each thread's stack counts toward the cap.
    Fleet::start(Controller::new(&capped(&Site::new().host().env("TOKIO_WORKER_THREADS", "2"), 256)), steps)
}

/// The cap also applies to the agent's supervisors and steps.
fn capped_node(fleet: &Fleet, name: &str) -> Agent {
    let mut agent = fleet.agent_on(&capped(&fleet.site.host(), 64), name);
    fleet.connect(&mut agent);
    agent
}

/// A script of exactly `size` bytes: a comment, followed by the line `last`.
fn script_of(size: usize, last: &str) -> String {
    format!("{}\n{last}", "#".repeat(size - last.len() - 1))
}

fn set_pairs(fleet: &Fleet, flag: &str, pairs: impl IntoIterator<Item = (String, String)>) -> Finished {
    let flags = pairs.into_iter().map(|(name, value)| format!("--{flag}={name}={value}"));
    fleet.cli.run_args(["node", "set", "web-1"].map(str::to_owned).into_iter().chain(flags))
}

/// Vars whose names and values total `size` bytes.
fn vars_of(size: usize) -> Vec<(String, String)> {
    (0..4).map(|number| (format!("v{number}"), "x".repeat(size / 4 - 2))).collect()
}

#[test]
fn a_runbook_of_1_mib_runs_with_256_kib_of_vars_and_a_byte_more_is_refused() {
    let fleet = capped_fleet(&[]);
    fleet.set_file("web", "web.sh", script_of(MIB, "echo ${#LASTRITES_VAR_V3}"));
    let _agent = capped_node(&fleet, "web-1");
    set_pairs(&fleet, "var", vars_of(256 * KIB)).exits(0);

    changes_nothing(&fleet.cli, || {
        let too_large = script_of(MIB + 1, "true");
        fleet.site.write("web.sh", &too_large);
        fleet.cli.run("runbook set web web.sh").exits(2).mentions("1 MiB");
        fleet.site.write("half.sh", script_of(MIB / 2, "true"));
        fleet.site.write("web.toml", "[[step]]\nname = 'a'\nfile = 'half.sh'\n[[step]]\nname = 'b'\nfile = 'half.sh'");
        fleet.cli.run("runbook set web web.toml").exits(2).mentions("1 MiB");
        let source = json!({ "format": "script", "text": too_large });
        Https::new(&fleet.controller).call("PUT", "/v1/runbooks/web", source).fails_as_invalid().mentions("1 MiB");

        fleet.cli.run("node set web-1 --var a=").exits(2).mentions("256 KiB");
        fleet.cli.run("node set web-1 --label a=b").exits(2).mentions("256 KiB");
    });
    assert_eq!(fleet.cli.ok("teardown web-1").stdout, format!("{}\n", 64 * KIB - 2));
}

#[test]
fn a_runbook_may_have_200_steps_and_no_more() {
    let fleet = capped_fleet(&[]);
    let steps = |count| {
        (0..count).fold(String::new(), |mut text, number| {
            writeln!(text, "[[step]]\nname = 's{number}'\nrun = 'echo {number}'").unwrap();
            text
        })
    };
    fleet.set_file("web", "web.toml", steps(200));
    fleet.site.write("web.toml", steps(201));
    changes_nothing(&fleet.cli, || drop(fleet.cli.run("runbook set web web.toml").exits(2).mentions("200")));

    let _agent = capped_node(&fleet, "web-1");
    let skipped: String = (1..199).map(|number| format!(" --skip s{number}")).collect();
    assert_eq!(fleet.cli.ok(&format!("teardown web-1{skipped}")).stdout, "0\n199\n");
}

#[test]
fn output_far_over_every_memory_cap_is_truncated_to_8_mib() {
    let fleet = capped_fleet(&[step("talk", "head -c 400M <(yes $(printf %01023d 0))")]);
    let _agent = capped_node(&fleet, "web-1");
    let output = fleet.cli.ok("teardown web-1").stdout;
    let (head, tail) = split_at_gap(&output, 392 * MIB);
    assert_eq!([head.len(), tail.len()], [4 * MIB; 2]);
}

#[test]
fn a_template_that_expands_to_over_2_mib_fails_its_step() {
    let fleet = capped_fleet(&[]);
    let unmount =
        |count| format!("[[step]]\nname = 'a'\nuses = 'unmount'\nwith.path = '/{}'", "{{vars.v}}".repeat(count));
    fleet.set_file("web", "web.toml", unmount(32));
    let _agent = capped_node(&fleet, "web-1");
    set_pairs(&fleet, "var", [("v".to_owned(), "x".repeat(64 * KIB))]).exits(0);
    // With 32 fields the slash is one byte too many. 50,000 fields would expand to 3 GiB.
    for count in [32, 50_000] {
        fleet.set_file("web", "web.toml", unmount(count));
        fleet.cli.run("rehearse web-1").exits(1).mentions("2 MiB");
    }
}

#[test]
fn a_node_may_have_256_labels_and_256_vars_and_no_more() {
    let fleet = capped_fleet(&[step("count", "env | grep -c ^LASTRITES_VAR_")]);
    let _agent = capped_node(&fleet, "web-1");
    let pairs = |count: usize| (0..count).map(|number| (format!("k{number}"), "v".to_owned()));
    for flag in ["label", "var"] {
        set_pairs(&fleet, flag, pairs(256)).exits(0);
        changes_nothing(&fleet.cli, || {
            set_pairs(&fleet, flag, pairs(257)).exits(2).mentions("256");
            set_pairs(&fleet, flag, pairs(257).skip(256)).exits(2).mentions("256");
        });
    }
    assert_eq!(fleet.cli.ok("teardown web-1").stdout, "256\n");
}

#[test]
fn a_token_may_grant_256_labels_and_no_more() {
    let fleet = capped_fleet(&[step("stop", "true")]);
    let https = Https::new(&fleet.controller);
    let create = |count| {
        let labels: serde_json::Map<_, _> = (0..count).map(|number| (format!("k{number}"), "v".into())).collect();
        https.call("POST", "/v1/tokens", json!({ "runbook": "web", "ttl_ms": null, "labels": labels }))
    };
    assert!(create(256).json()["token"].is_string());
    changes_nothing(&fleet.cli, || drop(create(257).fails_as_invalid().mentions("256")));
}

#[test]
fn a_name_may_have_255_bytes_and_no_more() {
    let fleet = capped_fleet(&[step("stop", "echo ${#LASTRITES_NODE_NAME}")]);
    let refused = fleet.agent(&"n".repeat(256));
    changes_nothing(&fleet.cli, || drop(refused.spawn().wait().exits(2).mentions("255")));
    let agent = capped_node(&fleet, &"n".repeat(255));
    assert_eq!(fleet.cli.ok(&format!("teardown {}", agent.name)).stdout, "255\n");
}

#[test]
fn each_name_and_value_has_a_length_limit() {
    let fleet = capped_fleet(&[step("stop", "true")]);
    let _agent = capped_node(&fleet, "web-1");
    fleet.site.write("web.sh", "true");
    for (line, limit, cause) in [
        ("lastrites runbook set $x web.sh", 100, "100"),
        ("lastrites key create $x --role viewer", 100, "100"),
        ("lastrites secret set $x <web.sh", 100, "100"),
        ("printf %s $x | lastrites secret set s", 16 * KIB, "16 KiB"),
        ("lastrites node set web-1 --label $x=1", 128, "128"),
        ("lastrites node set web-1 --var $x=1", 128, "128"),
        ("lastrites node set web-1 --var v=$x", 127 * KIB, "127 KiB"),
        ("lastrites run start web-1 --runbook web --key $x", 200, "200"),
    ] {
        let with = |length| fleet.cli.env("x", "x".repeat(length)).sh(line);
        with(limit).exits(0);
        changes_nothing(&fleet.cli, || drop(with(limit + 1).exits(2).mentions(cause)));
    }
}

#[test]
fn each_step_setting_has_a_limit() {
    let fleet = capped_fleet(&[]);
    let script = |setting: String| format!("name = 'a'\nrun = ':'\n{setting}");
    let secrets = |count| format!("secrets = {:?}", Vec::from_iter((0..count).map(|number| format!("s{number}"))));
    let nested = |depth| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
    let request =
        |body| format!("name = 'a'\nuses = 'http'\nwith = {{ connection = 'c', method = 'PUT', body = {body} }}");
    let cases: [(&dyn Fn(usize) -> String, _, _); 5] = [
        (&|length| format!("name = '{}'\nrun = ':'", "x".repeat(length)), 100, "100"),
        (&|days| script(format!("timeout = '{days}d'")), 30, "30 days"),
        (&|count| script(format!("retries = {count}")), 100, "100"),
        (&|count| script(secrets(count)), 10, "`secrets`"),
        (&|depth| request(nested(depth)), 32, "32"),
    ];
    for (step, limit, cause) in cases {
        let check = |size| {
            fleet
                .cli
                .env("text", format!("[[step]]\n{}", step(size)))
                .sh(r#"echo "$text" >web.toml; lastrites runbook check web.toml"#)
        };
        check(limit).exits(0);
        check(limit + 1).exits(2).mentions(cause);
    }

    // The TOML parser limits inline tables and dotted keys separately, so together they can nest thousands deep.
    for equals in ["=", "=,", "=\n"] {
        let deepest = format!("{}1{}", format!("{{ {} {equals} ", ["k"; 75].join(".")).repeat(75), "}".repeat(75));
        let source = json!({ "format": "toml", "text": format!("[[step]]\n{}", request(deepest)) });
        Https::new(&fleet.controller).call("PUT", "/v1/runbooks/web", source).fails_as_invalid().mentions("100");
    }
}

#[test]
fn each_file_and_request_has_a_size_limit() {
    let fleet = capped_fleet(&[step("stop", "true")]);
    let admin = fleet.site.read(fleet.controller.admin_file());
    let serve = format!("lastrites serve --data-dir file --listen {} --config file", fleet.site.address());
    // A file within the limit is read, and the command then fails with `next_error`.
    for (start, line, limit, next_error) in [
        (admin.as_str(), "LASTRITES_CONFIG=file lastrites runbook show other", 1, "lastrites runbook set other"),
        ("", &serve, 1, "os error"),
        ("#!/bin/sh\n", "lastrites cloud-init --runbook web --merge file", 4, "--advertise"),
        ("#!/bin/sh\n", "gzip <file | lastrites cloud-init --runbook web --merge /dev/stdin", 4, "--advertise"),
        ("web-1\n", "lastrites adopt --hosts-file file", 4, "--advertise"),
    ] {
        for (size, cause) in [(limit * MIB, next_error), (limit * MIB + 1, &format!("{limit} MiB"))] {
            fleet.site.write("file", format!("{start}{}", "#".repeat(size - start.len())));
            fleet.cli.sh(line).exits(2).mentions(cause);
        }
    }
    let request =
        |size: usize| Https::new(&fleet.controller).call("POST", "/v1/bind", format!("{}{{}}", " ".repeat(size - 2)));
    request(8 * MIB).fails_as_invalid().mentions("`node`");
    request(8 * MIB + 1).fails_as_invalid().mentions("8 MiB");
}

#[test]
fn a_plan_or_state_over_512_mib_is_refused_without_reading_more_than_that() {
    let site = Site::new();
    std::fs::File::create(site.path("large")).unwrap().set_len((512 << 20) + 1).unwrap();
    for command in ["check", "reconcile"] {
        Cli::new(&capped(&site.host(), 64)).run(&format!("terraform {command} large")).exits(2).mentions("512 MiB");
    }
    Cli::new(&capped(&site.host(), 1100)).sh("lastrites terraform check - <large").exits(2).mentions("512 MiB");
}

#[test]
fn each_number_in_a_flag_or_the_config_has_a_limit() {
    let mut fleet = capped_fleet(&[]);
    fleet.cli.run("adopt web-1 --parallel 200").exits(2).mentions("--advertise");
    fleet.cli.run("adopt web-1 --parallel 201").exits(2).mentions("200");
    let controller = &mut fleet.controller;
    controller.stop();
    for lease in ["2999ms", "10m 1ms"] {
        controller.config = format!("lease = '{lease}'");
        controller.spawn().wait().exits(2).mentions_all(&["`lease`", "3s", "10m"]);
    }
    controller.config = "lease = '10m'".to_owned();
    controller.advertise = (0..17).map(|number| format!("{number}.invalid")).collect();
    controller.spawn().wait().exits(2).mentions_all(&["--advertise", "16"]);
    controller.advertise.pop();
    controller.start();
}
