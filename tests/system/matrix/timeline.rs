//! One file to which Terraform's output and the marks of boots and teardowns are appended as they happen.
//!
//! Their order there decides. The state file cannot: OpenTofu does not keep it current during an
//! apply, so a late teardown would look in time.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use lastrites_tests::{Site, Workspace};

/// The runbook's one step. It waits at a gate that is named for the host.
pub(super) const TEARDOWN: &str = r#"
echo "@began $LASTRITES_INSTANCE_ID $LASTRITES_REASON" >>"$SITE/timeline"
gate "$LASTRITES_INSTANCE_ID"
echo "@ended $LASTRITES_INSTANCE_ID" >>"$SITE/timeline"
"#;

pub(super) const MARK_BOOT: &str = r#"provisioner "local-exec" { command = "echo @booted ${self.id} >>../timeline" }"#;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    InTime {
        reason: String,
    },
    /// Terraform began to destroy the host or its network before the teardown ended.
    Late,
    /// The teardown began before the replacement that was to come first.
    Early,
    Missed,
    Doubled,
    /// A host that stays was torn down.
    Wrong,
}

/// A stand-in for the workspace's program, whose lines arrive as they are printed whatever the gate does with them.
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

    /// Of a host that went. Each argument is the id of a `terraform_data`.
    pub(super) fn verdict(&self, host: &str, network: Option<&str>, replacement: Option<&str>) -> Verdict {
        let destroying = |id| self.0.find(&format!("Destroying... [id={id}]"));
        let host_goes = destroying(host).expect("Terraform says when it destroys the host");
        let first_goes = network.and_then(destroying).map_or(host_goes, |network_goes| network_goes.min(host_goes));

        let mark = format!("@began {host} ");
        let began = match self.0.match_indices(&mark).collect::<Vec<_>>()[..] {
            [] => return Verdict::Missed,
            [(place, _)] => place,
            _ => return Verdict::Doubled,
        };
        if !self.0[..first_goes].contains(&format!("@ended {host}")) {
            Verdict::Late
        } else if replacement.is_some_and(|id| !self.0[..began].contains(&format!("@booted {id}"))) {
            Verdict::Early
        } else {
            Verdict::InTime { reason: self.0[began + mark.len()..].lines().next().unwrap_or_default().to_owned() }
        }
    }
}
