//! The data folder and the state folder: who may use them, and what they give away.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use lastrites_protocol::Token;
use lastrites_tests::{Controller, Fleet, Site, step};

use crate::https::admin_key;

fn with_contents(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.flat_map(|entry| with_contents(&entry.unwrap().path())).chain([folder.to_owned()]).collect()
}

fn bytes_of_all(folder: &Path) -> std::collections::BTreeMap<PathBuf, Option<Vec<u8>>> {
    with_contents(folder).into_iter().map(|path| (path.clone(), fs::read(path).ok())).collect()
}

#[test]
fn a_second_controller_on_one_folder_refuses_to_start() {
    let fleet = Fleet::new(&[step("stop", "gate hold").on_controller()]);
    let _agent = fleet.join("web-1");
    let mut teardown = fleet.cli.spawn("teardown web-1");
    fleet.site.gate("hold").wait();

    let mut second = Controller::new(&fleet.site.host());
    second.data_dir.clone_from(&fleet.controller.data_dir);
    second.spawn().wait().exits(2).says("another controller");
    fleet.site.gate("hold").open();
    teardown.wait().exits(0);
}

#[test]
fn a_second_agent_on_one_folder_refuses_to_start() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let mut agent = fleet.join("web-1");
    let before = agent.status();
    // Were it let in, this one would take the folder for a clone's and replace the key.
    agent.instance_id = Some("i-other".to_owned());
    agent.spawn().wait().exits(2).says("another agent");
    assert_eq!(agent.status(), before);
    fleet.cli.ok("teardown web-1");
}

#[test]
fn a_database_of_a_newer_release_is_refused_untouched() {
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    fleet.controller.stop();
    let store = fleet.controller.store();
    store.execute(
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
         SELECT 9999, 'newer', success, checksum, 0 FROM _sqlx_migrations WHERE version = 1",
    );
    let before = store.dump();
    fleet.controller.spawn().wait().exits(2).says("format 9999").says("upgrade");
    assert!(store.dump() == before);
}

#[test]
fn a_state_folder_of_a_newer_release_is_refused_untouched() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let mut agent = fleet.join("web-1");
    agent.stop();
    fleet.site.write(agent.state_dir.join("format"), "9999");
    let before = bytes_of_all(&agent.state_dir);
    agent.spawn().wait().exits(2).says("format 9999").says("upgrade");
    assert!(bytes_of_all(&agent.state_dir) == before);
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
    assert!(is_stored(token.id.as_str().as_bytes()), "this is where tokens are kept");
    assert!(!is_stored(token.secret.expose()));
    let in_hex: String = token.secret.expose().iter().map(|byte| format!("{byte:02x}")).collect();
    for secret in [&text, &in_hex, &admin_key(&fleet.controller)] {
        let tail = &secret[secret.len() - 24..];
        assert!(!is_stored(tail.as_bytes()) && !logs.contains(tail), "{secret}");
    }
}

#[test]
fn both_folders_and_all_in_them_are_private_whatever_the_umask() {
    let careless = Site::new().host().under(["sh", "-c", "umask 0; exec \"$@\"", "sh"]);
    let fleet = Fleet::start(Controller::new(&careless), &[step("stop", "echo stopping; gate hold")]);
    let mut agent = fleet.agent_on(&careless, "web-1");
    fleet.connect(&mut agent);
    fleet.cli.spawn("teardown web-1").wait_for("stopping");

    for path in [&fleet.controller.data_dir, &agent.state_dir].into_iter().flat_map(|folder| with_contents(folder)) {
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
    fleet.controller.spawn().wait().exits(2).says("ssh_host_key").says("restore");
    assert!(!key.exists());
}
