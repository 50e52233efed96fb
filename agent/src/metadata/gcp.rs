//! Compute Engine's metadata server.

use std::time::{Duration, SystemTime};

use lastrites_protocol::message::{HostAction, HostNotice};
use minreq::Method;

use super::http::Service;
use super::{Cloud, unix_millis};

/// How long a preempted VM has, unless it was created with a longer notice.
const WARNING: Duration = Duration::from_secs(30);

pub(super) struct Gcp {
    service: Service,
    /// The VM's termination action is `DELETE`.
    deletes: bool,
    /// The metadata has no deadline, so it is counted from here.
    preempted_at: Option<SystemTime>,
}

impl Gcp {
    pub(super) fn new(service: Service, deletes: bool) -> Self {
        Self { service, deletes, preempted_at: None }
    }

    fn get(&self, path: &str) -> Result<Option<String>, String> {
        let path = format!("/computeMetadata/v1/{path}");
        self.service
            .send(Method::Get, &path, |request| request.with_header("Metadata-Flavor", "Google"))?
            .optional_text()
    }
}

impl Cloud for Gcp {
    fn notice(&mut self) -> Result<Option<HostNotice>, String> {
        let is_preempted = self.get("instance/preempted")?.as_deref() == Some("TRUE");
        self.preempted_at = is_preempted.then(|| self.preempted_at.unwrap_or_else(SystemTime::now));
        let action = if self.deletes { HostAction::Terminate } else { HostAction::Stop };
        Ok(self.preempted_at.map(|at| HostNotice {
            action,
            is_preemption: true,
            deadline_ms: unix_millis(at + WARNING),
        }))
    }

    /// The metadata has the project's number where Terraform has its id.
    fn group(&mut self) -> Result<Option<String>, String> {
        let created_by = self.get("instance/attributes/created-by")?.unwrap_or_default();
        let ["projects", _, place @ ("zones" | "regions"), location, "instanceGroupManagers", name] =
            created_by.split('/').collect::<Vec<_>>()[..]
        else {
            return Ok(None);
        };
        let project = self.get("project/project-id")?;
        Ok(project.map(|project| format!("projects/{project}/{place}/{location}/instanceGroupManagers/{name}")))
    }
}
