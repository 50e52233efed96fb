//! Signs a runbook's steps with the operator's own `ssh-keygen`, so that passphrases and an SSH agent work.

use std::collections::BTreeMap;
use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::{Command, Output};

use lastrites_model::api::Problem;
use lastrites_model::runbook::{Runbook, Side};
use lastrites_model::{StepBody, printable};

/// Returns the signature of each node step, by step name.
pub(crate) fn signatures(runbook: &Runbook, key: &Path) -> Result<BTreeMap<String, String>, Problem> {
    let on_node = runbook.steps().filter(|(step, _)| step.on == Side::Node);
    let sign = |body: &StepBody| {
        let output = ssh_keygen(body, key).map_err(|error| {
            Problem::invalid(format!("cannot run ssh-keygen: {error}")).hint("Install OpenSSH's client.")
        })?;
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let why = printable(stderr.lines().last().unwrap_or_default());
            return Err(Problem::invalid(format!("ssh-keygen cannot sign step {}: {why}", body.name))
                .hint("Give --sign-key an ed25519 private key, or the public key of a key in your SSH agent."));
        }
        Ok((body.name.to_string(), String::from_utf8_lossy(&output.stdout).into_owned()))
    };
    on_node.map(|(_, body)| sign(body)).collect()
}

fn ssh_keygen(body: &StepBody, key: &Path) -> io::Result<Output> {
    let mut signed = tempfile::tempfile()?;
    signed.write_all(&body.signed_bytes())?;
    signed.rewind()?;
    Command::new("ssh-keygen")
        .args(["-Y", "sign", "-n", StepBody::SIGNATURE_NAMESPACE, "-f"])
        .arg(key)
        .stdin(signed)
        .output()
}
