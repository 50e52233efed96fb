//! Dials a controller: waits out the backoff, then tries each address in turn.

use std::time::Duration;

use lastrites_protocol::message::{Refusal, RefusalCause};
use lastrites_protocol::{Address, random_bytes};
use tokio::time::{sleep, timeout};

use super::backoff::Backoff;
use super::{Credentials, Failure, Link, Proxy, greeting, ssh, tcp};

/// For SSH and the greeting together. A controller that probes a possible clone takes 5 s.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Connector {
    proxy: Option<Proxy>,
    /// `None` until the first dial, which does not wait.
    backoff: Option<Backoff>,
}

impl Connector {
    pub fn new(proxy: Option<Proxy>) -> Self {
        Self { proxy, backoff: None }
    }

    /// One pass over the addresses. Call it again when it fails, or when its link does.
    pub async fn connect(&mut self, credentials: &Credentials) -> Result<Link, Failure> {
        match &mut self.backoff {
            Some(backoff) => sleep(backoff.next(u16::from_ne_bytes(random_bytes()))).await,
            None => self.backoff = Some(Backoff::new()),
        }
        let mut failures = Vec::new();
        for address in &credentials.addresses {
            // Boxed, so that a link does not carry the handshake's state for the rest of its life.
            match Box::pin(self.dial_one(address, credentials)).await {
                Ok(link) => {
                    self.backoff = Some(Backoff::new());
                    return Ok(link);
                }
                Err(Failure::Refused(refusal)) if is_final(&refusal) => {
                    return Err(Failure::Refused(refusal));
                }
                Err(failure) => failures.push((address, failure)),
            }
        }
        Err(summarise(&failures))
    }

    async fn dial_one(&self, address: &Address, credentials: &Credentials) -> Result<Link, Failure> {
        let socket = match self.proxy.as_ref().filter(|proxy| proxy.serves(address)) {
            Some(proxy) => proxy.tunnel(address).await,
            None => tcp::connect(address).await,
        };
        let greet = async {
            let mut frames = ssh::open(socket.map_err(Failure::broken)?, address, credentials).await?;
            let node_id = greeting::greet(&mut frames, credentials).await?;
            Ok(Link { frames, address: address.clone(), node_id })
        };
        timeout(GREETING_TIMEOUT, greet)
            .await
            .unwrap_or_else(|_| Err(Failure::broken("it did not finish the greeting in time")))
    }
}

/// Whether every other address would say the same.
fn is_final(refusal: &Refusal) -> bool {
    match refusal.cause {
        RefusalCause::Token | RefusalCause::Forgotten | RefusalCause::Clone => true,
        RefusalCause::Other => false,
    }
}

fn summarise(failures: &[(&Address, Failure)]) -> Failure {
    if failures.iter().all(|(_, failure)| matches!(failure, Failure::WrongHostKey(_))) {
        return Failure::WrongHostKey(failures.iter().map(|(at, _)| (*at).clone()).collect());
    }
    let each = failures.iter().map(|(address, failure)| match failure {
        Failure::WrongHostKey(_) => failure.to_string(),
        Failure::Refused(_) | Failure::Broken(_) => format!("no link to {address}: {failure}"),
    });
    Failure::Broken(each.collect::<Vec<_>>().join("; "))
}
