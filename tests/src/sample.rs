//! A fleet as a release has stored it, under `tests/formats/`, and what must still be true of it.
//!
//! A sample holds none of the controller's private keys. They are made here, from constants.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use russh::keys::PrivateKey;
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use serde_json::Value;

use crate::{Agent, Cli, Controller, Fleet, Site, execute_on_file, text, until, workspace};

/// PKCS#8 for the P-256 key 1, whose public half is the curve's own generator.
const KEY_ONE: [&str; 4] = [
    "308187020100301306072a8648ce3d020106082a8648ce3d030107046d306b0201010420",
    "0000000000000000000000000000000000000000000000000000000000000001a14403420004",
    "6b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296",
    "4fe342e2fe1a7f9b8ee7eb4a7c0f9e162bce33576b315ececbb6406837bf51f5",
];

pub struct Sample {
    pub folder: PathBuf,
}

impl Sample {
    /// The one in its token and its agents' state folders.
    pub const ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 74, 22, 1)), 17422);

    /// That of each release, on `sqlite` or on `postgres`.
    pub fn released(store: &str) -> Vec<Self> {
        let releases = fs::read_dir(workspace().join("tests/formats")).expect("the folder exists").flatten();
        let samples: Vec<_> = releases.map(|release| Self { folder: release.path().join(store) }).collect();
        assert!(!samples.is_empty());
        samples
    }

    /// Each file of the data folder that is left out, with its text.
    pub fn keys() -> [(&'static str, String); 3] {
        let host_key = PrivateKey::from(Ed25519Keypair::from_seed(&[1; 32])).to_openssh(LineEnding::LF);
        let (label, der) = ("PRIVATE KEY", hex::decode(KEY_ONE.concat()).expect("it is hex"));
        [
            ("ssh_host_key", host_key.expect("it is a key").to_string()),
            ("ca.key", format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))),
            ("secrets.key", BASE64_STANDARD.encode([2; 32])),
        ]
    }

    /// Not started yet. It has the samples' address, and an empty folder.
    pub fn controller(site: &Site) -> Controller {
        site.claim(Self::ADDRESS);
        let mut controller = Controller::new(&site.host());
        controller.listen = Self::ADDRESS;
        controller
    }

    /// A controller on a copy of its data folder. The database at the URL must have its records.
    pub fn serve(&self, site: &Site, database_url: Option<String>) -> Fleet {
        let mut controller = Self::controller(site);
        controller.database_url = database_url;
        site.copy(self.folder.join("data"), &controller.data_dir);
        for (name, text) in Self::keys() {
            site.write(controller.data_dir.join(name), text);
        }
        Fleet::start(controller, &[])
    }

    /// A controller that was restored from its backup.
    pub fn restore(&self, site: &Site) -> Fleet {
        let (controller, backup) = (Self::controller(site), site.path("backup"));
        site.copy(self.folder.join("backup"), &backup);
        for (name, text) in Self::keys() {
            execute_on_file(&backup, &format!("UPDATE files SET content = '{text}' WHERE name = '{name}'"));
        }
        Cli::new(&site.host()).ok(&format!("restore backup {}", controller.store().arguments().join(" ")));
        Fleet::start(controller, &[])
    }

    /// One that is connected, on a copy of that node's state folder and with no token but the one in it.
    #[track_caller]
    pub fn agent(&self, fleet: &Fleet, name: &str) -> Agent {
        let mut agent = Agent::new(&fleet.site.host(), name, "");
        (agent.token, agent.instance_id) = (None, Some(format!("i-{name}")));
        fleet.site.copy(self.folder.join("agents").join(name), &agent.state_dir);
        assert_eq!(agent.command("vars").wait().exits(0).json()["status"], "0");
        let known = fleet.cli.node(&format!("i-{name}"));
        fleet.connect(&mut agent);
        assert_eq!(known["id"], agent.id);
        agent
    }

    /// The fleet still says all that it said, and its nodes and its token still work.
    #[track_caller]
    pub fn check(&self, fleet: &Fleet) {
        let (cli, answers) = (&fleet.cli, fleet.site.read(self.folder.join("answers.json")));
        let answers: serde_json::Map<_, _> = serde_json::from_str(&answers).expect("it is JSON");
        assert!(!answers.is_empty());
        for (command, then) in &answers {
            let mut now = cli.json(command);
            // The trail goes on.
            if let (Value::Array(now), Value::Array(then), "audit") = (&mut now, then, command.as_str()) {
                now.truncate(then.len());
            }
            assert_holds(&now, then, command);
        }

        // Its host has rebooted since.
        let _done = self.agent(fleet, "done");
        cli.run("teardown i-done").exits(5);
        assert_eq!(cli.ok("teardown i-done --resume").stdout, "");

        // Its journal has a result, and output, that the controller never got.
        let _midway = self.agent(fleet, "midway");
        let run = text(&cli.node("i-midway")["teardown_id"]);
        until("the result has arrived", || cli.json(&format!("run show {run}"))["steps"][1]["state"] == "succeeded");
        assert_eq!(cli.ok("teardown i-midway --resume").stdout, "the secret is open\n");
        let log = cli.ok(&format!("run logs {run}")).stdout;
        assert_eq!([log.matches("first").count(), log.matches("released").count()], [1, 1], "{log}");

        let mut new = Agent::new(&fleet.site.host(), "new", &fleet.site.read(self.folder.join("token")));
        fleet.connect(&mut new);
        assert_eq!(cli.ok("teardown new").stdout, "first\nthe secret is open\n");
    }
}

/// An object may have gained fields.
#[track_caller]
fn assert_holds(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then.iter().for_each(|(key, then)| {
            assert_holds(now.get(key).unwrap_or(&"missing".into()), then, &format!("{place} .{key}"));
        }),
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            now.iter()
                .zip(then)
                .enumerate()
                .for_each(|(at, (now, then))| assert_holds(now, then, &format!("{place} [{at}]")));
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}
