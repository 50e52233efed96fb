//! The chart, installed on a real API server by the manual's commands.

use std::sync::Arc;

use lastrites_tests::{Agent, Cli, Finished, Postgres, Site, example, runbook, step, workspace};
use serde_json::json;

use super::build::bash;
use super::kubelet::{Kubelet, Pod};
use crate::https_proxy::server::{Kind, NAME, Proxy};
use crate::kubernetes::control_plane::ControlPlane;
use crate::machine::Machine;

/// A namespace that admits only restricted pods, and one machine for pods.
struct Cluster {
    plane: Arc<ControlPlane>,
    namespace: &'static str,
    hub: Machine,
    site: Site,
}

impl Cluster {
    fn new(namespace: &'static str) -> Self {
        let (site, plane) = (Site::new(), ControlPlane::shared());
        let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
        plane.create("/api/v1/namespaces", json!({ "metadata": { "name": namespace, "labels": labels } }));
        site.write("values.yaml", example("kubernetes", "tlsSecret"));
        site.copy(workspace().join("packaging/helm"), site.write("packaging/empty", "").with_file_name("helm"));
        Self { plane, namespace, hub: Machine::new(&site, "hub", 1), site }
    }

    fn start(&self, machine: &Machine, pod: &str) -> Pod {
        Kubelet { plane: &self.plane, namespace: self.namespace, machine }.start(pod)
    }

    /// `kubectl exec` reaches `pod`, and `lastrites` runs on the hub.
    #[track_caller]
    fn sh(&self, pod: Option<&Pod>, script: &str) -> Finished {
        let (namespace, exec) = (self.namespace, pod.map_or("false", |pod| &pod.exec));
        let functions = format!(
            r#"export KUBECONFIG={:?} HELM_NAMESPACE={namespace}
            kubectl() {{ if [ $1 = exec ]; then shift 3; {exec} "$@"; else command kubectl -n {namespace} "$@"; fi; }}
            lastrites() {{ nsenter --net --mount --target={} lastrites "$@"; }}"#,
            self.plane.site.path("admin.kubeconfig"),
            self.hub.pid()
        );
        Cli::new(&self.site.host()).sh(&format!("{functions}\n{script}"))
    }

    /// Starts nginx in the place of the ingress, and creates the first key.
    fn sign_in(&self, pod: &Pod) -> (Cli, Proxy) {
        let proxy = Proxy::start(Kind::Nginx, &self.hub, NAME, &pod.volume.join("data"));
        proxy.announce(&self.hub, &self.hub);
        self.sh(Some(pod), &format!("{}printf %s $LASTRITES_API_KEY >key", example("kubernetes", "key create")))
            .exits(0);
        let cli = Cli::new(&self.hub.host).env("LASTRITES_URL", format!("https://{NAME}"));
        (cli.env("LASTRITES_API_KEY", self.site.read("key")), proxy)
    }

    fn join(&self, cli: &Cli) -> Agent {
        self.site.write("web.toml", runbook(&self.site, "", &[step("stop", "gate hold")]));
        cli.ok("runbook set web web.toml");
        let mut agent = Agent::new(&self.hub.host, "web-1", &cli.token("--runbook web"));
        agent.connect();
        agent
    }
}

#[test]
fn keys_and_data_survive_an_upgrade_in_mid_step_and_an_uninstall() {
    let (cluster, install) = (Cluster::new("single"), example("kubernetes", "--install"));
    cluster.sh(None, &install).exits(0).never_says("Warning");
    let mut pod = cluster.start(&cluster.hub, "lastrites-0");
    let (cli, _proxy) = cluster.sign_in(&pod);
    let agent = cluster.join(&cli);
    let mut teardown = cli.spawn("teardown web-1");
    cluster.site.gate("hold").wait();

    cluster.sh(None, &format!("{} --set kubernetes.drain=true", install.trim_end())).exits(0);
    pod.process.terminate().exits(0);
    let mut pod = cluster.start(&cluster.hub, "lastrites-0");
    cluster.site.gate("hold").open();
    teardown.wait().exits(0);
    assert_eq!(agent.ran(), ["stop"]);
    let may =
        |action| cluster.sh(None, &format!("kubectl auth can-i --as system:serviceaccount:single:lastrites {action}"));
    may("create pods --subresource eviction").exits(0);
    may("patch nodes").exits(0);
    may("delete pods").exits(1);
    may("get secrets").exits(1);

    // No garbage collector runs here. It would delete the pod, and any claim that has an owner.
    cluster.sh(None, "helm uninstall lastrites; kubectl delete pod lastrites-0").exits(0);
    pod.process.terminate().exits(0);
    let claim = cluster.plane.get("/api/v1/namespaces/single/persistentvolumeclaims/data-lastrites-0").unwrap();
    assert!(claim["metadata"]["ownerReferences"].is_null() && claim["metadata"]["deletionTimestamp"].is_null());
    cluster.sh(None, &install).exits(0);
    let _pod = cluster.start(&cluster.hub, "lastrites-0");
    cli.wait_for_node(&agent.id, "connected", true);
    assert_eq!(cli.node(&agent.id)["state"], "torn-down");
}

