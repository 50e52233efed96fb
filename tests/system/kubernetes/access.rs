//! How the Kubernetes built-ins handle kubeconfigs, credential plugins, permissions and Node names.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use lastrites_tests::{Relay, eventually, is_alive, text, until};
use nix::unistd::Pid;
use serde_json::json;

use super::control_plane::{READER_TOKEN, TOKEN};
use super::worker::{Worker, drain_and_delete, uses};
use crate::run_checks::{RunChecks, assert_no_secret_leaked, cancel_running_run};

const PRINT_CREDENTIAL: &str = r#"printf '{"kind": "ExecCredential", "status": {"token": "%s"}}' "$(cat token)""#;

/// The kubeconfig's entry has the form that `aws eks update-kubeconfig` writes.
fn log_in_by_plugin(worker: &Worker, script: &str) {
    let plugin = worker.fleet.site.write("kube/plugin", format!("#!/bin/sh -e\n{script}\n"));
    fs::set_permissions(plugin, fs::Permissions::from_mode(0o700)).expect("it was just written");
    worker.log_in_as(json!({ "exec": {
        "apiVersion": "client.authentication.k8s.io/v1beta1", "command": "./plugin", "args": ["eks", "get-token"],
        "env": [{ "name": "AWS_PROFILE", "value": "prod" }],
    } }));
}

