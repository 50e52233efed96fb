//! A real Consul with ACLs that deny by default: a server on the hub, and clients on any machine.

use lastrites_tests::{Process, eventually, text, until};
use serde_json::{Value, json};

use crate::machine::Machine;

pub(super) const ROOT_TOKEN: &str = "root-token-of-the-tests";
pub(super) const SERVER: &str = "server";
/// The ACL rules that the manual requires.
pub(super) const RULES: &str = r#"operator = "write" node_prefix "" { policy = "write" }"#;

pub(super) struct Cluster {
    hub: lastrites_tests::Host,
    _server: Process,
}

impl Cluster {
    #[track_caller]
    pub(super) fn start(hub: &Machine) -> Self {
        let settings = json!({ "server": true, "bootstrap": true, "performance": { "raft_multiplier": 1 } });
        let cluster = Self { hub: hub.host.clone(), _server: agent(hub, SERVER, settings) };
        until("Consul has a leader", || {
            cluster.try_call("GET", "catalog/node/server", &Value::Null).is_some_and(|it| !it.is_null())
        });
        cluster
    }

    /// Starts a client, and returns once the catalog has its service `app` and that service's check.
    #[track_caller]
    pub(super) fn client(&self, machine: &Machine, name: &str) -> Process {
        let service = json!({ "name": "app", "check": { "ttl": "1h" } });
        let process = agent(machine, name, json!({ "retry_join": ["192.0.2.1"], "services": [service] }));
        until("the client has registered", || self.records().contains(&format!("check {name} service:app")));
        process
    }

    /// Registers a catalog node that has a service and a check, but no Consul agent.
    #[track_caller]
    pub(super) fn register(&self, name: &str, address: &str) {
        let (service, check) = (json!({ "Service": "app" }), json!({ "Name": "ping" }));
        self.call(
            "PUT",
            "catalog/register",
            &json!({ "Node": name, "Address": address, "Service": service, "Check": check }),
        );
    }

    #[track_caller]
    pub(super) fn token(&self, name: &str, rules: &str) -> String {
        // A server starts in legacy ACL mode, which has no policies, and leaves it after a moment.
        let policy = json!({ "Name": name, "Rules": rules });
        eventually("Consul takes a policy", || self.try_call("PUT", "acl/policy", &policy));
        text(&self.call("PUT", "acl/token", &json!({ "Policies": [{ "Name": name }] }))["SecretID"])
    }

    /// Every member, node, check and instance of `app`, sorted.
    #[track_caller]
    pub(super) fn records(&self) -> Vec<String> {
        let mut records = Vec::new();
        for (kind, path, fields) in [
            ("member", "agent/members", ["Name", "Addr"]),
            ("node", "catalog/nodes", ["Node", "Address"]),
            ("service", "catalog/service/app", ["Node", "ServiceID"]),
            ("check", "health/state/any", ["Node", "CheckID"]),
        ] {
            let list = self.call("GET", path, &Value::Null);
            let line = |item: &Value| format!("{kind} {} {}", text(&item[fields[0]]), text(&item[fields[1]]));
            records.extend(list.as_array().expect("a list").iter().map(line));
        }
        records.sort();
        records
    }

    #[track_caller]
    pub(super) fn wait_until_failed(&self, name: &str) {
        until("the leader knows that the member has failed", || {
            let checks = self.call("GET", "health/state/critical", &Value::Null);
            checks.as_array().expect("a list").iter().any(|it| it["Node"] == name && it["CheckID"] == "serfHealth")
        });
    }

    #[track_caller]
    pub(super) fn call(&self, method: &str, path: &str, body: &Value) -> Value {
        self.try_call(method, path, body).unwrap_or_else(|| panic!("Consul refused {method} {path}"))
    }

    fn try_call(&self, method: &str, path: &str, body: &Value) -> Option<Value> {
        let mut curl = self.hub.command("curl");
        curl.args(["--silent", "--fail", "--request", method, "--header", &format!("X-Consul-Token: {ROOT_TOKEN}")]);
        curl.args(["--data-raw", &body.to_string(), &format!("http://127.0.0.1:8500/v1/{path}")]);
        let output = curl.output().expect("curl is installed");
        output.status.success().then(|| serde_json::from_slice(&output.stdout).unwrap_or_default())
    }
}

fn agent(machine: &Machine, name: &str, mut settings: Value) -> Process {
    let tokens = json!({ "master": ROOT_TOKEN, "agent": ROOT_TOKEN });
    settings["acl"] = json!({ "enabled": true, "default_policy": "deny", "tokens": tokens });
    if let Some(service) = settings.pointer_mut("/services/0") {
        service["token"] = ROOT_TOKEN.into();
    }
    settings["node_name"] = name.into();
    settings["bind_addr"] = machine.address.to_string().into();
    settings["ports"] = json!({ "dns": -1 });
    settings["disable_update_check"] = true.into();
    let file = machine.host.site.write(format!("consul-{}.json", machine.address), settings.to_string());
    machine.sh("rm -rf /run/consul");
    machine.host.spawn("consul", ["agent", "-data-dir=/run/consul", &format!("-config-file={}", file.display())])
}
