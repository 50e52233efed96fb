//! Stands in for a kubelet: runs a pod's containers, with the arguments, variables and volumes that the API server has.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use lastrites_protocol::random_id;
use lastrites_tests::{Process, eventually, text};
use serde_json::Value;

use super::container::Container;
use crate::kubernetes::control_plane::ControlPlane;
use crate::machine::Machine;

pub(super) struct Kubelet<'a> {
    pub(super) plane: &'a ControlPlane,
    pub(super) namespace: &'a str,
    pub(super) machine: &'a Machine,
}

pub(super) struct Pod {
    pub(super) process: Process,
    /// See [`Container::exec`].
    pub(super) exec: String,
    /// Where its volume claim is.
    pub(super) volume: PathBuf,
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Kubelet<'_> {
    /// Replaces the pod with one from the current template, and returns once its readiness probe passes.
    pub(super) fn start(&self, name: &str) -> Pod {
        let revision = eventually("the StatefulSet is up to date", || {
            let set = self.plane.get(&format!("/apis/apps/v1/namespaces/{}/statefulsets/lastrites", self.namespace))?;
            (set["status"]["observedGeneration"] == set["metadata"]["generation"])
                .then(|| set["status"]["updateRevision"].clone())
        });
        let spec = eventually("the pod has the current template", || {
            let mut pod = self.plane.get(&self.path("pods", name))?;
            if pod["metadata"]["labels"]["controller-revision-hash"] != revision {
                self.plane.delete(&self.path("pods", name));
                return None;
            }
            Some(pod["spec"].take())
        });
        for init in items(&spec["initContainers"]) {
            self.container(&spec, init).start(self.machine).wait().exits(0);
        }
        let main = &spec["containers"][0];
        let container = self.container(&spec, main);
        let mut process = container.start(self.machine);
        process.wait_for("Listening on");
        let (port, path) = (&main["ports"][0]["containerPort"], text(&main["readinessProbe"]["httpGet"]["path"]));
        self.machine.sh(&format!("curl -fsSk https://{}:{port}{path}", self.machine.address));
        Pod { process, exec: container.exec(self.machine), volume: self.volume(&spec, "data") }
    }

    fn container(&self, pod: &Value, spec: &Value) -> Container {
        let site = &self.machine.host.site;
        let mut container = Container::new(site);
        container.set_arguments(&spec["command"], &spec["args"]);
        for variable in items(&spec["env"]) {
            let source = &variable["valueFrom"]["secretKeyRef"];
            let value = decode(&self.get("secrets", &source["name"])["data"][text(&source["key"])]);
            container.set_variable(&text(&variable["name"]), &String::from_utf8_lossy(&value));
        }
        for mount in items(&spec["volumeMounts"]) {
            container.mount(&self.volume(pod, &text(&mount["name"])), &text(&mount["mountPath"]));
        }
        if pod["automountServiceAccountToken"] == true {
            site.write("account/ca.crt", self.plane.site.read("apiserver.crt"));
            site.write("account/token", "token");
            container.mount(&site.path("account"), "/var/run/secrets/kubernetes.io/serviceaccount");
        }
        container
    }

    fn volume(&self, pod: &Value, name: &str) -> PathBuf {
        let (site, spec) = (&self.machine.host.site, items(&pod["volumes"]).find(|it| it["name"] == name));
        let spec = spec.expect("the pod has the volume");
        let dir = site.path(match &spec["persistentVolumeClaim"]["claimName"] {
            Value::Null => random_id("volume"),
            claim => text(&self.get("persistentvolumeclaims", claim)["metadata"]["uid"]),
        });
        fs::create_dir_all(&dir).expect("the site is writable");
        let group = pod["securityContext"]["fsGroup"].as_u64().and_then(|id| id.try_into().ok());
        chown(&dir, None, group)
            .and_then(|()| fs::set_permissions(&dir, PermissionsExt::from_mode(0o2775)))
            .expect("as root");
        for (kind, source) in [("configmaps", &spec["configMap"]["name"]), ("secrets", &spec["secret"]["secretName"])] {
            let data = if source.is_null() { continue } else { self.get(kind, source)["data"].take() };
            for (file, content) in data.as_object().into_iter().flatten() {
                site.write(dir.join(file), if kind == "secrets" { decode(content) } else { text(content).into() });
            }
        }
        dir
    }

    #[track_caller]
    fn get(&self, kind: &str, name: &Value) -> Value {
        self.plane.get(&self.path(kind, &text(name))).unwrap_or_else(|| panic!("{kind} has no {name}"))
    }

    fn path(&self, kind: &str, name: &str) -> String {
        format!("/api/v1/namespaces/{}/{kind}/{name}", self.namespace)
    }
}

fn decode(value: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(text(value)).expect("a Secret's values are base64")
}
