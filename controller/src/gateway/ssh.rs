//! A minimal SSH server that only carries frames: one key, one channel and one subsystem for each connection.

use std::sync::Arc;
use std::time::Duration;

use lastrites_protocol::PublicKey;
use lastrites_protocol::link::{AbortableStream, SUBSYSTEM, Socket, dead_after, keepalive};
use russh::keys::PrivateKey;
use russh::server::{Auth, ChannelOpenHandle, Config, Handler, Msg, Session, VerifiedPublicKey};
use russh::{Channel, ChannelId, MethodKind, MethodSet, SshId};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

use super::silence::WatchedSocket;
use super::wire::Wire;
use super::{Disconnect, Transport};
use crate::network::pending_handshakes::HandshakePermit;
use crate::network::ssh_key::ed25519;

/// The time allowed from the first byte to the subsystem request.
const LOGIN_DEADLINE: Duration = Duration::from_secs(30);

fn config(host_key: PrivateKey) -> Config {
    Config {
        server_id: SshId::Standard("SSH-2.0-lastrites".into()),
        keys: vec![host_key],
        methods: MethodSet::from(&[MethodKind::PublicKey][..]),
        auth_rejection_time_initial: Some(Duration::ZERO),
        max_auth_attempts: 3,
        // Later than the agent's, whose arrival restarts this timer. So an idle link has one exchange in each period.
        keepalive_interval: Some(keepalive() * 4 / 3),
        inactivity_timeout: Some(dead_after()),
        channel_buffer_size: 16,
        ..Config::default()
    }
}

pub(super) struct Server {
    config: Arc<Config>,
    /// SSH sessions have their own threads, so that API callers and store transactions do not wait behind a
    /// thousand key exchanges. `None` only during `drop`.
    threads: Option<Runtime>,
}

impl Server {
    pub(super) fn new(host_key: PrivateKey) -> std::io::Result<Self> {
        let threads = Builder::new_multi_thread().thread_name("ssh").enable_all().build()?;
        Ok(Self { config: Arc::new(config(host_key)), threads: Some(threads) })
    }

    pub(super) fn threads(&self) -> &Handle {
        self.threads.as_ref().expect("it has not been dropped").handle()
    }

    /// Returns when the peer has proved that it owns its key and has requested the subsystem.
    pub(super) async fn accept(
        &self,
        transport: Transport,
        permit: &mut HandshakePermit,
    ) -> Result<(PublicKey, Wire), Disconnect> {
        let threads = self.threads();
        let stream: Box<dyn Socket> = match transport {
            Transport::Tcp(stream) => {
                let _there = threads.enter();
                Box::new(stream.into_std().and_then(TcpStream::from_std).map_err(russh::Error::from)?)
            }
            Transport::WebSocket(socket) => socket,
        };
        let (stream, last_activity) = WatchedSocket::new(stream);
        let (stream, abort_guard) = AbortableStream::new(stream);
        let (config, (ready, opened)) = (self.config.clone(), oneshot::channel());
        let login = threads.spawn(async {
            let handler = LoginHandler { key: None, channel: None, ready: Some(ready) };
            // `run_stream` would spawn the session in a wrapper that doubles its 11 kB.
            tokio::spawn(russh::server::start_stream(config, stream, handler).await?.1);
            opened.await.map_err(|_| Disconnect::Misbehaved("disconnected before it requested the subsystem"))
        });
        let login = permit.within(LOGIN_DEADLINE, login).await.and_then(Result::ok);
        let (key, channel) = login.ok_or(Disconnect::Misbehaved("did not log in in time"))??;
        Ok((key, Wire::new(channel.into_stream(), abort_guard, last_activity)))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.threads.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Accepts any ed25519 key, because a new node's key is not known yet. The handshake then decides what the key
/// may do. That happens outside the SSH task, which must never wait for the store.
struct LoginHandler {
    key: Option<PublicKey>,
    channel: Option<Channel<Msg>>,
    ready: Option<oneshot::Sender<(PublicKey, Channel<Msg>)>>,
}

impl Handler for LoginHandler {
    type Error = russh::Error;

    async fn auth_publickey(&mut self, _: &str, verified: VerifiedPublicKey<'_>) -> Result<Auth, Self::Error> {
        self.key = ed25519(verified.public_key);
        Ok(if self.key.is_some() { Auth::Accept } else { Auth::reject() })
    }

    /// Dropping `reply` refuses the channel. The library refuses all other kinds of channel by default.
    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        if self.channel.is_none() && self.ready.is_some() {
            self.channel = Some(channel);
            reply.accept().await;
        }
        Ok(())
    }

    async fn subsystem_request(&mut self, id: ChannelId, name: &str, session: &mut Session) -> Result<(), Self::Error> {
        let (SUBSYSTEM, Some(key), Some(channel), Some(ready)) =
            (name, self.key, self.channel.take(), self.ready.take())
        else {
            return Err(russh::Error::RequestDenied);
        };
        session.channel_success(id)?;
        ready.send((key, channel)).map_err(|_| russh::Error::Disconnect)
    }

    async fn shell_request(&mut self, _: ChannelId, _: &mut Session) -> Result<(), Self::Error> {
        Err(russh::Error::RequestDenied)
    }

    async fn exec_request(&mut self, _: ChannelId, _: &[u8], _: &mut Session) -> Result<(), Self::Error> {
        Err(russh::Error::RequestDenied)
    }
}
