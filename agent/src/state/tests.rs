//! Tests the state directory across restarts, clones and disk failures.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use lastrites_protocol::{Endpoint, NodeId, PublicKey, Secret, TokenId, Vars};
use tempfile::TempDir;

use super::*;

struct Host {
    location: Location,
    _dir: TempDir,
}

impl Host {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let location = Location { state_dir: dir.path().join("state"), runtime_dir: Some(dir.path().join("run")) };
        Self { location, _dir: dir }
    }

    fn start(&self, instance_id: &str, token: Option<&Token>) -> Result<State, Error> {
        State::open(&self.location, &CurrentHost::read(Some(instance_id.into()))?, token.cloned())
    }

    /// A node that has joined at `first:1`, and has been assigned the address `moved:1`.
    fn joined(&self, token: &Token) -> State {
        let mut state = self.start("i-1", Some(token)).unwrap();
        state.update_identity(|identity| {
            identity.node_id = Some(NodeId::random());
            identity.update_trust(&assignment("old"), &"first:1".parse().unwrap());
        });
        state.store_assignment(assignment("old"));
        state
    }
}

fn token() -> Token {
    Token {
        addresses: vec!["first:1".parse().unwrap()],
        host_keys: vec![PublicKey([1; 32])],
        id: TokenId::random(),
        secret: Secret::new([0; 32]),
    }
}

fn assignment(var: &str) -> Assignment {
    Assignment {
        addresses: vec!["moved:1".parse().unwrap()],
        host_keys: vec![PublicKey([2; 32])],
        generation: 0,
        runbook: "web".into(),
        runbook_version: 1,
        steps: Vec::new(),
        vars: Vars::from([("var".into(), var.into())]),
        on_shutdown: None,
        on_notice: None,
    }
}

fn key(state: &State) -> Secret<[u8; 32]> {
    credentials(state).key
}

fn credentials(state: &State) -> crate::link::Credentials {
    state.identity().credentials("web", "boot".parse().unwrap(), "journal".parse().unwrap(), None)
}

fn trusted(state: &State) -> (String, Vec<PublicKey>) {
    let credentials = credentials(state);
    (credentials.addresses.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(" "), credentials.host_keys)
}

fn assigned_trust() -> (String, Vec<PublicKey>) {
    ("moved:1 first:1".into(), vec![PublicKey([2; 32])])
}

#[test]
fn without_a_token_nothing_is_created() {
    let host = Host::new();
    assert!(matches!(host.start("i-1", None), Err(Error::NoToken)));
    assert!(matches!(Status::read(&host.location), Err(Error::NoStateDir(_))));
}

#[test]
fn the_state_is_private() {
    let host = Host::new();
    host.joined(&token());
    let mode = |name| host.location.state_dir.join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([mode(""), mode("keys"), mode("identity.json")], [0o700, 0o700, 0o600]);
}

#[test]
fn only_a_different_token_overrides_the_assigned_addresses_and_host_keys() {
    let (host, first) = (Host::new(), token());
    let original = key(&host.joined(&first));
    assert_eq!(trusted(&host.start("i-1", None).unwrap()), assigned_trust());
    assert_eq!(trusted(&host.start("i-1", Some(&first)).unwrap()), assigned_trust());
    let state = host.start("i-1", Some(&token())).unwrap();
    assert_eq!(trusted(&state), ("first:1".into(), first.host_keys));
    assert_eq!(key(&state), original);
}

#[test]
fn a_clone_keeps_only_the_trusted_addresses_and_host_keys() {
    let host = Host::new();
    let mut state = host.joined(&token());
    state.update_identity(|identity| identity.forgotten = true);
    let (original, old_journal) = (key(&state), state.journal_dir());
    old_journal.create().unwrap();
    drop(state);

    let mut clone = host.start("i-2", None).unwrap();
    assert_ne!(key(&clone), original);
    assert!(clone.identity().node_id.is_none() && !clone.identity().forgotten);
    clone.mark_joined(NodeId::random());
    assert!(old_journal.paths().all(|dir| !dir.exists()));
    assert!(matches!(read_vars(&host.location), Err(Error::NoVars)));
    assert_eq!(trusted(&clone), assigned_trust());
}

