//! One Kubernetes control plane that concurrent tests share, and an admin client for it.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use lastrites_tests::{Process, Site, until};
use reqwest::Client;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

/// The token of the user that the recipe's RBAC rules are bound to.
pub(super) const TOKEN: &str = "token-of-the-recipes-user";
/// The token of a read-only user.
pub(super) const READER_TOKEN: &str = "token-of-the-reader";
pub(super) const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const ADMIN_TOKEN: &str = "token-of-the-admin";
const RECIPE_RBAC: &str = include_str!("../../../examples/recipes/kubernetes-worker-rbac.yaml");
const KEYS: &str = "
key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
openssl req -x509 $key -subj /CN=clients -keyout clients.key -out clients.crt
openssl req -x509 $key -subj /CN=lastrites -keyout user.key -out user.crt -CA clients.crt -CAkey clients.key
";

pub(crate) struct ControlPlane {
    pub(super) address: SocketAddr,
    _processes: Vec<Process>,
    /// Contains `admin.kubeconfig`, `user.crt`, `user.key`, and the server's certificate chain in `apiserver.crt`.
    pub(crate) site: Site,
    client: Client,
    runtime: Runtime,
}

impl ControlPlane {
    pub(crate) fn shared() -> Arc<Self> {
        static RUNNING: Mutex<Weak<ControlPlane>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        let plane = running.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *running = Arc::downgrade(&plane);
        plane
    }

    fn start() -> Self {
        let site = Site::new();
        let spawn = |program: &str, line: &str| site.host().spawn(program, line.split_whitespace());
        let (address, store, peer) = (site.address(), site.address(), site.address());
        let (ip, port) = (address.ip(), address.port());
        site.host().spawn("sh", ["-ec", KEYS]).wait().exits(0);
        let users = format!("{ADMIN_TOKEN},admin,1,system:masters\n{TOKEN},lastrites,2\n{READER_TOKEN},reader,3\n");
        site.write("tokens.csv", users);
        let etcd = format!(
            "--data-dir=etcd --unsafe-no-fsync
             --listen-client-urls=http://{store} --advertise-client-urls=http://{store}
             --listen-peer-urls=http://{peer} --initial-advertise-peer-urls=http://{peer}
             --initial-cluster=default=http://{peer}"
        );
        let server = format!(
            "--etcd-servers=http://{store} --bind-address={ip} --advertise-address={ip} --secure-port={port}
             --endpoint-reconciler-type=none --service-cluster-ip-range=192.0.2.0/24 --cert-dir=.
             --authorization-mode=RBAC --token-auth-file=tokens.csv --client-ca-file=clients.crt
             --service-account-issuer=tests --service-account-key-file=accounts.key
             --service-account-signing-key-file=accounts.key --disable-admission-plugins=ServiceAccount"
        );
        let mut processes = vec![spawn("etcd", &etcd), spawn("kube-apiserver", &server)];
        processes[1].wait_for("Serving securely");

        let _ = lastrites_protocol::tls_provider().install_default();
        let roots = reqwest::Certificate::from_pem_bundle(site.read("apiserver.crt").as_bytes()).expect("it is PEM");
        let client = Client::builder().no_proxy().tls_certs_only(roots).build().expect("the roots are valid");
        let runtime = Runtime::new().expect("threads can be started");
        let mut plane = Self { address, _processes: processes, site, client, runtime };
        until("the API server is ready", || plane.call("GET", "/readyz", "", String::new()).0 == 200);

        let admin = plane.kubeconfig(json!({ "token": ADMIN_TOKEN }));
        plane.site.write("admin.kubeconfig", admin.to_string());
        let manager = "--kubeconfig=admin.kubeconfig --secure-port=0 --leader-elect=false --controllers=disruption,replicaset,statefulset";
        plane._processes.push(plane.site.host().spawn("kube-controller-manager", manager.split(' ')));
        for (document, kind) in RECIPE_RBAC.split("---\n").zip(["clusterroles", "clusterrolebindings"]) {
            assert_eq!(plane.call("POST", &format!("{RBAC}/{kind}"), "application/yaml", document.to_owned()).0, 201);
        }
        let rules = json!([{ "apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["get", "list"] }]);
        plane.create(&format!("{RBAC}/clusterroles"), json!({ "metadata": { "name": "reader" }, "rules": rules }));
        plane.bind("reader", "reader");
        plane
    }

    pub(super) fn kubeconfig(&self, user: Value) -> Value {
        let server = format!("https://{}", self.address);
        let cluster = json!({ "server": server, "certificate-authority": self.site.path("apiserver.crt") });
        json!({
            "current-context": "tests",
            "contexts": [{ "name": "tests", "context": { "cluster": "tests", "user": "tests" } }],
            "clusters": [{ "name": "tests", "cluster": cluster }],
            "users": [{ "name": "tests", "user": user }],
        })
    }

    pub(super) fn bind(&self, role: &str, user: &str) {
        let (role, subjects) =
            (json!({ "kind": "ClusterRole", "name": role }), json!([{ "kind": "User", "name": user }]));
        let binding = json!({ "metadata": { "name": user }, "roleRef": role, "subjects": subjects });
        self.create(&format!("{RBAC}/clusterrolebindings"), binding);
    }

    /// None if there is no such object.
    #[track_caller]
    pub(crate) fn get(&self, path: &str) -> Option<Value> {
        let (status, body) = self.call("GET", path, "", String::new());
        assert!([200, 404].contains(&status), "GET {path}: {body}");
        (status == 200).then(|| serde_json::from_str(&body).expect("the response is JSON"))
    }

    #[track_caller]
    pub(crate) fn create(&self, path: &str, object: Value) -> Value {
        self.change("POST", path, "application/json", &object)
    }

    #[track_caller]
    pub(super) fn patch(&self, path: &str, patch: Value) {
        self.change("PATCH", path, "application/merge-patch+json", &patch);
    }

    /// Deletes with no grace period, as a kubelet does when a pod has stopped.
    #[track_caller]
    pub(crate) fn delete(&self, path: &str) {
        self.change("DELETE", path, "application/json", &json!({ "gracePeriodSeconds": 0 }));
    }

    #[track_caller]
    fn change(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Value {
        let (status, body) = self.call(method, path, content_type, body.to_string());
        assert!(status < 300, "{method} {path}: {body}");
        serde_json::from_str(&body).expect("the response is JSON")
    }

    fn call(&self, method: &str, path: &str, content_type: &str, body: String) -> (u16, String) {
        let request = self.client.request(method.parse().expect("a method"), format!("https://{}{path}", self.address));
        let request = request.bearer_auth(ADMIN_TOKEN).header("content-type", content_type).body(body);
        self.runtime.block_on(async {
            let response = request.send().await.expect("the API server responds");
            (response.status().as_u16(), response.text().await.expect("the response is complete"))
        })
    }
}
