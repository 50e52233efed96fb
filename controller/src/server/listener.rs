//! The controller's only port. The first byte of a connection shows whether it is an agent's SSH or HTTPS,
//! which in turn may become an agent's WebSocket.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use lastrites_protocol::link::Socket;
use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::http::HttpServer;
use crate::gateway::{Gateway, Transport};
use crate::network::descriptors::{DescriptorPermit, DescriptorPool};
use crate::network::pending_handshakes::{HandshakePermit, PendingHandshakes};

/// Applies to the first byte, and again to a TLS handshake.
const TIMEOUT: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// When a whole fleet connects at once, it must not fill the kernel's accept queue, which callers share.
const BACKLOG: u32 = 4096;
/// How many connections of each kind may be in their handshake at once.
const HANDSHAKE_LIMIT: usize = 1024;
/// The further handshakes of agents that a run is waiting for.
const AWAITED_LIMIT: usize = 64;
/// The lowest that a congested network makes either limit for agents.
const CONGESTED_LIMIT: usize = 16;
/// Enough for the line with which an agent opens SSH.
const FIRST_BYTES: usize = 64;
/// How long a connection waits for a handshake permit. The agent's own timeout is 30 s.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(20);
const TLS_HANDSHAKE: u8 = 0x16;
const USE_HTTPS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 44\r\n\r\n\
This is a lastrites controller: use https://";

pub(super) struct Listener {
    socket: TcpListener,
    descriptors: Arc<DescriptorPool>,
    handlers: Arc<Handlers>,
}

struct Handlers {
    gateway: Gateway,
    /// Agents and callers have separate limits, so that callers do not wait when a whole fleet connects at once.
    agents: Arc<PendingHandshakes>,
    awaited_agents: Arc<PendingHandshakes>,
    callers: Arc<PendingHandshakes>,
    tls: TlsAcceptor,
    http: HttpServer,
}

enum Kind {
    Ssh,
    Https,
    /// Only from a trusted proxy.
    PlainHttp,
}

pub(super) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Listener {
    pub(super) fn new(socket: TcpListener, gateway: Gateway, tls: rustls::ServerConfig, http: HttpServer) -> Self {
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft.try_into().unwrap_or(usize::MAX));
        // A connection in the SSH handshake cannot be closed for its descriptor, and may not be a real agent.
        let agents = PendingHandshakes::adaptive(CONGESTED_LIMIT..=HANDSHAKE_LIMIT.min(limit / 4));
        let callers = PendingHandshakes::fixed(HANDSHAKE_LIMIT);
        let awaited_agents = PendingHandshakes::adaptive(CONGESTED_LIMIT..=AWAITED_LIMIT.min(limit / 16));
        let handlers = Arc::new(Handlers { gateway, agents, awaited_agents, callers, tls: Arc::new(tls).into(), http });
        Self { socket, descriptors: DescriptorPool::new(limit), handlers }
    }

    /// Never returns. Dropping the future closes every connection.
    pub(super) async fn serve(self) {
        let (mut connections, handlers) = (JoinSet::new(), self.handlers.clone());
        connections.spawn(async move { handlers.gateway.track_awaited().await });
        loop {
            tokio::select! {
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, peer)) => {
                        let (handlers, descriptor) = (self.handlers.clone(), Arc::new(self.descriptors.take().await));
                        connections.spawn(async move {
                            let served = tokio::select! {
                                served = handlers.serve(stream, peer, &descriptor) => served,
                                () = descriptor.evicted() => Err(io::Error::other("closed to free a descriptor")),
                            };
                            if let Err(error) = served {
                                tracing::debug!(%peer, %error, "a connection failed");
                            }
                        });
                    }
                    // Usually the process is out of file descriptors. They become free as other connections
                    // close.
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        self.handlers.gateway.note_refused_connection();
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                },
                Some(_) = connections.join_next() => {}
            }
        }
    }
}

