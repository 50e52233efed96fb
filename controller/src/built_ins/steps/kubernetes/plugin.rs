//! Runs a kubeconfig's `exec` plugin, such as `aws eks get-token`, with no stdin and with a timeout.

use std::env;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use kube::config::{Cluster, ExecAuthCluster, ExecConfig, ExecInteractiveMode};
use lastrites_model::limited;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncRead;
use tokio::process::Command;
use tokio::time::timeout;

use crate::built_ins::{Failure, Invocation};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const OUTPUT_LIMIT: usize = 1 << 20;

#[derive(Deserialize)]
struct ExecCredential {
    status: Granted,
}

/// The expiry time is ignored: a 401 from the server causes a retry, which runs the plugin again.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Granted {
    pub(super) token: Option<String>,
    pub(super) client_certificate_data: Option<String>,
    pub(super) client_key_data: Option<String>,
}

/// Kills the plugin's process group when dropped, which also happens if the step is cancelled or times out.
struct ProcessGroup(Option<u32>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = killpg(Pid::from_raw(leader.cast_signed()), Signal::SIGKILL);
        }
    }
}

/// `directory` contains the kubeconfig.
pub(super) async fn run(
    invocation: &Invocation,
    directory: &Path,
    cluster: &Cluster,
    exec: &ExecConfig,
) -> Result<Granted, Failure> {
    let name = exec.command.as_deref().ok_or("the kubeconfig's `exec` has no `command`".to_owned())?;
    let about = |what: &str| format!("the kubeconfig's plugin {name} {what}");
    if exec.interactive_mode == Some(ExecInteractiveMode::Always) {
        return Err(about("has `interactiveMode: Always`, but the controller cannot run it interactively").into());
    }
    let mut info =
        json!({ "apiVersion": exec.api_version, "kind": "ExecCredential", "spec": { "interactive": false } });
    if exec.provide_cluster_info {
        info["spec"]["cluster"] = json!(ExecAuthCluster::try_from(cluster).map_err(|error| error.to_string())?);
    }

    let mut command = Command::new(if name.contains('/') { directory.join(name) } else { name.into() });
    // Keep the rest of the environment, where a cloud's tools find their role.
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"LASTRITES_")) {
        command.env_remove(name);
    }
    for (name, value) in exec.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value"))) {
        if ["SECRET", "TOKEN", "PASSWORD"].iter().any(|word| name.to_ascii_uppercase().contains(word)) {
            invocation.mask_credential(value);
        }
        command.env(name, value);
    }
    command.args(exec.args.iter().flatten()).env("KUBERNETES_EXEC_INFO", info.to_string());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().map_err(|error| about(&format!("cannot be started: {error}")))?;

    let (group, stdout, stderr) = (ProcessGroup(child.id()), child.stdout.take(), child.stderr.take());
    let ended = async {
        let status = child.wait().await;
        // Kill any remaining child processes, which would keep the pipes open.
        drop(group);
        status
    };
    let all = timeout(TIME_LIMIT, async { tokio::join!(ended, read(stdout), read(stderr)) }).await;
    let late = |_| Failure::Transient(about(&format!("did not finish in {} s", TIME_LIMIT.as_secs())));
    let (status, stdout, stderr) = all.map_err(late)?;
    let status = status.map_err(|error| about(&format!("could not be waited for: {error}")))?;

    let granted = serde_json::from_slice(&stdout).ok().map(|credential: ExecCredential| credential.status);
    if let Some(token) = granted.as_ref().and_then(|granted| granted.token.as_ref()) {
        invocation.mask_credential(token);
    }
    if !status.success() {
        let stderr = String::from_utf8_lossy(&stderr);
        let last_line = stderr.trim().lines().next_back().unwrap_or("it printed no error");
        // The plugin may call a service, and an outage of that service looks the same as a refusal. So retry.
        return Err(Failure::Transient(about(&format!("failed ({status}): {last_line}"))));
    }
    let granted = granted.filter(|it| [&it.token, &it.client_key_data].into_iter().flatten().any(|it| !it.is_empty()));
    Ok(granted.ok_or_else(|| about("printed no ExecCredential in JSON with a token or a key"))?)
}

/// Output that cannot be read, or is over the limit, is replaced by the error's text.
async fn read(pipe: Option<impl AsyncRead + Unpin>) -> Vec<u8> {
    let Some(pipe) = pipe else { return Vec::new() };
    let unreadable = |error| format!("cannot read its output: {error}").into_bytes();
    limited::read_async(pipe, OUTPUT_LIMIT).await.unwrap_or_else(unreadable)
}
