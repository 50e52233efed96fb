//! The `dns` kind of connection: a zone, its primary server and its TSIG key.

use std::net::IpAddr;
use std::path::PathBuf;

use hickory_proto::rr::rdata::tsig::TsigAlgorithm;
use hickory_proto::rr::{Name, TSigner};
use lastrites_protocol::Address;
use serde::Deserialize;

use super::key_file::{Key, KeyFile};
use super::names::parse_name;
use super::server::{FUDGE, Server};
use crate::built_ins::connections::Connection;
use crate::built_ins::{Failure, Invocation};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Zone {
    server: Endpoint,
    zone: Domain,
    /// Optional, because a BIND key file contains the name and the algorithm.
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

/// An absolute name, with or without a trailing dot.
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
        // Connecting to the unspecified address would reach this host.
        let address = address.filter(|address| !address.host().parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()));
        address.map(Self).ok_or("expected an address such as ns1.example.com or 192.0.2.1:53")
    }
}

impl TryFrom<String> for Domain {
    type Error = &'static str;

    /// The error does not quote the text, which may be a secret in the wrong field.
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

    pub(super) async fn server(self, invocation: &Invocation) -> Result<Server, Failure> {
        Ok(Server { signer: self.signer(invocation).await?, address: self.server.0, zone: self.zone.0 })
    }

    async fn signer(&self, invocation: &Invocation) -> Result<TSigner, Failure> {
        let text = invocation.read(&self.key_file).await?;
        let unusable = |why: &str| format!("cannot use {}: {why}", invocation.locate(&self.key_file).display());
        Ok(self.parse_key(&text).map_err(unusable)?)
    }

    /// Errors never quote the key. DNS responses never contain it, so it needs no masking.
    fn parse_key(&self, text: &str) -> Result<TSigner, &'static str> {
        const ANOTHER: &str = "its key is not the one that `key_name` and `key_algorithm` describe";
        let (name, algorithm, secret) = match KeyFile::parse(text)? {
            KeyFile::Secret(secret) => {
                let name =
                    self.key_name.clone().ok_or("it contains only a secret, so the connection needs `key_name`")?;
                (name, self.key_algorithm.clone().unwrap_or(Algorithm(TsigAlgorithm::HmacSha256)), secret)
            }
            KeyFile::Keys(mut keys) => {
                let name_of = |key: &Key<'_>| Domain::try_from(key.name.to_owned());
                keys.retain(|key| self.key_name.is_none() || name_of(key).ok() == self.key_name);
                let key = keys.pop().ok_or(ANOTHER)?;
                if !keys.is_empty() {
                    return Err("it contains several keys, so the connection's `key_name` must name just one");
                }
                (name_of(&key)?, Algorithm::try_from(key.algorithm.to_owned())?, key.secret)
            }
        };
        if self.key_algorithm.as_ref().is_some_and(|given| *given != algorithm) {
            return Err(ANOTHER);
        }
        TSigner::new(secret, algorithm.0, name.0, FUDGE).map_err(|_| "its key cannot sign")
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;

    #[test]
    fn a_server_defaults_to_port_53_and_must_name_a_host() {
        let server = |text: &str| Endpoint::try_from(text.to_owned()).ok().map(|it| it.0.to_string());
        assert_eq!(server("ns1.example.com").unwrap(), "ns1.example.com:53");
        assert_eq!(server("2001:db8::1").unwrap(), "[2001:db8::1]:53");
        assert_eq!(server("192.0.2.1:5353").unwrap(), "192.0.2.1:5353");
        for text in ["", " ", ":53", "0.0.0.0", "::", "tcp://ns1"] {
            assert_eq!(server(text), None, "{text}");
        }
    }

    #[test]
    fn a_key_file_contains_a_bare_secret_or_one_bind_key() {
        let zone: Zone =
            toml::from_str("server = 'ns1'\nzone = 'example.com'\nkey_name = 'k'\nkey_file = 'f'").unwrap();
        let secret = |text: &str| zone.parse_key(text).map(|signer| BASE64_STANDARD.encode(signer.key()));
        let bind_key = "# ours\nkey \"k.\" { // new\n\talgorithm hmac-sha512;\n\tsecret \"//8AAAAA\";\n};\n";
        for text in ["//8AAAAA\n", "//8A\nAAAA\n", bind_key] {
            assert_eq!(secret(text).unwrap(), "//8AAAAA");
        }
        assert_eq!(*zone.parse_key(bind_key).unwrap().algorithm(), TsigAlgorithm::HmacSha512);
        for text in [
            "not base64",
            "# none",
            &bind_key.repeat(2),
            &bind_key.replace("k.", "j"),
            &bind_key.replace("sha512", "md5"),
        ] {
            assert!(secret(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_bind_key_file_is_parsed_as_bind_parses_it() {
        let zone = |more: &str| {
            toml::from_str::<Zone>(&format!("server = 'ns1'\nzone = 'example.com'\nkey_file = 'f'\n{more}")).unwrap()
        };
        let secret = |more: &str, text: &str| zone(more).parse_key(text).map(|it| BASE64_STANDARD.encode(it.key()));
        let key = r#"key "k" { algorithm hmac-sha256; secret "AA//AAAA"; };"#;
        let old = r#"key "old" { algorithm hmac-md5; secret "BBBB"; };"#;
        for text in [
            format!("/*\n * It's \"ours\".\n {old}\n */\n{key} /**/ // {old}"),
            format!("# no /* comment\n{key}\n/* # */"),
            key.replace("sha256;", "sha256/* since May */;//new\n"),
            key.replace("; };", ";#new\n};"),
            key.replace("AA//", "AA//\n\t "),
            key.replace('"', ""),
            key.replace(' ', "\u{a0}"),
            r#"KEY k{SECRET"AA//AAAA";Algorithm"HMAC-SHA256";};"#.to_owned(),
            format!("{key}\noptions {{ default-key \"k\"; }};\nserver 192.0.2.1 {{ keys {{ k; }}; }};"),
        ] {
            assert_eq!(secret("", &text).as_deref(), Ok("AA//AAAA"), "{text}");
        }
        assert_eq!(secret("key_name = 'K.'", &format!("{old}{key}{old}")).unwrap(), "AA//AAAA");
        for (text, cause) in [
            (format!("{old}{key}"), "`key_name`"),
            (format!("/* {key}"), "comment"),
            (key.replace("AAAA\"", "AAAA"), "quote"),
            (key.replace("};", ""), "`};`"),
            (key.replace("AA//AAAA", ""), "not base64"),
        ] {
            assert!(secret("", &text).unwrap_err().contains(cause), "{text}");
        }
    }
}
