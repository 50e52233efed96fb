//! What a drain evicts, what it waits for, and what stops it.

use lastrites_tests::{Program, Workspace, eventually, example, until};
use serde_json::{Value, json};

use super::control_plane::RBAC;
use super::control_plane::TOKEN;
use super::worker::{Worker, drain_and_delete, owned_by, uses};
use crate::run_checks::{RunChecks, assert_no_secret_leaked, step_states};

fn add_grace_period(pod: &mut Value) {
    pod["spec"]["terminationGracePeriodSeconds"] = json!(1);
}

#[test]
fn the_recipe_removes_a_dead_worker_and_skips_daemon_set_and_mirror_pods() {
    let mut worker = Worker::new(include_str!("../../../examples/recipes/kubernetes-worker.toml"));
    worker.fleet.kill_agent(&mut worker.agent);
    worker.run_pod("app", |pod| pod["spec"]["volumes"] = json!([{ "name": "cache", "emptyDir": {} }]));
    worker.run_pod("daemon", |pod| pod["metadata"]["ownerReferences"] = owned_by("DaemonSet"));
    worker.run_pod("elsewhere", |pod| pod["spec"]["nodeName"] = json!("another"));
    let mirror = json!({ "name": "mirror", "annotations": { "kubernetes.io/config.mirror": "1" } });
    worker.run_pod("mirror", |pod| pod["metadata"] = mirror);

    worker.tear_down().wait().exits(0);
    assert_eq!(Vec::from_iter(worker.pods_in_output()), ["app", "daemon", "mirror"]);
    assert_eq!(worker.pods(), ["daemon", "elsewhere", "mirror"]);
    assert_eq!(worker.node(), None);

    worker.fleet.cli.ok(&format!("node revive {}", worker.agent.id));
    worker.tear_down().wait().exits(0);
    assert_no_secret_leaked(&mut worker.fleet, &[TOKEN]);
}

#[test]
fn a_daemon_set_of_another_api_group_has_its_pod_evicted() {
    let worker = Worker::new(&uses("drain", ""));
    for (name, api_version) in [("builtin", "apps/v1"), ("custom", "apps.kruise.io/v1alpha1")] {
        worker.run_pod(name, |pod| {
            pod["metadata"]["ownerReferences"] = owned_by("DaemonSet");
            pod["metadata"]["ownerReferences"][0]["apiVersion"] = json!(api_version);
        });
    }
    worker.tear_down().wait().exits(0);
    assert_eq!(worker.pods(), ["builtin"]);
}

#[test]
fn a_drain_waits_for_a_budget_a_slow_pod_and_a_late_one_and_survives_kill_9() {
    let mut worker = Worker::new(&uses("drain", ""));
    worker.run_protected_pod("db");
    worker.run_pod("slow", add_grace_period);
    let mut teardown = worker.tear_down();
    teardown.wait_for("keep-db");
    assert!(worker.is_cordoned());
    assert_eq!(worker.pods(), ["db", "~slow"]);

    worker.fleet.controller.kill();
    worker.add_pod("late", |_| {});
    worker.fleet.controller.start();
    until("the pod that came late is evicted", || worker.pods() == ["db", "~slow"]);
    worker.relax_budget("db");
    until("the protected pod is evicted", || worker.pods() == ["~slow"]);
    let names_only_slow =
        |line: &str| line.contains(&worker.qualified("slow")) && !line.contains(&worker.qualified("db"));
    until("the drain waits for the slow pod alone", || {
        worker.step_output().lines().last().is_some_and(names_only_slow)
    });
    assert!(teardown.is_running());
    worker.plane.delete(&worker.pod_path("slow"));
    teardown.wait().exits(0);
}

#[test]
fn a_drain_that_times_out_names_the_pod_and_the_budget_without_repeating_itself() {
    let worker = Worker::new(&(uses("drain", "") + "timeout = '12s'\n" + &uses("delete-node", "")));
    worker.run_protected_pod("db");
    let (pod, budget) = (worker.qualified("db"), "The disruption budget keep-db needs");
    worker.tear_down().wait().step_fails_naming(&["timed out", "12s", &pod, budget]);
    // Once when the wait starts, and once in the final error.
    assert_eq!(worker.step_output().matches(budget).count(), 2);
    assert_eq!(worker.pods(), ["db"]);
    assert!(worker.is_cordoned());
}

