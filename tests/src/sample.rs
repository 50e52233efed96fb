//! The data that a release stored, under `tests/formats/`, and the checks that it must still pass.
//!
//! A sample contains none of the controller's private keys. This module derives them from constants.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use russh::keys::PrivateKey;
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use serde_json::Value;

use crate::{Agent, Cli, Controller, Fleet, Site, execute_on_file, text, until, workspace};

/// PKCS#8 for the P-256 private key 1, whose public key is the curve's generator.
const KEY_ONE: [&str; 4] = [
    "308187020100301306072a8648ce3d020106082a8648ce3d030107046d306b0201010420",
    "0000000000000000000000000000000000000000000000000000000000000001a14403420004",
    "6b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296",
    "4fe342e2fe1a7f9b8ee7eb4a7c0f9e162bce33576b315ececbb6406837bf51f5",
];

pub struct Sample {
    pub dir: PathBuf,
}

impl Sample {
    /// The controller address that is stored in the samples' tokens and agent state directories.
    pub const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 74, 22, 1)), 17422);

    /// The sample of each release for one store: `sqlite` or `postgres`.
    pub fn released(store: &str) -> Vec<Self> {
        let releases = fs::read_dir(workspace().join("tests/formats")).expect("the directory exists").flatten();
        let samples: Vec<_> = releases.map(|release| Self { dir: release.path().join(store) }).collect();
        assert!(!samples.is_empty());
        samples
    }

    /// The name and content of each key file that a sample's data directory omits.
    pub fn keys() -> [(&'static str, String); 3] {
        let host_key = PrivateKey::from(Ed25519Keypair::from_seed(&[1; 32])).to_openssh(LineEnding::LF);
        let (label, der) = ("PRIVATE KEY", hex::decode(KEY_ONE.concat()).expect("the constant is hex"));
        [
            ("ssh_host_key", host_key.expect("the key can be encoded").to_string()),
            ("ca.key", format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))),
            ("secrets.key", BASE64_STANDARD.encode([2; 32])),
        ]
    }

    /// Creates a stopped controller with the samples' address and an empty data directory.
    pub fn controller(site: &Site) -> Controller {
        site.claim(Self::ADDRESS);
        let mut controller = Controller::new(&site.host());
        controller.listen = Self::ADDRESS;
        controller
    }

    /// Starts a controller on a copy of the sample's data directory. If `database_url` is given, that database must
    /// contain the sample's records.
    pub fn serve(&self, site: &Site, database_url: Option<String>) -> Fleet {
        let mut controller = Self::controller(site);
        controller.database_url = database_url;
        site.copy(self.dir.join("data"), &controller.data_dir);
        for (name, text) in Self::keys() {
            site.write(controller.data_dir.join(name), text);
        }
        Fleet::start(controller, &[])
    }

    /// Restores the sample's backup, and starts a controller on it.
    pub fn restore(&self, site: &Site) -> Fleet {
        let (controller, backup) = (Self::controller(site), site.path("backup"));
        site.copy(self.dir.join("backup"), &backup);
        for (name, text) in Self::keys() {
            execute_on_file(&backup, &format!("UPDATE files SET content = '{text}' WHERE name = '{name}'"));
        }
        Cli::new(&site.host()).ok(&format!("restore backup {}", controller.store().flags()));
        Fleet::start(controller, &[])
    }

    /// Connects an agent from a copy of the named node's state directory, with only the token stored there.
    #[track_caller]
    pub fn agent(&self, fleet: &Fleet, name: &str) -> Agent {
        let mut agent = Agent::new(&fleet.site.host(), name, "");
        (agent.token, agent.instance_id) = (None, Some(format!("i-{name}")));
        fleet.site.copy(self.dir.join("agents").join(name), &agent.state_dir);
        assert_eq!(agent.command("vars").wait().exits(0).json()["status"], "0");
        let known = fleet.cli.node(&format!("i-{name}"));
        fleet.connect(&mut agent);
        assert_eq!(known["id"], agent.id);
        agent
    }

    /// Asserts that commands return what they returned in that release, and that the nodes and the token still work.
    #[track_caller]
    pub fn check(&self, fleet: &Fleet) {
        let (cli, recorded) = (&fleet.cli, fleet.site.read(self.dir.join("answers.json")));
        let recorded: serde_json::Map<_, _> = serde_json::from_str(&recorded).expect("the file is JSON");
        assert!(!recorded.is_empty());
        for (command, expected) in &recorded {
            let mut actual = cli.json(command);
            // The audit trail has gained entries since.
            if let (Value::Array(actual), Value::Array(expected), "audit") = (&mut actual, expected, command.as_str()) {
                actual.truncate(expected.len());
            }
            assert_superset(&actual, expected, command);
        }

        // This node's host has rebooted since its teardown.
        let _done = self.agent(fleet, "done");
        cli.run("teardown i-done").exits(5);
        assert_eq!(cli.ok("teardown i-done --resume").stdout, "");

        // This node's journal has a result and output that the controller never received.
        let _midway = self.agent(fleet, "midway");
        let run = text(&cli.node("i-midway")["teardown_id"]);
        until("the result has arrived", || cli.json(&format!("run show {run}"))["steps"][1]["state"] == "succeeded");
        assert_eq!(cli.ok("teardown i-midway --resume").stdout, "the secret is open\n");
        let log = cli.ok(&format!("run logs {run}")).stdout;
        assert_eq!([log.matches("first").count(), log.matches("released").count()], [1, 1], "{log}");

        let mut new = Agent::new(&fleet.site.host(), "new", &fleet.site.read(self.dir.join("token")));
        fleet.connect(&mut new);
        assert_eq!(cli.ok("teardown new").stdout, "first\nthe secret is open\n");
    }
}

/// Asserts that `actual` equals `expected`, except that its objects may have additional fields.
#[track_caller]
fn assert_superset(actual: &Value, expected: &Value, path: &str) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => expected.iter().for_each(|(key, expected)| {
            assert_superset(actual.get(key).unwrap_or(&"missing".into()), expected, &format!("{path} .{key}"));
        }),
        (Value::Array(actual), Value::Array(expected)) if actual.len() == expected.len() => {
            actual.iter().zip(expected).enumerate().for_each(|(index, (actual, expected))| {
                assert_superset(actual, expected, &format!("{path} [{index}]"))
            });
        }
        _ => assert_eq!(actual, expected, "{path}"),
    }
}
