//! The one port. The first byte of a connection says whether it is an agent's SSH or a caller's TLS.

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

use crate::descriptors::{Descriptors, Share};
use crate::gateway::Gateway;
use crate::lobby::{Lobby, Seat};

/// For the first byte, and again for a TLS handshake.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long an HTTP connection may be idle, or take over a request's head.
const HTTP_IDLE: Duration = Duration::from_secs(120);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A fleet that dials at once must not fill the kernel's queue, where a caller would have to join it.
const BACKLOG: u32 = 4096;
/// How many connections of each kind may be in their handshake.
const HANDSHAKES: usize = 1024;
/// An agent waits 30 s for its welcome.
const WAITING_TIME: Duration = Duration::from_secs(20);
/// The routes whose answer holds a file open.
const DOWNLOADS: &str = "/v1/agents/";
const TLS_HANDSHAKE: u8 = 0x16;
const NOT_HTTP: &[u8] = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 44\r\n\r\n\
This is a lastrites controller: use https://";

pub(crate) struct Listener {
    socket: TcpListener,
    descriptors: Arc<Descriptors>,
    doors: Arc<Doors>,
}

struct Doors {
    gateway: Gateway,
    /// Each kind has its own, so that no caller waits behind a fleet that dials at once.
    agents: Arc<Lobby>,
    callers: Arc<Lobby>,
    tls: TlsAcceptor,
    router: Router,
}

enum Kind {
    Agent,
    Caller,
}

/// An answer's body. Its connection is busy for as long as this lives.
struct Answer {
    body: Body,
    share: Arc<Share>,
}

pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Listener {
    pub(crate) fn new(socket: TcpListener, gateway: Gateway, tls: rustls::ServerConfig, router: Router) -> Self {
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft.try_into().unwrap_or(usize::MAX));
        // Whoever is in the agents' lobby keeps a descriptor, and may be no agent.
        let (agents, callers) = (Lobby::new(HANDSHAKES.min(limit / 4)), Lobby::new(HANDSHAKES));
        let doors = Arc::new(Doors { gateway, agents, callers, tls: Arc::new(tls).into(), router });
        Self { socket, descriptors: Descriptors::new(limit), doors }
    }

    /// Never returns. Dropping it closes every connection.
    pub(crate) async fn serve(self) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, peer)) => {
                        let (doors, share) = (self.doors.clone(), Arc::new(self.descriptors.take().await));
                        connections.spawn(async move {
                            let served = tokio::select! {
                                served = doors.enter(stream, peer, &share) => served,
                                () = share.is_needed() => Err(io::Error::other("its descriptor was needed")),
                            };
                            if let Err(error) = served {
                                tracing::debug!(%peer, %error, "a connection failed");
                            }
                        });
                    }
                    // Mostly for want of descriptors, which come back as others hang up.
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
                        self.doors.gateway.note_turned_away();
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                },
                Some(_) = connections.join_next() => {}
            }
        }
    }
}

impl Doors {
    /// Its parts are boxed, since an idle link would hold the memory of the largest of them.
    async fn enter(&self, mut stream: TcpStream, peer: SocketAddr, share: &Arc<Share>) -> io::Result<()> {
        match Box::pin(self.sort(&mut stream, share)).await? {
            Some((Kind::Agent, seat)) if share.give_to_agent() => {
                Box::pin(self.gateway.serve(stream, peer, seat)).await
            }
            Some((Kind::Caller, seat)) => Box::pin(self.serve_https(stream, peer, seat, share)).await?,
            Some((Kind::Agent, _)) => self.gateway.note_turned_away(),
            None => {}
        }
        Ok(())
    }

    /// Gives it a seat in the lobby of its kind. None for what is neither SSH nor TLS.
    async fn sort(&self, stream: &mut TcpStream, share: &Share) -> io::Result<Option<(Kind, Seat)>> {
        // With Nagle's algorithm a round trip takes 44 ms.
        stream.set_nodelay(true)?;
        let mut first = [0];
        timeout(TIMEOUT, stream.peek(&mut first)).await??;
        let (kind, lobby) = match first[0] {
            b'S' => (Kind::Agent, &self.agents),
            TLS_HANDSHAKE => (Kind::Caller, &self.callers),
            b'A'..=b'Z' => {
                // Closing with the request unread would reset the connection, and lose the answer.
                let _ = stream.read(&mut vec![0; 4096]).await?;
                return stream.write_all(NOT_HTTP).await.map(|()| None);
            }
            _ => return Ok(None),
        };
        share.set_busy(true);
        let seat = timeout(WAITING_TIME, lobby.enter()).await?;
        share.set_busy(false);
        Ok(Some((kind, seat)))
    }

    async fn serve_https(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
        mut seat: Seat,
        share: &Arc<Share>,
    ) -> io::Result<()> {
        let stream = seat.within(TIMEOUT, self.tls.accept(stream)).await.ok_or(io::ErrorKind::TimedOut)??;
        drop(seat);
        let router = TowerToHyperService::new(self.router.clone());
        let service = service_fn(move |mut request: hyper::Request<_>| {
            request.extensions_mut().insert(peer);
            let (is_download, share) = (request.uri().path().starts_with(DOWNLOADS), share.clone());
            let answering = router.call(request);
            async move {
                share.set_busy(true);
                if is_download {
                    share.add_file().await;
                }
                answering.await.map(|response| response.map(|body| Answer { body, share }))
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

impl hyper::body::Body for Answer {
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

impl Drop for Answer {
    fn drop(&mut self) {
        self.share.set_busy(false);
    }
}
