//! EC2's instance metadata service, version 2.

use lastrites_protocol::message::{HostAction, HostNotice};
use minreq::Method;
use serde::Deserialize;

use super::http::{Response, Service};
use super::{Cloud, unix_millis};

const TOKEN_SECONDS: &str = "21600";

pub(super) struct Aws {
    service: Service,
    token: Option<String>,
}

#[derive(Deserialize)]
struct InstanceAction {
    action: String,
    time: String,
}

impl Aws {
    pub(super) fn new(service: Service) -> Self {
        Self { service, token: None }
    }

    /// Gets a new token if the last one has expired.
    fn get(&mut self, path: &str) -> Result<Response, String> {
        let path = format!("/latest/meta-data/{path}");
        let get =
            |token: &str| self.service.send(Method::Get, &path, |it| it.with_header("X-aws-ec2-metadata-token", token));
        if let Some(response) = self.token.as_deref().map(get).transpose()?.filter(|response| response.status != 401) {
            return Ok(response);
        }
        let lifetime =
            |request: minreq::Request| request.with_header("X-aws-ec2-metadata-token-ttl-seconds", TOKEN_SECONDS);
        let token = self.service.send(Method::Put, "/latest/api/token", lifetime)?.text()?;
        let response = get(&token);
        self.token = Some(token);
        response
    }

    fn interruption(&mut self) -> Result<Option<HostNotice>, String> {
        let response = self.get("spot/instance-action")?;
        if response.status == 404 {
            return Ok(None);
        }
        let InstanceAction { action, time } = response.json()?;
        let action = match action.as_str() {
            "terminate" => HostAction::Terminate,
            "stop" | "hibernate" => HostAction::Stop,
            _ => HostAction::AtRisk,
        };
        let deadline_ms = humantime::parse_rfc3339(&time).ok().and_then(unix_millis);
        Ok(Some(HostNotice { action, is_preemption: true, deadline_ms }))
    }
}

impl Cloud for Aws {
    fn notice(&mut self) -> Result<Option<HostNotice>, String> {
        let interruption = self.interruption()?;
        if interruption.is_some_and(|notice| notice.action == HostAction::Terminate) {
            return Ok(interruption);
        }
        let scale_in = match self.get("autoscaling/target-lifecycle-state")?.optional_text()?.as_deref() {
            Some("Terminated" | "Warmed:Terminated") => Some(HostAction::Terminate),
            Some("Warmed:Stopped" | "Warmed:Hibernated") => Some(HostAction::Stop),
            _ => None,
        };
        let scale_in = scale_in.map(|action| HostNotice { action, is_preemption: false, deadline_ms: None });
        if let Some(worst) = interruption.into_iter().chain(scale_in).max_by_key(|notice| notice.action) {
            return Ok(Some(worst));
        }
        let rebalance = self.get("events/recommendations/rebalance")?.optional_text()?;
        Ok(rebalance.map(|_| HostNotice { action: HostAction::AtRisk, is_preemption: true, deadline_ms: None }))
    }
}
