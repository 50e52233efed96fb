//! Slack's incoming webhooks.

use serde_json::{Value, json};

use super::Notification;

/// The summary is plain text, so that a node's name cannot mention a channel or become a link.
pub(super) fn body(notification: &Notification, page: &str) -> Value {
    let more = if notification.is_resolved { String::new() } else { format!("\nSee: {}", notification.command()) };
    let text = format!("{}{more}", notification.summary());
    let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({
        "text": escaped,
        "mrkdwn": false,
        "unfurl_links": false,
        "blocks": [
            { "type": "section", "text": { "type": "plain_text", "text": escaped, "emoji": false } },
            { "type": "context", "elements": [{ "type": "mrkdwn", "text": format!("<{page}|Open in lastrites>") }] },
        ],
    })
}
