//! A connection of the kind `dns`: a zone, its primary and its TSIG key.

use std::net::IpAddr;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use hickory_proto::rr::rdata::tsig::TsigAlgorithm;
use hickory_proto::rr::{Name, TSigner};
use lastrites_protocol::Address;
use serde::Deserialize;

use super::names::parse_name;
use super::server::{FUDGE, Server};
use crate::built_ins::kit::connections::Connection;
use crate::built_ins::{Failure, Task};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Zone {
    server: Endpoint,
    zone: Domain,
    /// A key file of BIND's has its own name and algorithm.
    key_name: Option<Domain>,
    key_algorithm: Option<Algorithm>,
    key_file: PathBuf,
}

impl Connection for Zone {
    const KIND: &str = "dns";
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Endpoint(Address);

/// Absolute, with or without its last dot.
#[derive(Deserialize, Clone, PartialEq)]
#[serde(try_from = "String")]
struct Domain(Name);

#[derive(Deserialize, Clone, PartialEq)]
#[serde(try_from = "String")]
struct Algorithm(TsigAlgorithm);

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        let mut forms = [text.clone(), format!("{text}:53"), format!("[{text}]:53")].into_iter();
        let address = forms.find_map(|form| form.parse::<Address>().ok());
        // To dial the unspecified address is to dial this machine.
        let address = address.filter(|address| !address.host().parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()));
        address.map(Self).ok_or("expected an address such as ns1.example.com or 192.0.2.1:53")
    }
}

impl TryFrom<String> for Domain {
    type Error = &'static str;

    /// The error quotes nothing, since a secret may have been put in a name's place.
    fn try_from(text: String) -> Result<Self, &'static str> {
        parse_name(&text).map(Self).map_err(|_| "expected a DNS name such as example.com")
    }
}

impl TryFrom<String> for Algorithm {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        match text.to_ascii_lowercase().trim_end_matches('.') {
            "hmac-sha256" => Ok(Self(TsigAlgorithm::HmacSha256)),
            "hmac-sha384" => Ok(Self(TsigAlgorithm::HmacSha384)),
            "hmac-sha512" => Ok(Self(TsigAlgorithm::HmacSha512)),
            _ => Err("the algorithm must be hmac-sha256, hmac-sha384 or hmac-sha512"),
        }
    }
}

impl Zone {
    pub(super) fn name(&self) -> &Name {
        &self.zone.0
    }

    pub(super) async fn server(self, task: &Task) -> Result<Server, Failure> {
        Ok(Server { signer: self.signer(task).await?, address: self.server.0, zone: self.zone.0 })
    }

    async fn signer(&self, task: &Task) -> Result<TSigner, Failure> {
        let text = task.read(&self.key_file).await?;
        let unfit = |why: &str| format!("cannot use {}: {why}", task.locate(&self.key_file).display());
        Ok(self.parse_key(&text).map_err(unfit)?)
    }

    /// The bare secret, or what `tsig-keygen` prints. No error quotes it, and no answer holds it.
    fn parse_key(&self, text: &str) -> Result<TSigner, &'static str> {
        const EXPECTED: &str = "expected a secret in base64, or one `key \"NAME\" { … };` of BIND's";
        let is_comment = |word: &&str| word.starts_with('#') || (word.starts_with("//") && text.contains('{'));
        let words = text.lines().flat_map(|line| line.split_whitespace().take_while(|word| !is_comment(word)));
        let words = words.flat_map(|word| word.split(['{', '}', ';'])).map(|word| word.trim_matches('"'));
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let (name, algorithm, secret) = match words[..] {
            ["key", name, "algorithm", algorithm, "secret", secret]
            | ["key", name, "secret", secret, "algorithm", algorithm] => {
                let (name, algorithm) =
                    (Domain::try_from(name.to_owned())?, Algorithm::try_from(algorithm.to_owned())?);
                if self.key_name.as_ref().is_some_and(|given| *given != name)
                    || self.key_algorithm.as_ref().is_some_and(|given| *given != algorithm)
                {
                    return Err("its key is not the one that `key_name` and `key_algorithm` describe");
                }
                (name.0, algorithm.0, secret.to_owned())
            }
            // `openssl rand -base64 64` breaks its line.
            [_, ..] if words.len() == text.trim().lines().count() || words.len() == 1 => {
                let name = self.key_name.clone().ok_or("it holds only a secret, so the connection needs `key_name`")?;
                (name.0, self.key_algorithm.clone().map_or(TsigAlgorithm::HmacSha256, |it| it.0), words.concat())
            }
            _ => return Err(EXPECTED),
        };
        TSigner::new(BASE64_STANDARD.decode(secret).map_err(|_| EXPECTED)?, algorithm, name, FUDGE)
            .map_err(|_| EXPECTED)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_has_port_53_unless_told_and_is_never_implied() {
        let server = |text: &str| Endpoint::try_from(text.to_owned()).ok().map(|it| it.0.to_string());
        assert_eq!(server("ns1.example.com").unwrap(), "ns1.example.com:53");
        assert_eq!(server("2001:db8::1").unwrap(), "[2001:db8::1]:53");
        assert_eq!(server("192.0.2.1:5353").unwrap(), "192.0.2.1:5353");
        for text in ["", " ", ":53", "0.0.0.0", "::", "tcp://ns1"] {
            assert_eq!(server(text), None, "{text}");
        }
    }

    #[test]
    fn a_key_file_holds_a_bare_secret_or_one_key_of_bind() {
        let zone: Zone =
            toml::from_str("server = 'ns1'\nzone = 'example.com'\nkey_name = 'k'\nkey_file = 'f'").unwrap();
        let secret = |text: &str| zone.parse_key(text).map(|signer| BASE64_STANDARD.encode(signer.key()));
        let of_bind = "# ours\nkey \"k.\" { // new\n\talgorithm hmac-sha512;\n\tsecret \"//8AAAAA\";\n};\n";
        for text in ["//8AAAAA\n", "//8A\nAAAA\n", of_bind] {
            assert_eq!(secret(text).unwrap(), "//8AAAAA");
        }
        assert_eq!(*zone.parse_key(of_bind).unwrap().algorithm(), TsigAlgorithm::HmacSha512);
        for text in
            ["not base64", "# none", &of_bind.repeat(2), &of_bind.replace("k.", "j"), &of_bind.replace("sha512", "md5")]
        {
            assert!(secret(text).is_err(), "{text}");
        }
    }
}