#[test]
fn a_budget_is_ignored_only_on_a_destroy_and_only_if_the_runbook_says_so() {
    let worker = Worker::new(&(uses("drain", "disable_eviction_on_destroy = true") + "timeout = '8s'\n"));
    worker.run_protected_pod("db");
    let tear_down = |reason| format!("teardown {} --restart --reason {reason} --json", worker.agent.id);
    worker.rehearse().step_fails_naming(&["delete pods"]);
    worker.fleet.cli.run(&tear_down("replace")).step_fails_naming(&["keep-db"]);

    let role = json!({ "metadata": { "name": "deleter" }, "rules": [{ "apiGroups": [""], "resources": ["pods"], "verbs": ["delete"] }] });
    let roles = format!("{RBAC}/namespaces/{}", worker.name);
    worker.plane.create(&format!("{roles}/roles"), role);
    let (role, subjects) =
        (json!({ "kind": "Role", "name": "deleter" }), json!([{ "kind": "User", "name": "lastrites" }]));
    let binding = json!({ "metadata": { "name": "deleter" }, "roleRef": role, "subjects": subjects });
    worker.plane.create(&format!("{roles}/rolebindings"), binding);
    worker.set(&uses("drain", "disable_eviction_on_destroy = true"));
    assert_eq!(worker.pods(), ["db"]);
    worker.fleet.cli.ok(&tear_down("destroy"));
    assert!(worker.pods().is_empty());
}

#[test]
fn a_drain_reads_every_page_of_a_thousand_pods_before_it_evicts_one() {
    let worker = Worker::new(&uses("drain", ""));
    (1..1000).for_each(|number| worker.add_pod(&format!("app-{number}"), |_| {}));
    worker.add_pod("the-last", |pod| pod["metadata"]["ownerReferences"] = json!([]));
    worker.tear_down().wait().step_fails_naming(&["the-last"]);
    assert_eq!(worker.pods().len(), 1000);

    worker.set(&uses("drain", "force = true"));
    worker.tear_down().wait().exits(0);
    assert_eq!(worker.pods_in_output().len(), 1000);
    assert_eq!(worker.pods(), [""; 0]);
}

#[test]
fn pods_with_no_controller_or_with_local_data_each_need_their_own_setting() {
    let worker = Worker::new(&uses("drain", ""));
    worker.run_pod("app", |_| {});
    for name in ["bare", "done"] {
        worker.run_pod(name, |pod| pod["metadata"]["ownerReferences"] = json!([]));
    }
    worker.set_phase("done", "Succeeded");
    worker.run_pod("scratch", |pod| pod["spec"]["volumes"] = json!([{ "name": "cache", "emptyDir": {} }]));
    worker.rehearse().step_fails_naming(&["/bare", "/scratch"]).never_says("/done");

    for (with, missing) in [("force = true", "`delete_emptydir_data"), ("delete_emptydir_data = true", "`force")] {
        worker.set(&uses("drain", with));
        worker.tear_down().wait().step_fails_naming(&[missing]).never_says(with);
        assert_eq!(worker.pods(), ["app", "bare", "done", "scratch"]);
    }
    worker.set(&uses("drain", "force = true, delete_emptydir_data = true"));
    worker.tear_down().wait().exits(0);
    assert_eq!(worker.pods(), [""; 0]);
}

#[test]
fn a_pod_that_returns_under_its_name_elsewhere_is_left_alone() {
    let worker = Worker::new(&drain_and_delete());
    let (labels, pod) = (json!({ "app": "db" }), worker.pod_path("db-0"));
    let template =
        json!({ "metadata": { "labels": labels }, "spec": { "containers": [{ "name": "a", "image": "a" }] } });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
    let set = json!({ "metadata": { "name": "db" }, "spec": spec });
    worker.plane.create(&format!("/apis/apps/v1/namespaces/{}/statefulsets", worker.name), set);
    let schedule = |node: &str| {
        eventually("the StatefulSet has made its pod", || worker.plane.get(&pod));
        worker
            .plane
            .create(&format!("{pod}/binding"), json!({ "metadata": { "name": "db-0" }, "target": { "name": node } }));
        worker.set_phase("db-0", "Running");
    };
    schedule(&worker.name);
    // This pod keeps the drain in progress while the other pod is recreated.
    worker.run_protected_pod("web");

    let mut teardown = worker.tear_down();
    until("the pod is terminating", || worker.pods() == ["~db-0", "web"]);
    worker.plane.delete(&pod);
    schedule("another");
    worker.relax_budget("web");
    teardown.wait().exits(0);
    assert_eq!(worker.pods(), ["db-0"]);
}

