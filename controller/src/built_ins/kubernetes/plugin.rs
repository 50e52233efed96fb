//! Runs a kubeconfig's `exec` plugin, such as `aws eks get-token`: with no stdin, and not for long.

use std::env;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use kube::config::{Cluster, ExecAuthCluster, ExecConfig, ExecInteractiveMode};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::time::timeout;

use crate::built_ins::{Failure, Task};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const OUTPUT_LIMIT: u64 = 1 << 20;

#[derive(Deserialize)]
struct ExecCredential {
    status: Granted,
}

/// Its expiry is not read: the server's 401 leads to a new try, which runs the plugin again.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Granted {
    pub(super) token: Option<String>,
    pub(super) client_certificate_data: Option<String>,
    pub(super) client_key_data: Option<String>,
}

/// Ends a plugin with all that it started, also when the step is cancelled or its time is up.
struct Group(Option<u32>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = killpg(Pid::from_raw(leader.cast_signed()), Signal::SIGKILL);
        }
    }
}

/// `folder` is the kubeconfig's.
pub(super) async fn run(task: &Task, folder: &Path, cluster: &Cluster, exec: &ExecConfig) -> Result<Granted, Failure> {
    let name = exec.command.as_deref().ok_or("the kubeconfig's `exec` has no `command`".to_owned())?;
    let about = |what: &str| format!("the kubeconfig's plugin {name} {what}");
    if exec.interactive_mode == Some(ExecInteractiveMode::Always) {
        return Err(about("has `interactiveMode: Always`, and nobody is there to answer it").into());
    }
    let mut info =
        json!({ "apiVersion": exec.api_version, "kind": "ExecCredential", "spec": { "interactive": false } });
    if exec.provide_cluster_info {
        info["spec"]["cluster"] = json!(ExecAuthCluster::try_from(cluster).map_err(|error| error.to_string())?);
    }

    let mut command = Command::new(if name.contains('/') { folder.join(name) } else { name.into() });
    // The rest of the environment is where a cloud's tools find their role.
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LASTRITES_")) {
        command.env_remove(name);
    }
    for (name, value) in exec.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value"))) {
        if ["SECRET", "TOKEN", "PASSWORD"].iter().any(|word| name.to_ascii_uppercase().contains(word)) {
            task.conceal(value);
        }
        command.env(name, value);
    }
    command.args(exec.args.iter().flatten()).env("KUBERNETES_EXEC_INFO", info.to_string());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().map_err(|error| about(&format!("cannot be started: {error}")))?;

    let (group, stdout, stderr) = (Group(child.id()), child.stdout.take(), child.stderr.take());
    let ended = async {
        let status = child.wait().await;
        // What it left behind would hold the pipes open.
        drop(group);
        status
    };
    let all = timeout(TIME_LIMIT, async { tokio::join!(ended, read(stdout), read(stderr)) }).await;
    let late = |_| Failure::Passing(about(&format!("gave no answer in {} s", TIME_LIMIT.as_secs())));
    let (status, stdout, stderr) = all.map_err(late)?;
    let status = status.map_err(|error| about(&format!("was lost: {error}")))?;

    let granted = serde_json::from_slice(&stdout).ok().map(|credential: ExecCredential| credential.status);
    if let Some(token) = granted.as_ref().and_then(|granted| granted.token.as_ref()) {
        task.conceal(token);
    }
    if !status.success() {
        let stderr = String::from_utf8_lossy(&stderr);
        let said = stderr.trim().lines().next_back().unwrap_or("it said nothing");
        // It may ask a service of its own, and nothing tells that one's bad minute from a refusal.
        return Err(Failure::Passing(about(&format!("failed ({status}): {said}"))));
    }
    let granted = granted.filter(|it| [&it.token, &it.client_key_data].into_iter().flatten().any(|it| !it.is_empty()));
    Ok(granted.ok_or_else(|| about("printed no ExecCredential in JSON with a token or a key"))?)
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        let _ = pipe.take(OUTPUT_LIMIT).read_to_end(&mut bytes).await;
    }
    bytes
}