#[test]
fn a_rehearsal_proves_permission_and_changes_nothing() {
    let mut worker = Worker::new(&drain_and_delete());
    worker.run_pod("app", |_| {});
    let before = worker.node();
    let file = |name| worker.plane.site.path(name);
    worker.log_in_as(json!({ "client-certificate": file("user.crt"), "client-key": file("user.key") }));
    worker.rehearse().exits(0).has_step_states(&["succeeded"; 2]).says(&worker.qualified("app"));

    worker.fleet.site.write("kube/token", format!("{READER_TOKEN}\n"));
    worker.log_in_as(json!({ "tokenFile": "token" }));
    worker.rehearse().step_fails_naming(&["patch nodes", "create pods/eviction"]);
    worker.tear_down().wait().step_fails_naming(&["403", r#"cannot patch resource "nodes""#]);
    worker.set(&uses("delete-node", ""));
    worker.rehearse().step_fails_naming(&["delete nodes"]);
    worker.tear_down().wait().step_fails_naming(&["403", r#"cannot delete resource "nodes""#]);
    assert_eq!((worker.node(), worker.pods()), (before, vec!["app".to_owned()]));
    assert_no_secret_leaked(&mut worker.fleet, &[READER_TOKEN]);
}

#[test]
fn a_client_certificate_that_openssl_signed_with_no_extensions_logs_in() {
    let worker = Worker::new(&drain_and_delete());
    let script = "openssl req -new -newkey rsa:2048 -nodes -subj /CN=lastrites -keyout kube/user.key |
        openssl x509 -req -CA \"$0.crt\" -CAkey \"$0.key\" -set_serial 1 | tee kube/user.crt | openssl x509 -text";
    let authority = worker.plane.site.path("clients").display().to_string();
    worker.fleet.site.host().spawn("sh", ["-ec", script, &authority]).wait().exits(0).says("Version: 1");
    worker.log_in_as(json!({ "client-certificate": "user.crt", "client-key": "user.key" }));
    worker.tear_down().wait().exits(0);
    assert_eq!(worker.node(), None);
}

#[test]
fn a_plugin_is_run_again_when_its_token_expires_in_mid_drain() {
    let mut worker = Worker::new(&drain_and_delete());
    let accounts = format!("/api/v1/namespaces/{}/serviceaccounts", worker.name);
    worker.plane.create(&accounts, json!({ "metadata": { "name": "brief" } }));
    worker.plane.bind("lastrites", &format!("system:serviceaccount:{}:brief", worker.name));
    let first = text(&worker.plane.create(&format!("{accounts}/brief/token"), json!({}))["status"]["token"]);
    worker.fleet.site.write("token", &first);
    log_in_by_plugin(
        &worker,
        &format!("echo \"$* $AWS_PROFILE $KUBERNETES_EXEC_INFO\" >>calls; cat token >&2; {PRINT_CREDENTIAL}"),
    );
    worker.run_protected_pod("db");

    let mut teardown = worker.tear_down();
    teardown.wait_for("keep-db");
    let plugin_calls = || worker.fleet.site.read("calls").lines().count();
    let calls_before = plugin_calls();
    worker.fleet.site.write("token", TOKEN);
    worker.plane.delete(&format!("{accounts}/brief"));
    until("the plugin is run again", || plugin_calls() > calls_before);
    worker.relax_budget("db");
    teardown.wait().exits(0).never_says(&first).never_says(TOKEN);
    let calls = worker.fleet.site.read("calls");
    assert!(calls.starts_with("eks get-token prod {") && calls.contains(r#""interactive":false"#), "{calls}");
    assert_no_secret_leaked(&mut worker.fleet, &[&first]);
}

#[test]
fn a_failing_plugin_leaks_no_token_and_a_hanging_plugin_is_killed_with_the_step() {
    let mut worker = Worker::new(&uses("drain", ""));
    worker.fleet.site.write("token", TOKEN);
    log_in_by_plugin(&worker, &format!("{PRINT_CREDENTIAL}; echo \"cannot keep $(cat token)\" >&2; exit 3"));
    worker.rehearse().step_fails_naming(&["cannot keep ***"]);
    log_in_by_plugin(&worker, "cat token");
    worker.rehearse().step_fails_naming(&["ExecCredential"]);

    log_in_by_plugin(&worker, "sleep 300 & echo $! >child; wait");
    let mut teardown = worker.tear_down();
    let child = eventually("the plugin has started a child", || worker.fleet.site.read("child").trim().parse().ok());
    cancel_running_run(&worker.fleet.cli, &mut teardown);
    until("the plugin's child has ended", || !is_alive(Pid::from_raw(child)));
    assert_no_secret_leaked(&mut worker.fleet, &[TOKEN]);
}

#[test]
fn a_bad_kubeconfig_never_counts_as_an_already_deleted_node() {
    let mut worker = Worker::new(&drain_and_delete());
    let (site, good) = (worker.fleet.site.clone(), worker.plane.kubeconfig(json!({ "token": TOKEN })));
    let server = "/clusters/0/cluster/server";
    let write = |pointer: &str, value| {
        let mut kubeconfig = good.clone();
        *kubeconfig.pointer_mut(pointer).unwrap() = value;
        site.write("kube/config", kubeconfig.to_string());
    };
    for (pointer, value, error) in [
        (server, json!(null), "`server`"),
        (server, json!(""), "`server`"),
        (server, json!(format!("https://{}/openapi/wrong", worker.plane.address)), "404"),
        ("/clusters/0/cluster/certificate-authority", json!(worker.plane.site.path("clients.crt")), "certificate"),
        ("/current-context", json!(""), "current-context"),
        ("/users/0/user/token", json!("a-token-of-nobody"), "401"),
        ("/users/0/user/token", json!("two\nlines"), "ASCII"),
        ("/users/0/name", json!([TOKEN]), "line 1"),
    ] {
        write(pointer, value);
        worker.tear_down().wait().step_fails_naming(&[error]).never_says(TOKEN);
    }
    assert!(!worker.is_cordoned());

    // The step retries while the server is unreachable.
    let address = site.address();
    let mut cluster = good["clusters"][0]["cluster"].clone();
    cluster["server"] = json!(format!("https://{address}"));
    cluster["tls-server-name"] = json!("kubernetes");
    write("/clusters/0/cluster", cluster);
    let mut teardown = worker.tear_down();
    teardown.wait_for("Connection refused");
    let _relay = Relay::new(address, worker.plane.address);
    teardown.wait().exits(0);
    assert_eq!(worker.node(), None);
    assert_no_secret_leaked(&mut worker.fleet, &[TOKEN]);
}

#[test]
fn an_invalid_or_wrong_name_never_counts_as_an_already_deleted_node() {
    let by_var = "name = '{{ vars.kube }}'";
    let worker = Worker::new(&format!("vars.kube = 'x'\n{}{}", uses("drain", by_var), uses("delete-node", by_var)));
    let tear_down_as = |name: &str| {
        worker.fleet.cli.run_args(["node", "set", &worker.agent.id, "--var", &format!("kube={name}")]).exits(0);
        worker.tear_down().wait()
    };
    for invalid in ["..", "x/../NAME", "NAME?dryRun=All", "NAME/", "NAME\"'", "NAME\nx", "NAME,x=y", "NAME%2f"] {
        let name = invalid.replace("NAME", &worker.name);
        tear_down_as(&name).step_fails_naming(&[&format!("{:?}", name.to_lowercase()), "`name`"]);
    }
    tear_down_as("wrong").step_fails_naming(&["wrong", &worker.name, "`name`"]);
    assert!(!worker.is_cordoned());
    tear_down_as(&worker.name.to_uppercase()).exits(0);
    assert_eq!(worker.node(), None);
}
