//! A `[notifications.NAME]` table of the controller's config, and one attempt to send to it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use lastrites_model::api::{AlertKind, NamespaceName};
use lastrites_model::{Time, last_cause, read_text};
use reqwest::{Client, StatusCode, Url};
use serde::Deserialize;

use super::{Notification, pagerduty, slack, webhook};
use crate::built_ins::system_tls;

/// For one request.
pub(crate) const SEND_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReceiverConfig {
    format: Format,
    url: Option<String>,
    /// Slack's URL is a secret.
    url_file: Option<PathBuf>,
    /// A webhook's signing secret, or PagerDuty's integration key.
    secret_file: Option<PathBuf>,
    namespaces: Option<Vec<NamespaceName>>,
    alerts: Option<Vec<AlertKind>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Webhook,
    Slack,
    PagerDuty,
}

/// It never quotes the URL or the response.
pub(crate) struct SendError {
    pub(crate) why: String,
    /// The receiver rejects this very notification, so a retry would only block the later ones.
    pub(crate) is_permanent: bool,
}

impl From<String> for SendError {
    fn from(why: String) -> Self {
        Self { why, is_permanent: false }
    }
}

impl ReceiverConfig {
    /// Resolves the paths, and checks the settings and the files. The files are read again for each attempt.
    pub(crate) fn prepare(&mut self, directory: &Path) -> Result<(), String> {
        [&mut self.url_file, &mut self.secret_file]
            .into_iter()
            .flatten()
            .for_each(|path| *path = directory.join(&*path));
        if let Some(unknown) = self.alerts.iter().flatten().find(|kind| !AlertKind::ALL.contains(kind)) {
            let known: Vec<_> = AlertKind::ALL.iter().map(AlertKind::as_str).collect();
            return Err(format!("`alerts` has {unknown}, which is not one of {}", known.join(", ")));
        }
        self.url()?;
        match self.format {
            Format::Webhook => self.signing_key().map(drop),
            Format::PagerDuty => self.secret().map(drop),
            Format::Slack => {
                self.secret_file.as_ref().map_or(Ok(()), |_| Err("Slack takes no `secret_file`".to_owned()))
            }
        }
    }

    pub(crate) fn format(&self) -> &'static str {
        match self.format {
            Format::Webhook => "webhook",
            Format::Slack => "slack",
            Format::PagerDuty => "pagerduty",
        }
    }

    pub(crate) fn wants(&self, notification: &Notification) -> bool {
        self.namespaces.as_ref().is_none_or(|wanted| wanted.contains(&notification.namespace))
            && self.alerts.as_ref().is_none_or(|wanted| wanted.contains(&notification.kind))
    }

    pub(crate) async fn send(
        &self,
        notification: &Notification,
        console_url: &str,
        now: Time,
    ) -> Result<(), SendError> {
        let page = notification.url(console_url);
        let bodies = match self.format {
            Format::Webhook => vec![webhook::body(notification, &page)],
            Format::Slack => vec![slack::body(notification, &page)],
            Format::PagerDuty => pagerduty::bodies(notification, &page, &self.secret()?),
        };
        let (url, client) = (self.url()?, client()?);
        for body in bodies.iter().map(ToString::to_string) {
            let mut request = client.post(url.clone()).header("content-type", "application/json");
            if self.format == Format::Webhook {
                for (name, value) in
                    webhook::headers(&self.signing_key()?, &notification.id, now.as_millis() / 1000, &body)
                {
                    request = request.header(name, value);
                }
            }
            let status = request.body(body).send().await.map_err(|error| no_response(&url, error))?.status();
            if !status.is_success() {
                // Not 400: PagerDuty also answers that to a wrong key, which an operator can correct.
                let is_permanent = status == StatusCode::PAYLOAD_TOO_LARGE;
                return Err(SendError { why: format!("{} returned {status}", origin(&url)), is_permanent });
            }
        }
        Ok(())
    }

    fn url(&self) -> Result<Url, String> {
        let text = match (&self.url, &self.url_file, self.format) {
            (Some(url), None, _) => url.clone(),
            (None, Some(file), _) => read(file)?,
            (None, None, Format::PagerDuty) => pagerduty::URL.to_owned(),
            _ => return Err("it needs either `url` or `url_file`".to_owned()),
        };
        let url = Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        url.ok_or_else(|| "its URL must start with https:// or http://".to_owned())
    }

    fn secret(&self) -> Result<String, String> {
        read(self.secret_file.as_ref().ok_or("it needs `secret_file`")?)
    }

    fn signing_key(&self) -> Result<ring::hmac::Key, String> {
        webhook::key(&self.secret()?).map_err(|why| format!("cannot use its `secret_file`: {why}"))
    }
}

fn read(path: &Path) -> Result<String, String> {
    let text = std::fs::File::open(path).and_then(|file| read_text(file, 1));
    let text = text.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty()).ok_or_else(|| format!("{} is empty", path.display()))
}

/// It follows `HTTPS_PROXY` and `NO_PROXY`.
fn client() -> Result<Client, String> {
    let builder = Client::builder()
        .user_agent(concat!("lastrites/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .timeout(SEND_TIMEOUT)
        .tls_backend_preconfigured(system_tls()?);
    builder.build().map_err(|error| format!("cannot set up TLS: {error}"))
}

fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

fn no_response(url: &Url, error: reqwest::Error) -> String {
    let error = error.without_url();
    format!("no response from {}: {}", origin(url), last_cause(&error))
}
