//! A runbook's `max_unavailable`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum MaxUnavailable {
    Hosts(u32),
    Percent(u32),
}

impl MaxUnavailable {
    pub(super) const EXPECTED: &str = "a number from 1 to 1000000, or a percentage from \"1%\" to \"100%\" in quotes";

    /// A percentage is rounded down, but never to 0, which would allow no replacement at all.
    pub fn of(self, hosts: usize) -> usize {
        match self {
            Self::Hosts(limit) => limit as usize,
            Self::Percent(percent) => (hosts * percent as usize / 100).max(1),
        }
    }
}

impl FromStr for MaxUnavailable {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let up_to = |text: &str, most| text.parse().ok().filter(|number| (1..=most).contains(number));
        let parsed = match text.strip_suffix('%') {
            Some(percent) => up_to(percent, 100).map(Self::Percent),
            None => up_to(text, 1_000_000).map(Self::Hosts),
        };
        parsed.ok_or(Self::EXPECTED)
    }
}

impl fmt::Display for MaxUnavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hosts(limit) => write!(f, "{limit}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl TryFrom<String> for MaxUnavailable {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        text.parse()
    }
}

impl From<MaxUnavailable> for String {
    fn from(limit: MaxUnavailable) -> Self {
        limit.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_is_rounded_down_to_at_least_one_host() {
        let of = |text: &str, hosts| text.parse::<MaxUnavailable>().unwrap().of(hosts);
        assert_eq!([of("49%", 5), of("50%", 3), of("10%", 3), of("100%", 3), of("2", 50)], [2, 1, 1, 3, 2]);
        for text in ["0", "0%", "101%", "-1", "1.5", "%", ""] {
            assert!(text.parse::<MaxUnavailable>().is_err(), "{text}");
        }
    }
}
