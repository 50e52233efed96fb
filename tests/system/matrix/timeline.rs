//! A file to which Terraform's output and markers for boots and teardowns are appended as they happen.
//!
//! The order in this file decides whether a teardown was in time. The state file cannot decide that: OpenTofu does not
//! update it during an apply, so a late teardown would appear to be in time.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use lastrites_tests::{Site, Workspace};

/// The runbook's only step. It blocks at a gate that is named after the host's instance id.
pub(super) const TEARDOWN: &str = r#"
echo "@began $LASTRITES_INSTANCE_ID $LASTRITES_REASON" >>"$SITE/timeline"
gate "$LASTRITES_INSTANCE_ID"
echo "@ended $LASTRITES_INSTANCE_ID" >>"$SITE/timeline"
"#;

pub(super) const RECORD_BOOT: &str =
    r#"provisioner "local-exec" { command = "echo @booted ${self.id} >>../timeline" }"#;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outcome {
    InTime {
        reason: String,
    },
    /// Terraform started to destroy the host or its network before the teardown ended.
    Late,
    /// The teardown started before the replacement had booted, despite `create_before_destroy`.
    Early,
    Missed,
    Doubled,
    /// A host that stays was torn down.
    Wrong,
}

/// Writes a wrapper for the workspace's program. The wrapper appends each line of output to the timeline immediately,
/// even if the gate buffers or redirects that output.
pub(super) fn recorder(workspace: &Workspace) -> PathBuf {
    let (program, timeline) = (&workspace.binary, workspace.site.path("timeline"));
    let script = format!("#!/bin/bash\nset -o pipefail\n{program:?} \"$@\" | tee --append {timeline:?}\n");
    let path = workspace.site.write(PathBuf::from("bin").join(program.file_name().expect("it is a file")), script);
    fs::set_permissions(&path, Permissions::from_mode(0o700)).expect("it is our own");
    path
}

pub(super) struct Timeline(String);

impl Timeline {
    pub(super) fn read(site: &Site) -> Self {
        Self(site.read("timeline"))
    }

    /// Returns the outcome for a destroyed host. Each argument is the id of a `terraform_data`.
    pub(super) fn outcome(&self, host: &str, network: Option<&str>, replacement: Option<&str>) -> Outcome {
        let destroying = |id| self.0.find(&format!("Destroying... [id={id}]"));
        let host_destroyed = destroying(host).expect("Terraform reports that it destroys the host");
        let first_destroyed =
            network.and_then(destroying).map_or(host_destroyed, |position| position.min(host_destroyed));

        let marker = format!("@began {host} ");
        let started = match self.0.match_indices(&marker).collect::<Vec<_>>()[..] {
            [] => return Outcome::Missed,
            [(index, _)] => index,
            _ => return Outcome::Doubled,
        };
        if !self.0[..first_destroyed].contains(&format!("@ended {host}")) {
            Outcome::Late
        } else if replacement.is_some_and(|id| !self.0[..started].contains(&format!("@booted {id}"))) {
            Outcome::Early
        } else {
            Outcome::InTime { reason: self.0[started + marker.len()..].lines().next().unwrap_or_default().to_owned() }
        }
    }
}
