//! A notification, and its text for people.

use lastrites_model::api::{Alert, AlertKind, NamespaceName};
use lastrites_model::{Time, excerpt, printable, random_id};
use serde::{Deserialize, Serialize};

/// How many alerts a summary lists.
const LISTED: usize = 20;
const NAMED: usize = 5;
const NAME_CHARS: usize = 100;

/// Says that alerts of one kind and one namespace have been fired, or resolved. It is stored until its delivery.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Notification {
    /// The same in every attempt. The id of a notification that fires alerts is also the id of their incident.
    pub(crate) id: String,
    pub(super) kind: AlertKind,
    pub(super) is_resolved: bool,
    pub(super) namespace: NamespaceName,
    pub(crate) at: Time,
    /// How many alerts it stands for. `alerts` has only the first ones.
    pub(super) count: usize,
    pub(super) alerts: Vec<Alert>,
    /// The incidents that it opens, or those whose last alert it resolves.
    pub(super) incidents: Vec<String>,
}

impl Notification {
    /// `alerts` is not empty.
    pub(crate) fn firing(alerts: &[&Alert], at: Time) -> Self {
        let (id, count, Alert { kind, namespace, .. }) = (random_id("notification"), alerts.len(), alerts[0]);
        let (incidents, alerts) = (vec![id.clone()], alerts.iter().take(LISTED).map(|it| (*it).clone()).collect());
        Self { id, kind: *kind, is_resolved: false, namespace: namespace.clone(), at, count, alerts, incidents }
    }

    pub(crate) fn resolved(alerts: &[&Alert], incidents: Vec<String>, at: Time) -> Self {
        Self { is_resolved: true, incidents, ..Self::firing(alerts, at) }
    }

    /// One line.
    pub(super) fn summary(&self) -> String {
        let name = |alert: &Alert| printable(&excerpt(&alert.host, NAME_CHARS)).into_owned();
        let mut hosts = self.alerts.iter().take(NAMED).map(name).collect::<Vec<_>>().join(", ");
        if self.count > NAMED {
            hosts = format!("{} hosts ({hosts} and others)", self.count);
        }
        let only = self.alerts.first().filter(|_| self.count == 1);
        let run = only.and_then(|alert| alert.run_kind).map_or("run".to_owned(), |kind| kind.to_string());
        let step =
            only.and_then(|alert| alert.step.as_ref()).map(|step| format!(" at step {step}")).unwrap_or_default();
        let what = match self.kind {
            AlertKind::RunFailed => format!("the {run} of {hosts} failed{step}"),
            AlertKind::NeedsDecision => format!("the {run} of {hosts} needs a decision{step}"),
            AlertKind::Missed => format!("the teardown of {hosts} was missed"),
            AlertKind::Conflict => format!("the instance id of {hosts} is claimed twice"),
            AlertKind::RehearsalFailed => format!("the rehearsal of {hosts} fails{step}"),
            AlertKind::Test | AlertKind::Unrecognized(_) => format!("a test from {hosts}"),
        };
        let place =
            if self.namespace.is_default() { String::new() } else { format!(" in namespace {}", self.namespace) };
        format!("{}: {what}{place}", if self.is_resolved { "Resolved" } else { "lastrites" })
    }

    /// The page of the console that shows more.
    pub(super) fn url(&self, console_url: &str) -> String {
        let namespace = &self.namespace;
        match self.alerts.first().filter(|_| self.count == 1) {
            Some(Alert { run_id: Some(id), .. }) => format!("{console_url}/ui/runs/{id}"),
            Some(Alert { node_id: Some(id), .. }) => format!("{console_url}/ui/ns/{namespace}/nodes/{id}"),
            _ => format!("{console_url}/ui/ns/{namespace}"),
        }
    }

    /// The command that shows more.
    pub(super) fn command(&self) -> String {
        let command = match self.alerts.first().filter(|_| self.count == 1) {
            Some(Alert { notice_id: Some(id), .. }) => format!("notice show {id}"),
            Some(Alert { run_id: Some(id), .. }) => format!("run show {id}"),
            _ => "status".to_owned(),
        };
        let flag = if self.namespace.is_default() { String::new() } else { format!(" --namespace {}", self.namespace) };
        format!("lastrites {command}{flag}")
    }
}