impl Handlers {
    /// The inner futures are boxed. Otherwise each idle link would use as much memory as the largest of them.
    async fn serve(
        &self,
        mut stream: TcpStream,
        peer: SocketAddr,
        descriptor: &Arc<DescriptorPermit>,
    ) -> io::Result<()> {
        let agent = match Box::pin(self.classify(&mut stream, peer, descriptor)).await? {
            Some((Kind::Ssh, permit)) => Some((Transport::Tcp(stream), peer, permit)),
            Some((kind, permit)) => Box::pin(self.serve_http(stream, kind, peer, permit, descriptor)).await?,
            None => None,
        };
        match agent {
            Some((transport, peer, permit)) if descriptor.assign_to_agent() => {
                Box::pin(self.gateway.serve(transport, peer, permit)).await
            }
            Some(_) => self.gateway.note_refused_connection(),
            None => {}
        }
        Ok(())
    }

    /// Detects the protocol, and waits for a handshake permit. `None` if the protocol is refused.
    async fn classify(
        &self,
        stream: &mut TcpStream,
        peer: SocketAddr,
        descriptor: &DescriptorPermit,
    ) -> io::Result<Option<(Kind, HandshakePermit)>> {
        // With Nagle's algorithm a round trip takes 44 ms.
        stream.set_nodelay(true)?;
        let mut first = [0; FIRST_BYTES];
        timeout(TIMEOUT, stream.peek(&mut first)).await??;
        let kind = match first[0] {
            b'S' => return Ok(Some((Kind::Ssh, self.acquire_for_agent(&first, descriptor).await?))),
            TLS_HANDSHAKE => Kind::Https,
            b'A'..=b'Z' if self.http.proxies.may_use_http(peer.ip()) => Kind::PlainHttp,
            b'A'..=b'Z' => {
                // Closing with the request unread would reset the connection, and the client would lose the
                // response.
                let _ = stream.read(&mut vec![0; 4096]).await?;
                return stream.write_all(USE_HTTPS).await.map(|()| None);
            }
            _ => return Ok(None),
        };
        Ok(Some((kind, wait_busily(self.callers.acquire(), descriptor).await?)))
    }

    /// If the connection has become an agent's WebSocket, returns that with the agent's address and its permit.
    async fn serve_http(
        &self,
        stream: TcpStream,
        kind: Kind,
        peer: SocketAddr,
        mut permit: HandshakePermit,
        descriptor: &Arc<DescriptorPermit>,
    ) -> io::Result<Option<(Transport, SocketAddr, HandshakePermit)>> {
        let stream: Box<dyn Socket> = match kind {
            Kind::PlainHttp => Box::new(stream),
            _ => Box::new(permit.within(TIMEOUT, self.tls.accept(stream)).await.ok_or(io::ErrorKind::TimedOut)??),
        };
        drop(permit);
        let Some((socket, client)) = self.http.serve(stream, peer, descriptor).await? else { return Ok(None) };
        let mut socket = BufReader::with_capacity(FIRST_BYTES, socket);
        let permit = self.acquire_for_agent(timeout(TIMEOUT, socket.fill_buf()).await??, descriptor).await?;
        Ok(Some((Transport::WebSocket(Box::new(socket)), client, permit)))
    }

    async fn acquire_for_agent(
        &self,
        first_bytes: &[u8],
        descriptor: &DescriptorPermit,
    ) -> io::Result<HandshakePermit> {
        let ahead = async {
            self.gateway.is_awaited(first_bytes).await;
            self.awaited_agents.acquire().await
        };
        let either = async {
            tokio::select! {
                biased;
                permit = self.gateway.when_ready(self.agents.acquire()) => permit,
                permit = ahead => permit,
            }
        };
        // The wait may also end by an eviction, which drops this future.
        let mut queued = Queued(Some(&self.gateway));
        wait_busily(either, descriptor).await.inspect(|_| queued.0 = None)
    }
}

/// A connection that was closed while it waited may have been a node's, which must then not be taken for dead.
struct Queued<'a>(Option<&'a Gateway>);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.into_iter().for_each(Gateway::note_refused_connection);
    }
}

async fn wait_busily<T>(permit: impl Future<Output = T>, descriptor: &DescriptorPermit) -> io::Result<T> {
    descriptor.set_busy(true);
    let permit = timeout(PERMIT_TIMEOUT, permit).await?;
    descriptor.set_busy(false);
    Ok(permit)
}
