//! Signed JSON, as the Standard Webhooks specification defines it.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use serde_json::{Value, json};

use super::Notification;

pub(super) fn body(notification: &Notification, page: &str) -> Value {
    let Notification { kind, is_resolved, namespace, at, count, alerts, incidents, .. } = notification;
    json!({
        "type": format!("{}.{}", kind.as_str().replace('-', "_"), if *is_resolved { "resolved" } else { "firing" }),
        "timestamp": at,
        "data": {
            "summary": notification.summary(),
            "url": page,
            "namespace": namespace,
            "incidents": incidents,
            "count": count,
            "alerts": alerts,
        },
    })
}

pub(super) fn key(secret: &str) -> Result<hmac::Key, &'static str> {
    let bytes = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret)).ok();
    let bytes = bytes.filter(|bytes| bytes.len() >= 24).ok_or("it must be whsec_ and at least 24 bytes in base64")?;
    Ok(hmac::Key::new(hmac::HMAC_SHA256, &bytes))
}

/// `seconds` is the time of this attempt, since the Unix epoch.
pub(super) fn headers(key: &hmac::Key, id: &str, seconds: i64, body: &str) -> Vec<(&'static str, String)> {
    let signature = BASE64_STANDARD.encode(hmac::sign(key, format!("{id}.{seconds}.{body}").as_bytes()));
    vec![
        ("webhook-id", id.to_owned()),
        ("webhook-timestamp", seconds.to_string()),
        ("webhook-signature", format!("v1,{signature}")),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_matches_the_test_vector_of_the_standard() {
        let key = key("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
        let headers = headers(&key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, r#"{"test": 2432232314}"#);
        assert_eq!(headers[2].1, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }
}
