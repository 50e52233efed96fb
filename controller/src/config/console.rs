//! The `[console]` table of the controller's config.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lastrites_model::parse_duration;
use reqwest::Url;
use serde::Deserialize;

use crate::network::certificate_files::CertificateFiles;

const DEFAULT_SESSION: Duration = Duration::from_secs(12 * 60 * 60);
const SESSION_RANGE: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Debug)]
pub(crate) struct ConsoleConfig {
    /// The origin at which people reach the console.
    pub(crate) url: Option<String>,
    /// For the host of `url`.
    pub(crate) certificate: Option<CertificateFiles>,
    /// How long a session lasts.
    pub(crate) session: Duration,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ConsoleTable {
    url: Option<String>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    session: Option<String>,
}

impl Default for ConsoleConfig {
    fn default() -> Self {
        Self { url: None, certificate: None, session: DEFAULT_SESSION }
    }
}

impl ConsoleTable {
    /// Relative paths start at `directory`.
    pub(super) fn check(self, directory: &Path) -> Result<ConsoleConfig, String> {
        let url = self.url.as_deref().map(parse_origin).transpose()?;
        let certificate = match (self.cert_file, self.key_file) {
            (None, None) => None,
            (Some(chain), Some(key)) => {
                let name = url.as_ref().and_then(Url::domain).ok_or("`cert_file` needs a `url` with a DNS name")?;
                Some(CertificateFiles { name: name.to_owned(), chain: directory.join(chain), key: directory.join(key) })
            }
            _ => return Err("it needs both `cert_file` and `key_file`, or neither".to_owned()),
        };
        let session = self.session.as_deref().map_or(Ok(DEFAULT_SESSION), parse_duration)?;
        if !SESSION_RANGE.contains(&session) {
            return Err("`session` must be from 1s to 30d".to_owned());
        }
        Ok(ConsoleConfig { url: url.map(|url| url.origin().ascii_serialization()), certificate, session })
    }
}

fn parse_origin(text: &str) -> Result<Url, &'static str> {
    let is_origin =
        |url: &Url| url.scheme() == "https" && url.as_str() == format!("{}/", url.origin().ascii_serialization());
    Url::parse(text).ok().filter(is_origin).ok_or("`url` must be https://HOST or https://HOST:PORT, without a path")
}
