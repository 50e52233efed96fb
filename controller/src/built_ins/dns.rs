//! `dns.delete`: takes a node's addresses out of a name, by RFC 2136 updates over TCP, signed with TSIG.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode, UpdateMessage};
use hickory_proto::rr::rdata::tsig::{TsigAlgorithm, TsigError};
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType, TSigner};
use lastrites_model::api::Node;
use lastrites_model::runbook::{Setting, Shape, Side, Signature, With};
use lastrites_protocol::Address;
use lastrites_protocol::template::{self, Piece};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::kit::connections::{Connection, Kind};
use super::kit::ownership::Other;
use super::kit::task::NODE_NAME;
use super::{BuiltIn, Failure, Task, Work};
use crate::fleet::membership::subject;

pub(super) const BUILT_IN: BuiltIn = BuiltIn {
    signature: Signature {
        name: "dns.delete",
        on: Side::Controller,
        settings: &[
            Setting::required("connection", Shape::Text),
            Setting::optional("name", Shape::Template),
            Setting::optional("addresses", Shape::Templates),
        ],
        check,
    },
    work: Some(Work { connection: Kind::of::<Zone>(), run: |task| Box::pin(run(task)) }),
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// By how many seconds the clocks may differ, as RFC 8945 advises.
const FUDGE: u16 = 300;

type Addresses = BTreeSet<IpAddr>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Zone {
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

#[derive(Deserialize)]
struct Settings {
    name: Option<String>,
    #[serde(default)]
    addresses: Vec<String>,
}

struct Server {
    address: Address,
    zone: Name,
    signer: TSigner,
}

fn check(with: &With) -> Result<bool, (&'static str, String)> {
    let settings: Settings =
        serde_json::from_value(with.clone().into()).map_err(|error| ("with", error.to_string()))?;
    if let Some(name) = &settings.name {
        let pieces = template::pieces(name).map_err(|why| ("name", why))?;
        let sample: String =
            pieces.iter().map(|piece| if let Piece::Text(text) = piece { text } else { "x" }).collect();
        in_zone(&sample, &Name::root()).map_err(|why| ("name", why))?;
    }
    for address in settings.addresses.iter().filter(|address| !address.contains("{{")) {
        parse_address(address).map_err(|why| ("addresses", why))?;
    }
    Ok(true)
}

async fn run(task: &Task) -> Result<(), Failure> {
    let (zone, settings): (Zone, Settings) = (task.connection()?, task.settings()?);
    let template = settings.name.as_deref().unwrap_or(NODE_NAME);
    let name = in_zone(&task.fill(template, labels)?, &zone.zone.0)?;
    let mut own = reported(&task.node);
    for address in &settings.addresses {
        own.insert(parse_address(&task.target(address)?)?);
    }
    if own.is_empty() {
        return Err("the node has reported no address: give its addresses in `with.addresses`".to_owned().into());
    }

    let server = Server { signer: zone.signer(task).await?, address: zone.server.0, zone: zone.zone.0 };
    let held = server.addresses(&name).await?;
    let rivals = task.rivals(template).await?;
    settings.addresses.iter().try_for_each(|address| task.await_vars(&rivals, address))?;
    let rival_with = |address: &IpAddr| {
        let is_given = |rival: &Node| {
            // An address that is written out is meant for the nodes of this runbook alone.
            let meant = settings.addresses.iter().filter(|it| it.contains("{{") || rival.runbook == task.node.runbook);
            meant.filter_map(|it| task.fill_as(rival, it)).any(|given| parse_address(&given) == Ok(*address))
        };
        rivals.iter().find(|rival| reported(rival).contains(address) || is_given(rival))
    };
    let (ours, others): (Addresses, Addresses) = held.iter().partition(|address| own.contains(address));
    let going: Addresses = ours.iter().copied().filter(|address| rival_with(address).is_none()).collect();

    if task.rehearse {
        let like = if going.is_empty() { own.first().into_iter().copied().collect() } else { going.clone() };
        server.delete(&name, &decoys(&like, &held)).await?;
    }
    if held.is_empty() {
        task.say(format_args!("{name} has no address of its own: it is already gone"));
    }
    if !going.is_empty() && task.rehearse {
        task.say(format_args!("would remove {} from {name}", list(&going)));
    } else if !going.is_empty() {
        server.delete(&name, &going).await?;
        let still = &server.addresses(&name).await? & &going;
        if !still.is_empty() {
            let address = &server.address;
            return Err(Failure::Passing(format!("{address} took the update, but {name} still has {}", list(&still))));
        }
        task.say(format_args!("removed {} from {name}", list(&going)));
    }
    for (address, rival) in ours.iter().filter_map(|address| Some((address, rival_with(address)?))) {
        let why = format!("the newer node {} has that address too", subject(rival));
        task.leave(format_args!("{address} in {name}"), &Other::new(why, true))?;
    }
    if ours.is_empty() && !others.is_empty() {
        let rival = others.iter().find_map(|address| Some((address, rival_with(address)?)));
        let whose = rival.map(|(address, rival)| format!(", and {address} is the newer node {}'s", subject(rival)));
        let why = format!("none is this node's ({}){}", list(&own), whose.unwrap_or_default());
        task.leave(format_args!("{} in {name}", list(&others)), &Other::new(why, rival.is_some()))?;
    }
    Ok(())
}

fn reported(node: &Node) -> Addresses {
    node.addresses.iter().filter_map(|address| address.parse().ok()).collect()
}

fn parse_address(text: &str) -> Result<IpAddr, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is no IP address"))
}

/// For each family in `like`, an address that the name lacks. To delete it takes the same permission.
fn decoys(like: &Addresses, held: &Addresses) -> Addresses {
    let decoy = |address: &IpAddr| {
        let of_family = |n: u32| match address {
            IpAddr::V4(_) => IpAddr::from(Ipv4Addr::from(n)),
            IpAddr::V6(_) => IpAddr::from(Ipv6Addr::from(u128::from(n))),
        };
        (0..=u32::MAX).map(of_family).find(|decoy| !held.contains(decoy))
    };
    like.iter().filter_map(decoy).collect()
}

/// A large set is cut short, so that the line keeps room for its reason.
fn list(addresses: &Addresses) -> String {
    const SHOWN: usize = 8;
    let shown = addresses.iter().take(SHOWN).map(IpAddr::to_string).collect::<Vec<_>>().join(", ");
    if addresses.len() > SHOWN { format!("{shown} and {} more", addresses.len() - SHOWN) } else { shown }
}

fn is_label(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

/// What a field may put into a name: no wildcard, no `@` and no escape.
fn labels(value: &str) -> Result<String, String> {
    if value.strip_suffix('.').unwrap_or(value).split('.').all(is_label) {
        Ok(value.to_owned())
    } else {
        Err(format!("{value:?} cannot be part of a DNS name, which takes letters, digits, `-` and `_` between dots"))
    }
}

fn parse_name(text: &str) -> Result<Name, String> {
    let labels = text.strip_suffix('.').unwrap_or(text).split('.');
    let fits = labels.clone().enumerate().all(|(at, label)| is_label(label) || (at == 0 && label == "*"));
    let name = Name::from_labels(labels.map(str::as_bytes)).ok().filter(|_| fits);
    name.ok_or_else(|| format!("{text:?} is no DNS name"))
}

/// A name that ends in the zone's is absolute even with no last dot, since a host name has none.
fn in_zone(text: &str, zone: &Name) -> Result<Name, String> {
    if text == "@" {
        return Ok(zone.clone());
    }
    match parse_name(text)? {
        name if zone.zone_of(&name) => Ok(name),
        name if text.ends_with('.') => Err(format!("{name} is outside the zone {zone}")),
        name => name.append_domain(zone).map_err(|_| format!("{text:?} is too long for a name in {zone}")),
    }
}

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

impl Server {
    /// Those of the name itself, and not of a wildcard that answers for it.
    async fn addresses(&self, name: &Name) -> Result<Addresses, Failure> {
        // Asked in an update, so that neither a stale secondary nor a key that may not update finds it gone.
        let (mut update, mut is_in_use) = (self.update(), Record::update0(name.clone(), 0, RecordType::ANY));
        is_in_use.dns_class = DNSClass::ANY;
        update.add_pre_requisite(is_in_use);
        let mut addresses = Addresses::new();
        if self.ask(update).await?.response_code == ResponseCode::NXDomain {
            return Ok(addresses);
        }
        for kind in [RecordType::A, RecordType::AAAA] {
            let mut query = Message::query();
            query.add_query(Query::query(name.clone(), kind));
            let answer = self.ask(query).await?;
            if !answer.authoritative {
                let (address, zone) = (&self.address, &self.zone);
                return Err(
                    format!("{address} has no authority over {name}: it may be delegated away from {zone}").into()
                );
            }
            for record in answer.answers.iter().filter(|record| record.name == *name) {
                if let RData::CNAME(target) = &record.data {
                    return Err(
                        format!("{name} is an alias of {target}, and only A and AAAA records are removed").into()
                    );
                }
                addresses.extend(record.data.ip_addr());
            }
        }
        Ok(addresses)
    }

    async fn delete(&self, name: &Name, addresses: &Addresses) -> Result<(), Failure> {
        let mut update = self.update();
        for address in addresses {
            let mut record = Record::from_rdata(name.clone(), 0, RData::from(*address));
            // This class means the one record, where ANY would mean the whole set.
            record.dns_class = DNSClass::NONE;
            update.add_update(record);
        }
        self.ask(update).await.map(drop)
    }

    fn update(&self) -> Message {
        let mut message = Message::query();
        message.metadata.op_code = OpCode::Update;
        message.add_zone(Query::query(self.zone.clone(), RecordType::SOA));
        message
    }

    /// The answer is NOERROR or NXDOMAIN, and is signed. A refusal is believed unsigned, as some must be.
    async fn ask(&self, mut message: Message) -> Result<Message, Failure> {
        let address = &self.address;
        let unsendable = |error| format!("cannot write a DNS message: {error}");
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let verifier = message.finalize(&self.signer, now).map_err(unsendable)?;
        let exchange = timeout(REQUEST_TIMEOUT, self.exchange(message.to_vec().map_err(unsendable)?)).await;
        let bytes = exchange.unwrap_or_else(|_| Err(format!("{address} did not answer"))).map_err(Failure::Passing)?;
        let answer = Message::from_vec(&bytes).ok().filter(|answer| answer.message_type == MessageType::Response);
        let answer = answer.ok_or_else(|| format!("{address} does not speak DNS: check the connection's `server`"))?;
        if let Some(refusal) = self.refusal(&message, &answer) {
            return Err(refusal);
        }
        if verifier.is_none_or(|mut verifier| verifier.verify(&bytes).is_err()) {
            let key = self.signer.signer_name();
            return Err(format!("the answer of {address} is not signed with the key {key}, and is not believed").into());
        }
        Ok(answer)
    }

    async fn exchange(&self, request: Vec<u8>) -> Result<Vec<u8>, String> {
        let address = &self.address;
        let stream = TcpStream::connect((address.host(), address.port())).await;
        let mut stream = stream.map_err(|error| format!("cannot reach {address}: {error}"))?;
        let talk = async {
            let length = u16::try_from(request.len()).map_err(std::io::Error::other)?;
            stream.write_all(&[&length.to_be_bytes(), &request[..]].concat()).await?;
            let mut answer = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut answer).await.map(|_| answer)
        };
        talk.await.map_err(|error| format!("got no answer from {address}: {error}"))
    }

    fn refusal(&self, request: &Message, answer: &Message) -> Option<Failure> {
        let (address, zone, key) = (&self.address, &self.zone, self.signer.signer_name());
        let asked = if request.op_code == OpCode::Update { "an update" } else { "a query" };
        let said = |why| format!("{address} answered {asked} with {why}");
        let why = match (answer.signature().and_then(|tsig| tsig.data.error), answer.response_code) {
            (Some(TsigError::BadSig), _) => format!("BADSIG: `key_file` does not hold its secret for the key {key}"),
            (Some(TsigError::BadKey), _) => {
                format!(
                    "BADKEY: it does not know, or does not allow this to, the {} key {key}",
                    self.signer.algorithm()
                )
            }
            (Some(TsigError::BadTime), _) => {
                format!("BADTIME: its clock and the controller's are over {FUDGE} s apart")
            }
            (Some(other), _) => format!("TSIG error {}", u16::from(other)),
            (None, ResponseCode::NoError | ResponseCode::NXDomain) => return None,
            (None, ResponseCode::ServFail) => {
                return Some(Failure::Passing(said(format!("SERVFAIL: it cannot serve {zone} now"))));
            }
            (None, ResponseCode::Refused) => format!("REFUSED: its rules do not allow this to the key {key}"),
            (None, ResponseCode::NotAuth) => {
                format!("NOTAUTH: it is not the primary of {zone}, or does not allow this to the key {key}")
            }
            (None, other) => format!("code {} ({other})", u16::from(other)),
        };
        Some(Failure::Lasting(said(why)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_relative_unless_it_ends_in_a_dot_or_in_the_zone() {
        let name = |text| in_zone(text, &parse_name("example.com").unwrap()).map(|name| name.to_ascii());
        for text in ["web", "web.example.com", "web.example.com."] {
            assert_eq!(name(text).unwrap(), "web.example.com.");
        }
        assert_eq!(name("web.badexample.com").unwrap(), "web.badexample.com.example.com.");
        assert_eq!(name("@").unwrap(), "example.com.");
        assert_eq!(name("*.apps").unwrap(), "*.apps.example.com.");
        for text in ["web.", "web.badexample.com.", "a..b", "a.*", "", ".", &"a".repeat(64)] {
            assert!(name(text).is_err(), "{text}");
        }
    }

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
