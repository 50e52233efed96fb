//! Azure's Scheduled Events. A VM also receives the events of the other VMs in its scale set or availability set.

use lastrites_protocol::message::{HostAction, HostNotice};
use minreq::Method;
use serde::Deserialize;

use super::http::Service;
use super::{Cloud, unix_millis};

const EVENTS: &str = "/metadata/scheduledevents?api-version=2020-07-01";
const COMPUTE: &str = "/metadata/instance/compute?api-version=2021-12-13";
/// The first request switches the events on, and may take two minutes.
const FIRST_TIMEOUT_SECONDS: u64 = 130;

pub(super) struct Azure {
    service: Service,
    compute: Option<Compute>,
    has_events: bool,
    /// The `Terminate` event of the current notice, if it names no other VM. An approval applies to all that it names.
    approvable: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Compute {
    name: String,
    #[serde(default)]
    eviction_policy: String,
    #[serde(default)]
    resource_id: String,
    virtual_machine_scale_set: Option<ScaleSet>,
}

#[derive(Deserialize)]
struct ScaleSet {
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Events {
    events: Vec<Event>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    event_id: String,
    event_type: String,
    resources: Vec<String>,
    /// Empty once the event has started.
    #[serde(default)]
    not_before: String,
}

impl Azure {
    pub(super) fn new(service: Service) -> Self {
        Self { service, compute: None, has_events: false, approvable: None }
    }

    fn read_compute(&self) -> Result<Compute, String> {
        self.service.send(Method::Get, COMPUTE, |request| request.with_header("Metadata", "true"))?.json()
    }
}

impl Cloud for Azure {
    fn notice(&mut self) -> Result<Option<HostNotice>, String> {
        let compute = self.compute.take().map_or_else(|| self.read_compute(), Ok)?;
        let Compute { name, eviction_policy, .. } = self.compute.insert(compute);
        let timeout = if self.has_events { 5 } else { FIRST_TIMEOUT_SECONDS };
        let response =
            self.service.send(Method::Get, EVENTS, |it| it.with_header("Metadata", "true").with_timeout(timeout));
        let Events { events } = response?.json()?;
        self.has_events = true;
        let notice = |event: &Event| {
            let (action, is_preemption) = match event.event_type.as_str() {
                "Terminate" => (HostAction::Terminate, false),
                "Preempt" if eviction_policy.eq_ignore_ascii_case("Delete") => (HostAction::Terminate, true),
                "Preempt" => (HostAction::Stop, true),
                _ => return None,
            };
            let deadline_ms = httpdate::parse_http_date(&event.not_before).ok().and_then(unix_millis);
            Some(HostNotice { action, is_preemption, deadline_ms })
        };
        let own = events.iter().filter(|event| event.resources.iter().any(|vm| vm.eq_ignore_ascii_case(name)));
        let worst = own.filter_map(|event| Some((event, notice(event)?))).max_by_key(|(_, notice)| notice.action);
        let approvable = worst.filter(|(event, _)| event.event_type == "Terminate" && event.resources.len() == 1);
        self.approvable = approvable.map(|(event, _)| event.event_id.clone());
        Ok(worst.map(|(_, notice)| notice))
    }

    fn group(&mut self) -> Result<Option<String>, String> {
        let Compute { resource_id, virtual_machine_scale_set, .. } = self.read_compute()?;
        // In a uniform scale set, the VM's own id is below the set's.
        let parent = resource_id.rsplit_once("/virtualMachines/").map(|(parent, _)| parent.to_owned());
        let uniform = parent.filter(|parent| parent.contains("/virtualMachineScaleSets/"));
        Ok(virtual_machine_scale_set.map(|set| set.id).filter(|id| !id.is_empty()).or(uniform))
    }

    fn approve(&mut self) -> Result<(), String> {
        let Some(id) = &self.approvable else { return Ok(()) };
        let body = serde_json::json!({ "StartRequests": [{ "EventId": id }] }).to_string();
        self.service
            .send(Method::Post, EVENTS, |it| it.with_header("Metadata", "true").with_body(body))?
            .text()
            .map(drop)
    }
}
