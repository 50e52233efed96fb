//! The settings with which an agent reads removal notices from its cloud's metadata service.

use std::fmt;
use std::str::FromStr;

use crate::checked_string;

pub const NOTICES_VARIABLE: &str = "LASTRITES_AGENT_NOTICES";
pub const METADATA_URL_VARIABLE: &str = "LASTRITES_AGENT_METADATA_URL";

/// The value of `--notices`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoticesFrom {
    Off,
    Aws,
    Azure,
    Gcp,
    /// GCP, for a VM whose termination action is `DELETE`. Its metadata does not show that.
    GcpDelete,
}

impl NoticesFrom {
    pub const ALL: [Self; 5] = [Self::Off, Self::Aws, Self::Azure, Self::Gcp, Self::GcpDelete];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Aws => "aws",
            Self::Azure => "azure",
            Self::Gcp => "gcp",
            Self::GcpDelete => "gcp-delete",
        }
    }
}

impl FromStr for NoticesFrom {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|known| known.as_str() == text);
        found.ok_or_else(|| format!("{text:?} is not one of {}", Self::ALL.map(Self::as_str).join(", ")))
    }
}

impl fmt::Display for NoticesFrom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

checked_string!(
    /// It has no character that is special inside a shell's single quotes.
    MetadataUrl,
    "metadata URL",
    "write it like http://HOST:PORT, with no path",
    |text| {
        let host = text.strip_prefix("http://").map(|rest| rest.strip_suffix('/').unwrap_or(rest)).unwrap_or_default();
        (1..=200).contains(&host.len()) && host.bytes().all(|b| b.is_ascii_alphanumeric() || b".-:[]".contains(&b))
    }
);
