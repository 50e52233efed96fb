//! Each limit, just inside and just past it, with a cap on the memory and the time of every program.

use std::fmt::Write;

use lastrites_tests::{Agent, Cli, Controller, Finished, Fleet, Host, Site, Step, step};
use serde_json::json;

use crate::https::Https;
use crate::records::changes_nothing;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The time is the processor's, which no other test can use up.
fn capped(host: &Host, mebibytes: usize) -> Host {
    host.under(["sh", "-c", &format!(r#"ulimit -d {} && ulimit -t 30 && exec "$@""#, mebibytes << 10), "sh"])
}

/// Its command line has the cap too.
pub(crate) fn capped_fleet(steps: &[Step]) -> Fleet {
    // Each of its threads has a stack.
    Fleet::start(Controller::new(&capped(&Site::new().host().env("TOKIO_WORKER_THREADS", "2"), 256)), steps)
}

/// The cap is that of its supervisors and steps too.
fn capped_node(fleet: &Fleet, name: &str) -> Agent {
    let mut agent = fleet.agent_on(&capped(&fleet.site.host(), 64), name);
    fleet.connect(&mut agent);
    agent
}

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
    let fleet = capped_fleet(&[]);
    fleet.set_file("web", "web.sh", script_of(MIB, "echo ${#LASTRITES_VAR_V3}"));
    let _agent = capped_node(&fleet, "web-1");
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
    let fleet = capped_fleet(&[]);
    let steps = |count| {
        (0..count).fold(String::new(), |mut text, number| {
            writeln!(text, "[[step]]\nname = 's{number}'\nrun = 'echo {number}'").unwrap();
            text
        })
    };
    fleet.set_file("web", "web.toml", steps(200));
    fleet.site.write("web.toml", steps(201));
    changes_nothing(&fleet.cli, || drop(fleet.cli.run("runbook set web web.toml").exits(2).says("limit of 200")));

    let _agent = capped_node(&fleet, "web-1");
    let skipped: String = (1..199).map(|number| format!(" --skip s{number}")).collect();
    assert_eq!(fleet.cli.ok(&format!("teardown web-1{skipped}")).stdout, "0\n199\n");
}

#[test]
fn output_far_past_every_cap_on_memory_is_cut_to_8_mib() {
    let fleet = capped_fleet(&[step("talk", "head -c 400M <(yes $(printf %01023d 0))")]);
    let _agent = capped_node(&fleet, "web-1");
    let (gap, output) =
        (format!("\n[lastrites: {} bytes left out]\n", 392 * MIB), fleet.cli.ok("teardown web-1").stdout);
    assert_eq!((output.find(&gap), output.len()), (Some(4 * MIB), 8 * MIB + gap.len()));
}

#[test]
fn a_text_that_its_fields_fill_past_2_mib_fails_its_step() {
    let fleet = capped_fleet(&[]);
    let unmount =
        |count| format!("[[step]]\nname = 'a'\nuses = 'unmount'\nwith.path = '/{}'", "{{vars.v}}".repeat(count));
    fleet.set_file("web", "web.toml", unmount(32));
    let _agent = capped_node(&fleet, "web-1");
    set_pairs(&fleet, "var", [("v".to_owned(), "x".repeat(64 * KIB))]).exits(0);
    // Its slash is the byte too many, and 50,000 fields would make 3 GiB.
    for count in [32, 50_000] {
        fleet.set_file("web", "web.toml", unmount(count));
        fleet.cli.run("rehearse web-1").exits(1).says("2 MiB");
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
            set_pairs(&fleet, flag, pairs(257)).exits(2).says("limit of 256");
            set_pairs(&fleet, flag, pairs(257).skip(256)).exits(2).says("limit of 256");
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
    changes_nothing(&fleet.cli, || create(257).is_refused(400, "limit of 256"));
}

#[test]
fn a_name_may_have_255_bytes_and_no_more() {
    let fleet = capped_fleet(&[step("stop", "echo ${#LASTRITES_NODE_NAME}")]);
    let refused = fleet.agent(&"n".repeat(256));
    changes_nothing(&fleet.cli, || drop(refused.spawn().wait().exits(2).says("limit of 255")));
    let agent = capped_node(&fleet, &"n".repeat(255));
    assert_eq!(fleet.cli.ok(&format!("teardown {}", agent.name)).stdout, "255\n");
}

#[test]
fn each_name_and_value_has_its_length() {
    let fleet = capped_fleet(&[step("stop", "true")]);
    let _agent = capped_node(&fleet, "web-1");
    fleet.site.write("web.sh", "true");
    for (line, most, says) in [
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
        with(most).exits(0);
        changes_nothing(&fleet.cli, || drop(with(most + 1).exits(2).says(says)));
    }
}

#[test]
fn each_setting_of_a_step_has_its_bound() {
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
        (&|count| script(secrets(count)), 10, "at most 10"),
        (&|depth| request(nested(depth)), 32, "32 deep"),
    ];
    for (step, most, says) in cases {
        let check = |size| {
            fleet
                .cli
                .env("text", format!("[[step]]\n{}", step(size)))
                .sh(r#"echo "$text" >web.toml; lastrites runbook check web.toml"#)
        };
        check(most).exits(0);
        check(most + 1).exits(2).says(says);
    }

    // TOML's parser bounds tables and dotted keys apart, so together they nest thousands deep.
    for equals in ["=", "=,", "=\n"] {
        let deepest = format!("{}1{}", format!("{{ {} {equals} ", ["k"; 75].join(".")).repeat(75), "}".repeat(75));
        let source = json!({ "format": "toml", "text": format!("[[step]]\n{}", request(deepest)) });
        Https::new(&fleet.controller).call("PUT", "/v1/runbooks/web", source).is_refused(400, "100 deep");
    }
}

#[test]
fn each_file_and_request_has_its_size() {
    let fleet = capped_fleet(&[step("stop", "true")]);
    let admin = fleet.site.read(fleet.controller.admin_file());
    let serve = format!("lastrites serve --data-dir file --listen {} --config file", fleet.site.address());
    // What is inside the limit gets as far as the other error.
    for (start, line, most, further) in [
        (admin.as_str(), "LASTRITES_CONFIG=file lastrites runbook show other", 1, "no runbook"),
        ("", &serve, 1, "cannot create"),
        ("#!/bin/sh\n", "lastrites cloud-init --runbook web --merge file", 4, "advertises only"),
        ("#!/bin/sh\n", "gzip <file | lastrites cloud-init --runbook web --merge /dev/stdin", 4, "advertises only"),
        ("web-1\n", "lastrites adopt --hosts-file file", 4, "advertises only"),
    ] {
        for (size, says) in [(most * MIB, further), (most * MIB + 1, &format!("limit of {most} MiB"))] {
            fleet.site.write("file", format!("{start}{}", "#".repeat(size - start.len())));
            fleet.cli.sh(line).exits(2).says(says);
        }
    }
    let request =
        |size: usize| Https::new(&fleet.controller).call("POST", "/v1/bind", format!("{}{{}}", " ".repeat(size - 2)));
    request(8 * MIB).is_refused(400, "`node`");
    request(8 * MIB + 1).is_refused(400, "8 MiB");
}

#[test]
fn a_plan_or_a_state_past_512_mib_is_refused_unread_or_once_that_much_has_come() {
    let site = Site::new();
    std::fs::File::create(site.path("large")).unwrap().set_len((512 << 20) + 1).unwrap();
    for command in ["check", "reconcile"] {
        Cli::new(&capped(&site.host(), 64)).run(&format!("terraform {command} large")).exits(2).says("512 MiB");
    }
    Cli::new(&capped(&site.host(), 1100)).sh("lastrites terraform check - <large").exits(2).says("512 MiB");
}

#[test]
fn each_count_in_a_flag_or_the_config_has_its_bound() {
    let mut fleet = capped_fleet(&[]);
    fleet.cli.run("adopt web-1 --parallel 200").exits(2).says("advertises only");
    fleet.cli.run("adopt web-1 --parallel 201").exits(2).says("200");
    let controller = &mut fleet.controller;
    controller.stop();
    for lease in ["2999ms", "10m 1ms"] {
        controller.config = format!("lease = '{lease}'");
        controller.spawn().wait().exits(2).says("from 3s to 10m");
    }
    controller.config = "lease = '10m'".to_owned();
    controller.advertise = (0..17).map(|number| format!("{number}.invalid")).collect();
    controller.spawn().wait().exits(2).says("at most 16");
    controller.advertise.pop();
    controller.start();
}
