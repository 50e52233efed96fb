//! The controller's data directory and the agent's state directory: locking, formats, permissions and secrets.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use lastrites_protocol::Token;
use lastrites_tests::{Controller, Fleet, Site, step};

use crate::https::admin_key;

fn walk(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten();
    entries.flat_map(|entry| walk(&entry.unwrap().path())).chain([dir.to_owned()]).collect()
}

fn snapshot(dir: &Path) -> std::collections::BTreeMap<PathBuf, Option<Vec<u8>>> {
    walk(dir).into_iter().map(|path| (path.clone(), fs::read(path).ok())).collect()
}

#[test]
fn a_second_controller_on_the_same_directory_refuses_to_start() {
    let mut fleet = Fleet::new(&[step("stop", "gate hold").on_controller()]);
    let _agent = fleet.join("web-1");
    let mut teardown = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();

    let mut second = Controller::new(&fleet.site.host());
    second.data_dir.clone_from(&fleet.controller.data_dir);
    second.database_url.clone_from(&fleet.controller.database_url);
    second.spawn().wait().exits(2).mentions(&second.data_dir.display().to_string());
    fleet.site.gate("hold").open();
    teardown.wait().exits(0);

    // Only the first controller was in the way.
    fleet.controller.stop();
    second.start();
}

#[test]
fn a_second_agent_on_the_same_directory_refuses_to_start() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let mut agent = fleet.join("web-1");
    let before = agent.status();
    // If this agent started, it would treat the directory as a clone's and replace the key.
    agent.instance_id = Some("i-other".to_owned());
    agent.spawn().wait().exits(2).mentions(&agent.state_dir.display().to_string());
    assert_eq!(agent.status(), before);
    fleet.cli.ok("teardown web-1");

    // Only the first agent was in the way.
    agent.stop();
    agent.connect();
}

#[test]
fn a_database_from_a_newer_release_is_refused_and_not_modified() {
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    fleet.controller.stop();
    let store = fleet.controller.store();
    store.execute(
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
         SELECT 9999, 'newer', success, checksum, 0 FROM _sqlx_migrations WHERE version = 1",
    );
    let before = store.dump();
    fleet.controller.spawn().wait().exits(2).mentions_all(&["9999", "upgrade"]);
    assert!(store.dump() == before);
}

#[test]
fn a_state_directory_from_a_newer_release_is_refused_and_not_modified() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let mut agent = fleet.join("web-1");
    agent.stop();
    fleet.site.write(agent.state_dir.join("format"), "9999");
    let before = snapshot(&agent.state_dir);
    agent.spawn().wait().exits(2).mentions_all(&["9999", "upgrade"]);
    assert!(snapshot(&agent.state_dir) == before);
}

#[test]
fn no_secret_of_a_token_or_a_key_is_in_the_database_or_a_log() {
    let mut fleet = Fleet::new(&[step("stop", "env")]);
    let mut agent = fleet.join("web-1");
    let output = fleet.cli.ok("teardown web-1").stdout;
    let logs = agent.stop().stderr + &fleet.controller.stop().stderr + &output;
    let dump = fleet.controller.store().dump();
    let is_stored = |bytes: &[u8]| dump.windows(bytes.len()).any(|window| window == bytes);

    let text = agent.token.clone().unwrap();
    let token: Token = text.parse().unwrap();
    assert!(is_stored(token.id.as_str().as_bytes()), "the dump contains the tokens table");
    assert!(!is_stored(token.secret.expose()));
    let in_hex: String = token.secret.expose().iter().map(|byte| format!("{byte:02x}")).collect();
    for secret in [&text, &in_hex, &admin_key(&fleet.controller)] {
        let tail = &secret[secret.len() - 24..];
        assert!(!is_stored(tail.as_bytes()) && !logs.contains(tail), "{secret}");
    }
}

#[test]
fn both_directories_and_their_contents_are_private_with_any_umask() {
    let with_umask_0 = Site::new().host().under(["sh", "-c", "umask 0; exec \"$@\"", "sh"]);
    let fleet = Fleet::start(Controller::new(&with_umask_0), &[step("stop", "echo stopping; gate hold")]);
    let mut agent = fleet.agent_on(&with_umask_0, "web-1");
    fleet.connect(&mut agent);
    fleet.cli.spawn("teardown web-1").wait_for("stopping");

    for path in [&fleet.controller.data_dir, &agent.state_dir].into_iter().flat_map(|dir| walk(dir)) {
        let mode = path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode & 0o077, 0, "{} has mode {mode:o}", path.display());
    }
}

#[test]
fn a_lost_host_key_is_not_replaced_by_a_new_one() {
    let mut fleet = Fleet::new(&[]);
    fleet.controller.stop();
    let key = fleet.controller.data_dir.join("ssh_host_key");
    fs::remove_file(&key).unwrap();
    fleet.controller.spawn().wait().exits(2).mentions_all(&["ssh_host_key", "restore"]);
    assert!(!key.exists());
}
