//! One test's fleet, with a host that is also a Kubernetes Node. The test simulates the kubelet.

use std::collections::BTreeSet;
use std::sync::Arc;

use lastrites_protocol::random_id;
use lastrites_tests::{Agent, Controller, Finished, Fleet, Host, Process, Site, text, until};
use serde_json::{Value, json};

use super::control_plane::{ControlPlane, TOKEN};

pub(super) struct Worker {
    pub(super) agent: Agent,
    pub(super) fleet: Fleet,
    pub(super) plane: Arc<ControlPlane>,
    /// The name of the lastrites node, the Kubernetes Node, and the test's namespace.
    pub(super) name: String,
}

/// The TOML of a step that uses `kubernetes.BUILT_IN`, with extra settings for its `with`.
pub(super) fn uses(built_in: &str, with: &str) -> String {
    format!(
        "[[step]]\nname = '{built_in}'\nuses = 'kubernetes.{built_in}'\nwith = {{ connection = 'cluster', {with} }}\n"
    )
}

pub(super) fn drain_and_delete() -> String {
    uses("drain", "") + &uses("delete-node", "")
}

pub(super) fn owned_by(kind: &str) -> Value {
    json!([{ "apiVersion": "apps/v1", "kind": kind, "name": "owner", "uid": "1", "controller": true }])
}

impl Worker {
    pub(super) fn new(runbook: &str) -> Self {
        Self::on(&Site::new().host(), runbook)
    }

    /// Runs the agent on `host`.
    pub(super) fn on(host: &Host, runbook: &str) -> Self {
        let (plane, site, name) = (ControlPlane::shared(), &host.site, random_id("worker"));
        // Nothing listens at this address, so every test fails if the controller uses one of these variables.
        let unused_address = format!("http://{}", site.address());
        let ignored_variables = ["HTTPS_PROXY", "KUBE_RS_DEBUG_OVERRIDE_URL", "KUBECONFIG"];
        let mut controller =
            Controller::new(&ignored_variables.iter().fold(site.host(), |host, name| host.env(name, &unused_address)));
        controller.config = "[connections.cluster]\nkind = 'kubernetes'\nkubeconfig = 'kube/config'\n".to_owned();
        let mut fleet = Fleet::start(controller, &[]);
        fleet.cli = fleet.controller.cli_on(&site.host());
        fleet.set_file("web", "web.toml", runbook);
        let mut agent = fleet.agent_on(host, &name);
        fleet.connect(&mut agent);
        plane.create("/api/v1/namespaces", json!({ "metadata": { "name": name } }));
        let worker = Self { agent, fleet, plane, name };
        worker.log_in_as(json!({ "token": TOKEN }));
        worker.register(&worker.agent);
        worker
    }

    pub(super) fn log_in_as(&self, user: Value) {
        self.fleet.site.write("kube/config", self.plane.kubeconfig(user).to_string());
    }

    pub(super) fn set(&self, runbook: &str) {
        self.fleet.set_file("web", "web.toml", runbook);
    }

    pub(super) fn tear_down(&self) -> Process {
        self.fleet.cli.spawn(&format!("teardown {} --wait 0s --json", self.agent.id))
    }

    pub(super) fn rehearse(&self) -> Finished {
        self.fleet.cli.run(&format!("rehearse {} --json", self.agent.id))
    }

    /// What the steps of the node's teardown have printed so far.
    pub(super) fn step_output(&self) -> String {
        let node = self.fleet.cli.node(&self.agent.id);
        node["teardown_id"].as_str().map(|run| self.fleet.cli.ok(&format!("run logs {run}")).stdout).unwrap_or_default()
    }

    /// The pods that [`Self::step_output`] names, without their namespace.
    pub(super) fn pods_in_output(&self) -> BTreeSet<String> {
        let name = |rest: &str| rest.chars().take_while(|c| c.is_ascii_alphanumeric() || *c == '-').collect();
        self.step_output().split(&self.qualified("")).skip(1).map(name).collect()
    }

