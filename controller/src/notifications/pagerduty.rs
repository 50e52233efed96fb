//! PagerDuty's Events API, version 2.

use lastrites_model::api::AlertKind;
use serde_json::{Value, json};

use super::Notification;

pub(super) const URL: &str = "https://events.pagerduty.com/v2/enqueue";

/// One event for each incident. PagerDuty ignores a repeat, because it has the same `dedup_key`.
pub(super) fn bodies(notification: &Notification, page: &str, routing_key: &str) -> Vec<Value> {
    let Notification { kind, namespace, at, count, alerts, .. } = notification;
    let severity = match kind {
        AlertKind::Test => "info",
        AlertKind::RehearsalFailed | AlertKind::Conflict => "warning",
        _ => "error",
    };
    let event = |incident: &String| match notification.is_resolved {
        true => json!({ "routing_key": routing_key, "event_action": "resolve", "dedup_key": incident }),
        false => json!({
            "routing_key": routing_key,
            "event_action": "trigger",
            "dedup_key": incident,
            "links": [{ "href": page, "text": "Open in lastrites" }],
            "payload": {
                "summary": notification.summary(),
                "source": "lastrites",
                "severity": severity,
                "timestamp": at,
                "group": namespace,
                "class": kind,
                "custom_details": { "command": notification.command(), "count": count, "alerts": alerts },
            },
        }),
    };
    notification.incidents.iter().map(event).collect()
}