#[test]
fn a_start_with_a_wrong_instance_id_or_token_can_be_undone_until_it_joins() {
    let (host, ours) = (Host::new(), token());
    let foreign = Token { host_keys: vec![PublicKey([9; 32])], ..token() };
    let original = key(&host.joined(&ours));
    for (instance, token) in [("i-2", &ours), ("i-1", &foreign)] {
        let mistaken = key(&host.start(instance, Some(token)).unwrap());
        assert_ne!(mistaken, original);
        assert_eq!(key(&host.start(instance, None).unwrap()), mistaken);
        assert_eq!(key(&host.start("i-1", Some(&ours)).unwrap()), original);
        assert!(read_vars(&host.location).is_ok());
    }
}

#[test]
fn a_start_without_the_instance_id_that_it_joined_under_is_another_node() {
    let host = Host::new();
    let original = key(&host.joined(&token()));
    let mut current_host = CurrentHost::read(None).unwrap();
    current_host.evidence.machine_id.get_or_insert("machine".into());
    assert_ne!(key(&State::open(&host.location, &current_host, None).unwrap()), original);
}

#[test]
fn a_node_stays_forgotten_until_it_is_given_another_token() {
    let (host, first) = (Host::new(), token());
    host.joined(&first).update_identity(|identity| identity.forgotten = true);
    let state = host.start("i-1", Some(&first)).unwrap();
    assert!(state.identity().forgotten);
    let original = key(&state);
    drop(state);
    let fresh = host.start("i-1", Some(&token())).unwrap();
    assert!(!fresh.identity().forgotten);
    assert_ne!(key(&fresh), original);
}

#[test]
fn a_second_agent_is_refused_and_only_a_running_one_is_connected() {
    let host = Host::new();
    let state = host.joined(&token());
    state.store_status(&Status { connected: true, ..Status::default() });
    assert!(matches!(host.start("i-1", None), Err(Error::InUse(_))));
    assert!(Status::read(&host.location).unwrap().connected);
    drop(state);
    assert!(!Status::read(&host.location).unwrap().connected);
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let host = Host::new();
    let dir = &host.location.state_dir;
    fs::create_dir(dir).unwrap();
    fs::write(dir.join("format"), "2").unwrap();
    assert!(matches!(host.start("i-1", Some(&token())), Err(Error::NewerFormat { found: 2, .. })));
    assert_eq!(fs::read_dir(dir).unwrap().count(), 1);
    assert_eq!(fs::read(dir.join("format")).unwrap(), b"2");
}

#[test]
fn a_damaged_identity_is_not_replaced_by_a_new_one() {
    let host = Host::new();
    host.joined(&token());
    fs::write(host.location.state_dir.join("identity.json"), "{").unwrap();
    assert!(matches!(host.start("i-1", Some(&token())), Err(Error::Damaged { .. })));
}

#[test]
fn a_failed_write_uses_the_spare_directory_until_the_disk_works_again() {
    let host = Host::new();
    let state = host.joined(&token());
    // A directory at the path of the temporary file makes the write fail, even for root.
    let obstacle = state.identity.dir(&state.root).main.join("assignment.json.lastrites-new");
    fs::create_dir(&obstacle).unwrap();
    state.store_assignment(assignment("spare"));
    assert_eq!(read_vars(&host.location).unwrap()["var"], "spare");
    assert!(!fs::read_to_string(obstacle.with_extension("")).unwrap_or_default().contains("spare"));
    fs::remove_dir(&obstacle).unwrap();
    state.store_assignment(assignment("main"));
    assert_eq!(read_vars(&host.location).unwrap()["var"], "main");
}
