//! Sends queries and RFC 2136 updates to a zone's primary server, over TCP and signed with TSIG.

use std::time::{Duration, UNIX_EPOCH};

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode, UpdateMessage};
use hickory_proto::rr::rdata::tsig::TsigError;
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType, TSigner};
use lastrites_protocol::Address;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Addresses;
use crate::built_ins::Failure;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The allowed clock difference in seconds, as RFC 8945 recommends.
pub(super) const FUDGE: u16 = 300;

pub(super) struct Server {
    pub(super) address: Address,
    pub(super) zone: Name,
    pub(super) signer: TSigner,
}

impl Server {
    /// Returns the addresses of the name itself, not those of a wildcard that matches it.
    pub(super) async fn addresses(&self, name: &Name) -> Result<Addresses, Failure> {
        // Test for the name with an update's prerequisite. Then a stale secondary, or a key that may not update,
        // gives an error and not "already gone".
        let (mut update, mut is_in_use) = (self.update(), Record::update0(name.clone(), 0, RecordType::ANY));
        is_in_use.dns_class = DNSClass::ANY;
        update.add_pre_requisite(is_in_use);
        let mut addresses = Addresses::new();
        if self.send(update).await?.response_code == ResponseCode::NXDomain {
            return Ok(addresses);
        }
        for kind in [RecordType::A, RecordType::AAAA] {
            let mut query = Message::query();
            query.add_query(Query::query(name.clone(), kind));
            let response = self.send(query).await?;
            if !response.authoritative {
                let (address, zone) = (&self.address, &self.zone);
                return Err(
                    format!("{address} has no authority over {name}: it may be delegated away from {zone}").into()
                );
            }
            for record in response.answers.iter().filter(|record| record.name == *name) {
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

    pub(super) async fn delete(&self, name: &Name, addresses: &Addresses) -> Result<(), Failure> {
        let mut update = self.update();
        for address in addresses {
            let mut record = Record::from_rdata(name.clone(), 0, RData::from(*address));
            // Class NONE deletes this one record. Class ANY would delete the whole set.
            record.dns_class = DNSClass::NONE;
            update.add_update(record);
        }
        self.send(update).await.map(drop)
    }

    fn update(&self) -> Message {
        let mut message = Message::query();
        message.metadata.op_code = OpCode::Update;
        message.add_zone(Query::query(self.zone.clone(), RecordType::SOA));
        message
    }

    /// On success, the response is NOERROR or NXDOMAIN, and is signed. An unsigned refusal is accepted, because
    /// servers cannot sign some refusals.
    async fn send(&self, mut message: Message) -> Result<Message, Failure> {
        let address = &self.address;
        let unsendable = |error| format!("cannot write a DNS message: {error}");
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let verifier = message.finalize(&self.signer, now).map_err(unsendable)?;
        let exchange = timeout(REQUEST_TIMEOUT, self.exchange(message.to_vec().map_err(unsendable)?)).await;
        let bytes =
            exchange.unwrap_or_else(|_| Err(format!("{address} did not answer"))).map_err(Failure::Transient)?;
        let response = Message::from_vec(&bytes).ok().filter(|response| response.message_type == MessageType::Response);
        let response = response
            .ok_or_else(|| format!("{address} did not send a DNS response: check the connection's `server`"))?;
        if let Some(refusal) = self.refusal(&message, &response) {
            return Err(refusal);
        }
        if verifier.is_none_or(|mut verifier| verifier.verify(&bytes).is_err()) {
            let key = self.signer.signer_name();
            return Err(
                format!("the response of {address} is not signed with the key {key}, so it is not trusted").into()
            );
        }
        Ok(response)
    }

    async fn exchange(&self, request: Vec<u8>) -> Result<Vec<u8>, String> {
        let address = &self.address;
        let stream = TcpStream::connect((address.host(), address.port())).await;
        let mut stream = stream.map_err(|error| format!("cannot reach {address}: {error}"))?;
        let round_trip = async {
            let length = u16::try_from(request.len()).map_err(std::io::Error::other)?;
            stream.write_all(&[&length.to_be_bytes(), &request[..]].concat()).await?;
            let mut response = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut response).await.map(|_| response)
        };
        round_trip.await.map_err(|error| format!("got no response from {address}: {error}"))
    }

    fn refusal(&self, request: &Message, response: &Message) -> Option<Failure> {
        let (address, zone, key) = (&self.address, &self.zone, self.signer.signer_name());
        let request_kind = if request.op_code == OpCode::Update { "an update" } else { "a query" };
        let describe = |why| format!("{address} answered {request_kind} with {why}");
        let why = match (response.signature().and_then(|tsig| tsig.data.error), response.response_code) {
            (Some(TsigError::BadSig), _) => {
                format!("BADSIG: `key_file` does not contain the server's secret for the key {key}")
            }
            (Some(TsigError::BadKey), _) => {
                format!(
                    "BADKEY: the {} key {key} is unknown to it, or is not allowed to do this",
                    self.signer.algorithm()
                )
            }
            (Some(TsigError::BadTime), _) => {
                format!("BADTIME: its clock and the controller's are over {FUDGE} s apart")
            }
            (Some(other), _) => format!("TSIG error {}", u16::from(other)),
            (None, ResponseCode::NoError | ResponseCode::NXDomain) => return None,
            (None, ResponseCode::ServFail) => {
                return Some(Failure::Transient(describe(format!("SERVFAIL: it cannot serve {zone} now"))));
            }
            (None, ResponseCode::Refused) => format!("REFUSED: its rules do not allow this for the key {key}"),
            (None, ResponseCode::NotAuth) => {
                format!("NOTAUTH: it is not the primary of {zone}, or does not allow this for the key {key}")
            }
            (None, other) => format!("code {} ({other})", u16::from(other)),
        };
        Some(Failure::Permanent(describe(why)))
    }
}