#[test]
fn a_dead_nodes_pods_are_abandoned_only_if_configured_and_no_stateful_pod_is_duplicated() {
    let worker = Worker::new(&(uses("drain", "") + "timeout = '10s'"));
    let report_ready = |status: &str| worker.report(json!({ "conditions": [{ "type": "Ready", "status": status }] }));
    worker.run_pod("db", |pod| {
        add_grace_period(pod);
        pod["metadata"]["ownerReferences"] = owned_by("StatefulSet");
    });
    report_ready("Unknown");
    worker.tear_down().wait().step_fails_naming(&["timed out", "10s", "/db", "skip_wait_for_delete_timeout"]);

    let drain = uses("drain", "skip_wait_for_delete_timeout = '1s'");
    worker.set(&(drain.clone() + &uses("delete-node", "")));
    report_ready("True");
    let mut teardown = worker.tear_down();
    teardown.wait_for(&worker.qualified("db"));
    assert_eq!(step_states(&worker.fleet.cli.list("run")[0]), ["running", "pending"]);
    report_ready("Unknown");
    teardown.wait().has_step_states(&["succeeded", "failed"]).step_fails_naming(&["/db", "force = true"]);
    assert_eq!(worker.pods(), ["~db"]);
    assert!(worker.is_cordoned());

    worker.set(&(drain + &uses("delete-node", "force = true")));
    worker.tear_down().wait().exits(0);
    assert_eq!(worker.node(), None);
}

#[test]
fn deleting_a_node_waits_for_its_finalizers() {
    let worker = Worker::new(&uses("delete-node", ""));
    worker.plane.patch(&worker.node_path(), json!({ "metadata": { "finalizers": ["example.com/hold"] } }));
    let mut teardown = worker.tear_down();
    teardown.wait_for("example.com/hold");
    assert!(teardown.is_running());
    worker.plane.patch(&worker.node_path(), json!({ "metadata": { "finalizers": [] } }));
    teardown.wait().exits(0);
    assert_eq!(worker.node(), None);
}

#[test]
fn a_pod_that_is_recreated_despite_the_cordon_does_not_block_the_drain() {
    let worker = Worker::new(&uses("drain", ""));
    let labels = json!({ "app": "pinned" });
    let pod = json!({ "nodeName": worker.name, "containers": [{ "name": "a", "image": "a" }], "terminationGracePeriodSeconds": 0 });
    let spec =
        json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
    let set = json!({ "metadata": { "name": "pinned" }, "spec": spec });
    worker.plane.create(&format!("/apis/apps/v1/namespaces/{}/replicasets", worker.name), set);
    until("the ReplicaSet has made its pod", || !worker.pods().is_empty());
    // This pod keeps the drain in progress while the other pod is recreated.
    worker.run_protected_pod("web");

    let mut teardown = worker.tear_down();
    let pinned_in_output = || worker.pods_in_output().iter().filter(|pod| pod.starts_with("pinned")).count();
    until("the pinned pod has been evicted twice", || pinned_in_output() == 2);
    until("the pinned pod is back", || worker.pods().len() == 2);
    let third = worker.pods().remove(0);
    worker.relax_budget("web");
    teardown.wait().exits(0).says(&third);
    assert_eq!((worker.pods(), pinned_in_output()), (vec![third], 3));
}

#[test]
fn the_manuals_runbook_drains_for_a_stop_and_uncordons_only_once_the_node_is_ready() {
    let worker = Worker::new(&example("drain", "kubernetes.uncordon"));
    let (cli, id) = (&worker.fleet.cli, &worker.agent.id);
    worker.run_pod("app", |_| {});
    cli.ok(&format!("node drain {id}"));
    assert!(worker.is_cordoned() && worker.pods().is_empty());

    worker.report(json!({ "conditions": [{ "type": "Ready", "status": "False" }] }));
    let mut resume = cli.spawn(&format!("node resume {id}"));
    resume.wait_for("not ready");
    assert!(worker.is_cordoned());
    worker.report(json!({ "conditions": [{ "type": "Ready", "status": "True" }] }));
    resume.wait().exits(0);
    assert!(!worker.is_cordoned());

    worker.tear_down().wait().exits(0);
    assert_eq!(worker.node(), None);
}

#[test]
fn the_manuals_readiness_check_waits_for_the_node_to_be_ready() {
    let steps = example("rolling", "kubernetes.ready");
    let (first, _) = steps.split_once("\n\n").expect("it has two steps");
    let worker = Worker::new(&format!("max_unavailable = 1\n{first}\n[[step]]\nname = 'stop'\nrun = 'true'"));
    let workspace = Workspace::new(&worker.fleet, Program::Terraform);
    workspace.apply("resource \"terraform_data\" \"web\" {}");
    let matched = format!("--match terraform_data.web={}", worker.agent.id);
    for (status, is_ready) in [("False", false), ("True", true)] {
        worker.report(json!({ "conditions": [{ "type": "Ready", "status": status }] }));
        let report = workspace.gate(&format!("apply --dry-run --json {matched} -- -replace=terraform_data.web"));
        assert_eq!(report.exits(0).json()["batches"][0]["hosts"][0]["available"], is_ready);
    }
}
