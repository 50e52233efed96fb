//! The controller's only port. The first byte of a connection shows whether it is an agent's SSH or a caller's
//! TLS.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use hyper::body::{Frame, SizeHint};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::gateway::Gateway;
use crate::network::descriptors::{DescriptorPermit, DescriptorPool};
use crate::network::pending_handshakes::{HandshakePermit, PendingHandshakes};

/// Applies to the first byte, and again to a TLS handshake.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long an HTTP connection may be idle, or may take to send a request's headers.
const HTTP_IDLE: Duration = Duration::from_secs(120);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// When a whole fleet connects at once, it must not fill the kernel's accept queue, which callers share.
const BACKLOG: u32 = 4096;
/// How many connections of each kind may be in their handshake at once.
const HANDSHAKE_LIMIT: usize = 1024;
/// How long a connection waits for a handshake permit. The agent's own timeout is 30 s.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(20);
/// The prefix of the routes whose response keeps a file open.
const DOWNLOADS: &str = "/v1/agents/";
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
    callers: Arc<PendingHandshakes>,
    tls: TlsAcceptor,
    router: Router,
}

enum Kind {
    Agent,
    Caller,
}

/// A response body. Its connection counts as busy until this is dropped.
struct ResponseBody {
    body: Body,
    descriptor: Arc<DescriptorPermit>,
}

pub(super) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Listener {
    pub(super) fn new(socket: TcpListener, gateway: Gateway, tls: rustls::ServerConfig, router: Router) -> Self {
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft.try_into().unwrap_or(usize::MAX));
        // A connection in the SSH handshake cannot be closed for its descriptor, and may not be a real agent.
        let (agents, callers) =
            (PendingHandshakes::new(HANDSHAKE_LIMIT.min(limit / 4)), PendingHandshakes::new(HANDSHAKE_LIMIT));
        let handlers = Arc::new(Handlers { gateway, agents, callers, tls: Arc::new(tls).into(), router });
        Self { socket, descriptors: DescriptorPool::new(limit), handlers }
    }

    /// Never returns. Dropping the future closes every connection.
    pub(super) async fn serve(self) {
        let mut connections = JoinSet::new();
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
        match Box::pin(self.classify(&mut stream, descriptor)).await? {
            Some((Kind::Agent, permit)) if descriptor.assign_to_agent() => {
                Box::pin(self.gateway.serve(stream, peer, permit)).await
            }
            Some((Kind::Caller, permit)) => Box::pin(self.serve_https(stream, peer, permit, descriptor)).await?,
            Some((Kind::Agent, _)) => self.gateway.note_refused_connection(),
            None => {}
        }
        Ok(())
    }

    /// Detects the protocol, and waits for a handshake permit. `None` if the protocol is neither SSH nor TLS.
    async fn classify(
        &self,
        stream: &mut TcpStream,
        descriptor: &DescriptorPermit,
    ) -> io::Result<Option<(Kind, HandshakePermit)>> {
        // With Nagle's algorithm a round trip takes 44 ms.
        stream.set_nodelay(true)?;
        let mut first = [0];
        timeout(TIMEOUT, stream.peek(&mut first)).await??;
        let (kind, handshakes) = match first[0] {
            b'S' => (Kind::Agent, &self.agents),
            TLS_HANDSHAKE => (Kind::Caller, &self.callers),
            b'A'..=b'Z' => {
                // Closing with the request unread would reset the connection, and the client would lose the
                // response.
                let _ = stream.read(&mut vec![0; 4096]).await?;
                return stream.write_all(USE_HTTPS).await.map(|()| None);
            }
            _ => return Ok(None),
        };
        descriptor.set_busy(true);
        let permit = timeout(PERMIT_TIMEOUT, handshakes.acquire()).await?;
        descriptor.set_busy(false);
        Ok(Some((kind, permit)))
    }

    async fn serve_https(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
        mut permit: HandshakePermit,
        descriptor: &Arc<DescriptorPermit>,
    ) -> io::Result<()> {
        let stream = permit.within(TIMEOUT, self.tls.accept(stream)).await.ok_or(io::ErrorKind::TimedOut)??;
        drop(permit);
        let router = TowerToHyperService::new(self.router.clone());
        let service = service_fn(move |mut request: hyper::Request<_>| {
            request.extensions_mut().insert(peer);
            let (is_download, descriptor) = (request.uri().path().starts_with(DOWNLOADS), descriptor.clone());
            let responding = router.call(request);
            async move {
                descriptor.set_busy(true);
                if is_download {
                    descriptor.add_file().await;
                }
                responding.await.map(|response| response.map(|body| ResponseBody { body, descriptor }))
            }
        });
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HTTP_IDLE)
            .serve_connection(TokioIo::new(stream), service)
            .await
            .map_err(io::Error::other)
    }
}

impl hyper::body::Body for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        self.descriptor.set_busy(false);
    }
}
