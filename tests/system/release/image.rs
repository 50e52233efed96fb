//! The image by itself, and with the Compose file's settings.

use std::fs;

use lastrites_tests::{Agent, Cli, Site, example, text, workspace};
use serde_json::{Value, json};

use super::build::{bash, build, dist};
use super::container::{Container, USER, unpack, volume};
use crate::machine::Machine;
use crate::packages::dist::VERSION;

const RUNBOOK: &str = r#"
[[step]]
name = "inside"
on = "controller"
run = "id -u; { touch /usr/bin/x 2>&1 || :; } | grep -o Read-only; echo [1] | jq .[0] | awk '{print $1 + 1}'"
[[step]]
name = "outside"
run = "echo goodbye"
"#;

fn join(machine: &Machine, cli: &Cli) -> Agent {
    let mut agent = Agent::new(&machine.host, "web-1", &cli.token("--runbook web"));
    agent.connect();
    agent
}

#[test]
fn the_entry_point_serves_a_teardown_as_its_user_on_a_read_only_root() {
    let site = Site::new();
    let (machine, mut container) = (Machine::new(&site, "hub", 1), Container::new(&site));
    container.mount(&volume(&site), "/var/lib/lastrites");
    let mut controller = container.start(&machine);
    controller.wait_for("Listening on");
    let cli = Cli::new(&machine.host).env("LASTRITES_CONFIG", site.path("volume/data/admin.toml"));
    cli.sh("echo 'echo goodbye' >web.sh; lastrites runbook set web web.sh").exits(0);
    let agent = join(&machine, &cli);
    assert_eq!(cli.ok("teardown web-1").stdout, "goodbye\n");

    let get = format!("{} curl -fsS --cacert data/ca.pem https://localhost:7422/v1", container.exec(&machine));
    let mirror = bash(&site, &format!("{get}/providers/a.b/c/lastrites/{VERSION}.json")).json();
    let platforms: Vec<_> = mirror["archives"].as_object().unwrap().keys().collect();
    assert_eq!(platforms, ["darwin_amd64", "darwin_arm64", "linux_amd64", "linux_arm64"]);
    for arch in ["x86_64", "aarch64"] {
        bash(&site, &format!("{get}/agents/{arch} | cmp - $DIST/lastrites-agent-{arch}"));
    }
    controller.terminate().exits(0);

    site.write("volume/config.toml", "allow_scripts = true");
    container.set_arguments(&Value::Null, &json!(["serve", "--data-dir=data", "--config=config.toml"]));
    let mut controller = container.start(&machine);
    controller.wait_for("Listening on");
    site.write("web.toml", RUNBOOK);
    cli.ok("runbook set web web.toml");
    cli.ok(&format!("node revive {}", agent.id));
    assert_eq!(cli.ok("teardown web-1").stdout, format!("{USER}\nRead-only\n2\ngoodbye\n"));
}

#[test]
fn the_compose_file_is_valid_and_its_command_passes_its_health_check() {
    let (site, lines) = (Site::new(), example("kubernetes", "docker compose"));
    let (machine, mut container) = (Machine::new(&site, "hub", 1), Container::new(&site));
    let (variables, commands) = lines.split_once('\n').unwrap();
    let file = workspace().join("packaging/compose.yaml");
    let config = bash(&site, &format!("{variables}\ndocker-compose --file {file:?} config --format json")).json();
    let service = &config["services"]["controller"];
    container.set_arguments(&Value::Null, &service["command"]);
    container.mount(&volume(&site), &text(&service["volumes"][0]["target"]));
    let mut controller = container.start(&machine);
    controller.wait_for("Listening on");

    let exec = container.exec(&machine);
    let check: Vec<_> = service["healthcheck"]["test"].as_array().unwrap()[1..].iter().map(text).collect();
    let docker =
        format!(r#"docker() {{ if [ $4 = up ]; then {exec} {}; else {exec} "${{@:7}}"; fi; }}"#, check.join(" "));
    bash(&site, &format!("{docker}\n{commands}"));
    machine.sh("rm /etc/hosts; echo 127.0.0.1 localhost lastrites.example.com >/etc/hosts");
    Cli::new(&machine.host).env("LASTRITES_CONFIG", site.path("admin.toml")).ok("whoami");
}

#[test]
fn the_arm64_image_runs_under_emulation() {
    let site = Site::new();
    unpack(&site, "arm64");
    let emulate = "qemu-aarch64-static -L arm64/rootfs arm64/rootfs";
    bash(&site, &format!("{emulate}/bin/bash -c 'echo $MACHTYPE'")).says("aarch64");
    let address = site.address();
    let line = format!("{emulate}/usr/bin/lastrites serve --data-dir=data --listen={address}");
    let mut controller = site.host().spawn("env", line.split(' '));
    controller.wait_for("Listening on");
    Cli::new(&site.host()).env("LASTRITES_CONFIG", site.path("data/admin.toml")).ok("whoami");
}

#[test]
fn a_second_build_gives_the_same_image() {
    let name = format!("lastrites-image-{VERSION}.tar");
    let first = fs::read(dist().join(&name)).unwrap();
    let again = build("release-again", "packaging/build image").unwrap();
    assert!(fs::read(again.join(name)).unwrap() == first);
}