    /// `NAMESPACE/POD`, as messages name a pod.
    pub(super) fn qualified(&self, pod: &str) -> String {
        format!("{}/{pod}", self.name)
    }

    /// Creates the Node, as the kubelet on this agent's machine would.
    pub(super) fn register(&self, agent: &Agent) {
        let id = agent.instance_id.as_ref().expect("it was given one");
        let spec = json!({ "providerID": format!("aws:///eu-west-1a/{}", id) });
        self.plane.create("/api/v1/nodes", json!({ "metadata": { "name": self.name }, "spec": spec }));
        self.report(json!({ "conditions": [{ "type": "Ready", "status": "True" }] }));
    }

    pub(super) fn report(&self, status: Value) {
        self.plane.patch(&format!("{}/status", self.node_path()), json!({ "status": status }));
    }

    pub(super) fn node_path(&self) -> String {
        format!("/api/v1/nodes/{}", self.name)
    }

    pub(super) fn node(&self) -> Option<Value> {
        self.plane.get(&self.node_path())
    }

    pub(super) fn is_cordoned(&self) -> bool {
        self.node().expect("the Node is there")["spec"]["unschedulable"] == true
    }

    pub(super) fn pod_path(&self, pod: &str) -> String {
        format!("/api/v1/namespaces/{}/pods/{pod}", self.name)
    }

    /// Adds a ReplicaSet's pod to the Node. Unless `change` sets a grace period, an eviction deletes it at once.
    pub(super) fn add_pod(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut pod = json!({
            "metadata": { "name": name, "labels": { "app": name }, "ownerReferences": owned_by("ReplicaSet") },
            "spec": {
                "nodeName": self.name, "terminationGracePeriodSeconds": 0,
                "containers": [{ "name": "a", "image": "a" }],
            },
        });
        change(&mut pod);
        self.plane.create(&self.pod_path(""), pod);
    }

    pub(super) fn run_pod(&self, name: &str, change: impl FnOnce(&mut Value)) {
        self.add_pod(name, change);
        self.set_phase(name, "Running");
    }

    pub(super) fn set_phase(&self, pod: &str, phase: &str) {
        let status = json!({ "phase": phase, "conditions": [{ "type": "Ready", "status": "True" }] });
        self.plane.patch(&format!("{}/status", self.pod_path(pod)), json!({ "status": status }));
    }

    /// Adds a running pod that the disruption budget `keep-NAME` protects from eviction.
    pub(super) fn run_protected_pod(&self, name: &str) {
        self.run_pod(name, |_| {});
        let spec = json!({ "minAvailable": 1, "selector": { "matchLabels": { "app": name } } });
        self.plane.create(&self.budgets(), json!({ "metadata": { "name": format!("keep-{name}") }, "spec": spec }));
        let budget = || self.plane.get(&format!("{}/keep-{name}", self.budgets())).expect("it was just made");
        until("the budget has counted its pod", || budget()["status"]["currentHealthy"] == 1);
    }

    pub(super) fn relax_budget(&self, pod: &str) {
        self.plane.patch(&format!("{}/keep-{pod}", self.budgets()), json!({ "spec": { "minAvailable": 0 } }));
    }

    /// The namespace's pods in order, with a `~` before each that is terminating.
    pub(super) fn pods(&self) -> Vec<String> {
        let list = self.plane.get(&self.pod_path("")).expect("pods can be listed");
        let metadata = list["items"].as_array().expect("it is a list").iter().map(|pod| &pod["metadata"]);
        metadata
            .map(|it| if it["deletionTimestamp"].is_null() { "" } else { "~" }.to_owned() + &text(&it["name"]))
            .collect()
    }

    fn budgets(&self) -> String {
        format!("/apis/policy/v1/namespaces/{}/poddisruptionbudgets", self.name)
    }
}
