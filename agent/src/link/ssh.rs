//! Sets up SSH on a connected socket: checks the host key, authenticates and opens the lastrites subsystem.

use std::borrow::Cow;
use std::sync::Arc;

use lastrites_protocol::link::{AbortableStream, SUBSYSTEM, Socket, USER, dead_after, identification, keepalive};
use lastrites_protocol::{Endpoint, PublicKey};
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{Algorithm, PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate};
use russh::{Preferred, SshId, cipher, client};

use super::frames::Frames;
use super::{Credentials, LinkError};

/// Trusts only these host keys. russh checks them during the key exchange, before authentication.
pub(super) struct PinnedHostKeys(Vec<PublicKey>);

impl client::Handler for PinnedHostKeys {
    type Error = russh::Error;

    async fn check_server_key(&mut self, presented: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = presented else { return Ok(false) };
        Ok(key.key_data().ed25519().is_some_and(|key| self.0.contains(&PublicKey(key.0))))
    }
}

pub(super) async fn open(
    socket: Box<dyn Socket>,
    address: &Endpoint,
    credentials: &Credentials,
) -> Result<Frames, LinkError> {
    let link_error = |error| match error {
        russh::Error::UnknownKey => LinkError::WrongHostKey(vec![address.clone()]),
        other => LinkError::Connection(format!("SSH failed: {other}")),
    };
    let (socket, abort_guard) = AbortableStream::new(socket);
    let pinned = PinnedHostKeys(credentials.host_keys.clone());
    let key = Ed25519Keypair::from_seed(credentials.key.expose());
    let config = Arc::new(config(&PublicKey(key.public.0)));
    let mut session = client::connect_stream(config, socket, pinned).await.map_err(link_error)?;

    let key = PrivateKeyWithHashAlg::new(Arc::new(PrivateKey::from(key)), None);
    if !session.authenticate_publickey(USER, key).await.map_err(link_error)?.success() {
        return Err(LinkError::connection("the server did not accept this node's SSH login"));
    }
    let channel = session.channel_open_session().await.map_err(link_error)?;
    channel.request_subsystem(true, SUBSYSTEM).await.map_err(link_error)?;
    Ok(Frames::new(channel, session, abort_guard))
}

fn config(key: &PublicKey) -> client::Config {
    client::Config {
        client_id: SshId::Standard(identification(key).into()),
        keepalive_interval: Some(keepalive()),
        // russh disconnects one interval after this many keepalives have had no response.
        keepalive_max: (dead_after().as_millis() / keepalive().as_millis() - 1) as usize,
        // This also limits a blocked write to a full socket, during which no keepalive is sent.
        inactivity_timeout: Some(dead_after()),
        preferred: Preferred {
            key: Cow::Borrowed(&[Algorithm::Ed25519]),
            // With the AES instructions that servers have, the first is several times as fast.
            cipher: Cow::Borrowed(&[cipher::AES_256_GCM, cipher::CHACHA20_POLY1305]),
            ..Preferred::DEFAULT
        },
        ..client::Config::default()
    }
}
