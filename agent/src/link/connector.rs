//! Connects to a controller: waits for the backoff delay, then tries each address in turn.

use std::io;
use std::time::Duration;

use lastrites_protocol::link::Socket;
use lastrites_protocol::message::{Refusal, RefusalCause};
use lastrites_protocol::websocket::WebSocket;
use lastrites_protocol::{Endpoint, random_bytes};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::backoff::Backoff;
use super::{Credentials, Link, LinkError, Proxy, handshake, ssh, tcp, tls};

/// Covers TLS, the WebSocket, SSH and the protocol handshake. A controller needs 5 s to probe a possible clone.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Connector {
    proxy: Option<Proxy>,
    /// `None` until the first connection attempt, which has no delay.
    backoff: Option<Backoff>,
}

impl Connector {
    pub fn new(proxy: Option<Proxy>) -> Self {
        Self { proxy, backoff: None }
    }

    /// Tries each address once. Call this again when it fails, or when the returned link fails.
    pub async fn connect(&mut self, credentials: &Credentials) -> Result<Link, LinkError> {
        match &mut self.backoff {
            Some(backoff) => sleep(backoff.next(u16::from_ne_bytes(random_bytes()))).await,
            None => self.backoff = Some(Backoff::new()),
        }
        let mut errors = Vec::new();
        for address in &credentials.addresses {
            // Boxed, so that the handshake's state does not use memory for the lifetime of the link.
            match Box::pin(self.connect_to(address, credentials)).await {
                Ok(link) => {
                    self.backoff = Some(Backoff::new());
                    return Ok(link);
                }
                Err(LinkError::Refused(refusal)) if applies_to_all_addresses(&refusal) => {
                    return Err(LinkError::Refused(refusal));
                }
                Err(error) => errors.push((address, error)),
            }
        }
        Err(combine_errors(&errors))
    }

    async fn connect_to(&self, address: &Endpoint, credentials: &Credentials) -> Result<Link, LinkError> {
        let socket = match self.proxy.as_ref().filter(|proxy| proxy.applies_to(address.address())) {
            Some(proxy) => proxy.tunnel(address.address()).await,
            None => tcp::connect(address.address()).await,
        };
        let open_link = async {
            let socket = async { wrap(socket?, address).await }.await.map_err(LinkError::connection)?;
            let mut frames = ssh::open(socket, address, credentials).await?;
            let node_id = handshake::run(&mut frames, credentials).await?;
            Ok(Link { frames, address: address.clone(), node_id })
        };
        timeout(HANDSHAKE_TIMEOUT, open_link)
            .await
            .unwrap_or_else(|_| Err(LinkError::connection("the handshake timed out")))
    }
}

async fn wrap(socket: TcpStream, endpoint: &Endpoint) -> io::Result<Box<dyn Socket>> {
    Ok(match endpoint {
        Endpoint::Direct(_) => Box::new(socket),
        Endpoint::Https(address) => Box::new(WebSocket::connect(tls::connect(socket, address).await?, endpoint).await?),
    })
}

/// Whether the controller would send the same refusal at every other address.
fn applies_to_all_addresses(refusal: &Refusal) -> bool {
    match refusal.cause {
        RefusalCause::Token | RefusalCause::Forgotten | RefusalCause::Clone => true,
        RefusalCause::Other => false,
    }
}

fn combine_errors(errors: &[(&Endpoint, LinkError)]) -> LinkError {
    if errors.iter().all(|(_, error)| matches!(error, LinkError::WrongHostKey(_))) {
        return LinkError::WrongHostKey(errors.iter().map(|(address, _)| (*address).clone()).collect());
    }
    let messages = errors.iter().map(|(address, error)| match error {
        LinkError::WrongHostKey(_) => error.to_string(),
        LinkError::Refused(_) | LinkError::Connection(_) => format!("no link to {address}: {error}"),
    });
    LinkError::Connection(messages.collect::<Vec<_>>().join("; "))
}
