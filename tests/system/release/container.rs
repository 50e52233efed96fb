//! Runs the image with an OCI runtime, on a read-only root and in the network of a simulated machine.

use std::fs;
use std::path::{Path, PathBuf};

use lastrites_protocol::random_id;
use lastrites_tests::{Process, Site, text};
use serde_json::{Value, json};

use super::build::bash;
use crate::machine::Machine;

pub(super) const USER: u32 = 65532;
const RUNTIME: &str = "crun --cgroup-manager=disabled --root=/run/crun";

pub(super) struct Container {
    /// The runtime's configuration, which umoci has derived from the image's.
    config: Value,
    bundle: PathBuf,
}

/// Unpacks the image for `arch` to `ARCH/rootfs` in the site.
pub(super) fn unpack(site: &Site, arch: &str) {
    bash(
        site,
        &format!(
            r#"[ ! -d {arch} ] || exit 0
            skopeo --insecure-policy --override-arch {arch} copy "oci-archive:$IMAGE" oci:layout:{arch}
            umoci unpack --image layout:{arch} {arch}"#
        ),
    );
}

impl Container {
    pub(super) fn new(site: &Site) -> Self {
        unpack(site, "amd64");
        let mut config: Value = serde_json::from_str(&site.read("amd64/config.json")).expect("it is JSON");
        config["root"] = json!({ "path": site.path("amd64/rootfs"), "readonly": true });
        config["linux"] = json!({ "namespaces": [{ "type": "pid" }, { "type": "mount" }, { "type": "uts" }] });
        (config["process"]["terminal"], config["process"]["capabilities"]) = (json!(false), json!({}));
        config["mounts"] = json!([
            { "destination": "/proc", "type": "proc", "source": "proc" },
            { "destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"] },
            { "destination": "/tmp", "type": "tmpfs", "source": "tmpfs", "options": ["mode=1777"] },
        ]);
        Self { config, bundle: site.path(random_id("container")) }
    }

    pub(super) fn mount(&mut self, source: &Path, destination: &str) {
        let mount = json!({ "destination": destination, "type": "bind", "source": source, "options": ["bind"] });
        self.config["mounts"].as_array_mut().expect("it is a list").push(mount);
    }

    pub(super) fn set_variable(&mut self, name: &str, value: &str) {
        self.config["process"]["env"].as_array_mut().expect("it is a list").push(format!("{name}={value}").into());
    }

    /// Without a `command`, the entry point gets the `arguments`.
    pub(super) fn set_arguments(&mut self, command: &Value, arguments: &Value) {
        let entry_point = vec![self.config["process"]["args"][0].clone()];
        let all = command.as_array().unwrap_or(&entry_point).iter().chain(arguments.as_array().into_iter().flatten());
        self.config["process"]["args"] = all.cloned().collect();
    }

    /// The runtime passes signals on.
    pub(super) fn start(&self, machine: &Machine) -> Process {
        machine.host.site.write(self.bundle.join("config.json"), self.config.to_string());
        // It uses no cgroup, but does not start where it sees both versions.
        machine.sh("mount --types tmpfs tmpfs /sys/fs/cgroup");
        let line = format!("{RUNTIME} run --no-new-keyring --bundle {} {}", self.bundle.display(), self.id());
        machine.host.spawn("env", line.split(' '))
    }

    /// The start of a shell command that runs its arguments in the container.
    pub(super) fn exec(&self, machine: &Machine) -> String {
        format!(
            "nsenter --net --mount --target={} {RUNTIME} exec --user={USER}:{USER} --cwd={} {}",
            machine.pid(),
            text(&self.config["process"]["cwd"]),
            self.id()
        )
    }

    fn id(&self) -> String {
        self.bundle.file_name().expect("it has one").display().to_string()
    }
}

/// A new volume with the owner and the mode of the image's directory, as a container engine creates it.
pub(super) fn volume(site: &Site) -> PathBuf {
    let (image, volume) = (site.path("amd64/rootfs/var/lib/lastrites"), site.path("volume"));
    site.host().spawn("cp", [Path::new("--archive"), &image, &volume]).wait().exits(0);
    assert_eq!(fs::read_dir(&volume).expect("it was copied").count(), 0);
    volume
}
