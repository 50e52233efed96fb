//! A connection of the kind `aws`, and the address of each API.

use std::time::Duration;

use lastrites_model::parse_duration;
use lastrites_protocol::checked_string;
use reqwest::Url;
use serde::Deserialize;

checked_string!(Region, "region", "write it like eu-central-1", |text| {
    let parts: Vec<_> = text.split('-').collect();
    let is_word = |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_lowercase());
    matches!(parts.split_last(), Some((number, words @ [_, _, ..])) if number.parse::<u8>().is_ok() && words.iter().all(is_word))
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    pub(crate) region: Region,
    /// A profile in the AWS config files, to use in place of the environment's credentials.
    pub(super) profile: Option<String>,
    endpoint_url: Option<Endpoint>,
    #[serde(default)]
    pub(crate) poll_interval: PollInterval,
    #[serde(default = "default_dead_hosts_per_minute")]
    pub(crate) dead_hosts_per_minute: usize,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Endpoint(String);

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct PollInterval(pub(crate) Duration);

#[derive(Clone, Copy)]
pub(super) enum Service {
    AutoScaling,
    Ec2,
    Elb,
    Route53,
}

fn default_dead_hosts_per_minute() -> usize {
    20
}

impl Default for PollInterval {
    fn default() -> Self {
        Self(Duration::from_secs(10))
    }
}

impl TryFrom<String> for PollInterval {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let allowed = Duration::from_millis(100)..=Duration::from_secs(60);
        let interval = Some(parse_duration(&text)?).filter(|interval| allowed.contains(interval));
        interval.map(Self).ok_or_else(|| "expected a duration from 100ms to 1m".to_owned())
    }
}

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        let is_plain = |url: &Url| url.as_str().trim_end_matches('/') == url.origin().ascii_serialization();
        let url = Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && is_plain(url));
        url.map(|url| Self(url.into())).ok_or("expected an address such as https://example.com, with no path")
    }
}

impl Service {
    pub(super) fn signing_name(self) -> &'static str {
        match self {
            Self::AutoScaling => "autoscaling",
            Self::Ec2 => "ec2",
            Self::Elb => "elasticloadbalancing",
            Self::Route53 => "route53",
        }
    }

    pub(super) fn version(self) -> &'static str {
        match self {
            Self::AutoScaling => "2011-01-01",
            Self::Ec2 => "2016-11-15",
            Self::Elb => "2015-12-01",
            Self::Route53 => "2013-04-01",
        }
    }

    fn endpoint_variable(self) -> &'static str {
        match self {
            Self::AutoScaling => "AWS_ENDPOINT_URL_AUTO_SCALING",
            Self::Ec2 => "AWS_ENDPOINT_URL_EC2",
            Self::Elb => "AWS_ENDPOINT_URL_ELASTIC_LOAD_BALANCING_V2",
            Self::Route53 => "AWS_ENDPOINT_URL_ROUTE_53",
        }
    }
}

impl Settings {
    /// The API's address, with no slash at its end, and the region to sign its requests for.
    pub(super) fn endpoint(&self, service: Service) -> (String, &str) {
        let (default, region) = default_endpoint(service, self.region.as_str());
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let given = self.endpoint_url.as_ref().map(|endpoint| endpoint.0.clone());
        let url = given.or_else(|| variable(service.endpoint_variable())).or_else(|| variable("AWS_ENDPOINT_URL"));
        (url.unwrap_or(default).trim_end_matches('/').to_owned(), region)
    }
}

fn default_endpoint(service: Service, region: &str) -> (String, &str) {
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    match service {
        // Route 53 has one endpoint for each partition.
        Service::Route53 if region.starts_with("cn-") => (format!("https://route53.{domain}"), "cn-northwest-1"),
        Service::Route53 if region.starts_with("us-gov-") => {
            (format!("https://route53.us-gov.{domain}"), "us-gov-west-1")
        }
        Service::Route53 if region.starts_with("eusc-") => (format!("https://route53.{domain}"), "eusc-de-east-1"),
        Service::Route53 => (format!("https://route53.{domain}"), "us-east-1"),
        service => (format!("https://{}.{region}.{domain}", service.signing_name()), region),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_api_has_the_endpoint_that_botocore_resolves() {
        for (service, region, url, signed_for) in [
            (Service::AutoScaling, "eu-west-1", "https://autoscaling.eu-west-1.amazonaws.com", "eu-west-1"),
            (Service::Ec2, "cn-north-1", "https://ec2.cn-north-1.amazonaws.com.cn", "cn-north-1"),
            (
                Service::Elb,
                "us-gov-east-1",
                "https://elasticloadbalancing.us-gov-east-1.amazonaws.com",
                "us-gov-east-1",
            ),
            (Service::Ec2, "eusc-de-east-1", "https://ec2.eusc-de-east-1.amazonaws.eu", "eusc-de-east-1"),
            (Service::Route53, "eu-west-1", "https://route53.amazonaws.com", "us-east-1"),
            (Service::Route53, "cn-north-1", "https://route53.amazonaws.com.cn", "cn-northwest-1"),
            (Service::Route53, "us-gov-east-1", "https://route53.us-gov.amazonaws.com", "us-gov-west-1"),
        ] {
            assert_eq!(default_endpoint(service, region), (url.to_owned(), signed_for));
        }
    }

    #[test]
    fn a_region_cannot_change_the_host_that_receives_the_credentials() {
        assert!("us-gov-west-1".parse::<Region>().is_ok());
        for text in ["", "eu-west-1a", "EU-WEST-1", "example.com/eu-west-1", "eu-1"] {
            assert!(text.parse::<Region>().is_err(), "{text}");
        }
    }
}