#[test]
fn a_second_replica_copies_the_keys_and_finishes_a_run_of_the_first() {
    let cluster = Cluster::new("several");
    let (hub, second) = (&cluster.hub, Machine::new(&cluster.site, "second", 2));
    hub.wire_to(&second);
    let database = Postgres::on(&hub.host, (hub.address, 5432).into());
    let install = format!("{} --set database.secret=database", example("kubernetes", "--install").trim_end());
    cluster
        .sh(None, &format!("kubectl create secret generic database --from-literal url={}\n{install}", database.url()))
        .exits(0);
    let mut first = cluster.start(hub, "lastrites-0");
    let (cli, mut proxy) = cluster.sign_in(&first);
    let agent = cluster.join(&cli);
    cluster.sh(Some(&first), &example("kubernetes", "keysSecret")).exits(0);
    let _second = cluster.start(&second, "lastrites-1");

    let mut teardown = cli.spawn("teardown web-1");
    cluster.site.gate("hold").wait();
    first.process.terminate().exits(0);
    hub.sh(&format!("sed -i s/127.0.0.1:/{}:/ /etc/nginx/proxy.conf", second.address));
    proxy.restart(hub);
    cluster.site.gate("hold").open();
    teardown.wait().exits(0);
    assert_eq!(agent.ran(), ["stop"]);
}

#[test]
fn the_packaged_chart_passes_lint_and_refuses_values_that_cannot_work() {
    let cluster = Cluster::new("options");
    bash(
        &cluster.site,
        r#"cp "$DIST/lastrites-$VERSION.tgz" chart.tgz; helm lint --strict --values values.yaml chart.tgz"#,
    );
    for (values, cause) in [
        ("replicas=2", "keysSecret"),
        ("ingress.host=", "advertise"),
        ("image.repository=", "image.repository"),
        ("ingress.hots=a", "hots"),
        ("ingress.host=https://a.example.com", "/ingress/host"),
        ("image.repository=a.example.com:5000/lastrites:1", "/image/repository"),
        ("database.secret=postgres://db/x", "/database/secret"),
        ("'ingress.trustedProxies={0.0.0.0/0}'", "trustedProxies"),
        ("'config=[proxy]'", "[proxy]"),
    ] {
        cluster.sh(None, &format!("helm template chart.tgz -f values.yaml --set {values}")).exits(1).mentions(cause);
    }

    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let spec = json!({
        "group": "monitoring.coreos.com",
        "scope": "Namespaced",
        "names": { "plural": "servicemonitors", "kind": "ServiceMonitor" },
        "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
    });
    let definition = json!({ "metadata": { "name": "servicemonitors.monitoring.coreos.com" }, "spec": spec });
    cluster.plane.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition);
    let install = "kubectl wait --for condition=established crd --all
        helm install lastrites chart.tgz -f values.yaml --set 'advertise={a.example.com},service.type=NodePort,image.pullSecrets={registry}' \
            --set serviceMonitor.enabled=true,serviceMonitor.labels.team=ops,ingress.plainHttp=true
        kubectl get --output json servicemonitor/lastrites service/lastrites >objects";
    cluster.sh(None, install).exits(0).never_says("Warning");
    let objects: serde_json::Value = serde_json::from_str(&cluster.site.read("objects")).unwrap();
    let (monitor, service) = (&objects["items"][0]["spec"], &objects["items"][1]);
    assert_eq!(monitor["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    for (label, value) in monitor["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(service["metadata"]["labels"][label], *value);
    }
    cluster.start(&cluster.hub, "lastrites-0");
}
