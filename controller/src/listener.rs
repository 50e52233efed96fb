//! The one port. The first byte of a connection says whether it is an agent's SSH or a caller's TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::sys::resource::{Resource, getrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::gateway::Gateway;
use crate::lobby::{Lobby, Seat};

/// For the first byte, and again for a TLS handshake.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long an HTTP connection may be idle, or take over a request's head.
const HTTP_IDLE: Duration = Duration::from_secs(120);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A fleet that dials at once must not fill the kernel's queue, where a caller would have to join it.
const BACKLOG: u32 = 4096;
/// How many connections may be waiting for their first byte or their handshake, which costs them little
/// memory, and how many of each kind may be in it.
const WAITING: u64 = 16_384;
const HANDSHAKES: usize = 1024;
/// An agent waits 30 s for its welcome.
const WAITING_TIME: Duration = Duration::from_secs(20);
const TLS_HANDSHAKE: u8 = 0x16;
const NOT_HTTP: &[u8] = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 44\r\n\r\n\
This is a lastrites controller: use https://";

pub(crate) struct Listener {
    socket: TcpListener,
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

pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Listener {
    pub(crate) fn new(socket: TcpListener, gateway: Gateway, tls: rustls::ServerConfig, router: Router) -> Self {
        let (agents, callers) = (Lobby::new(HANDSHAKES), Lobby::new(HANDSHAKES));
        Self { socket, doors: Arc::new(Doors { gateway, agents, callers, tls: Arc::new(tls).into(), router }) }
    }

    /// Never returns. Dropping it closes every connection.
    pub(crate) async fn serve(self) {
        // Those who only wait must leave descriptors for the links and the store.
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
        let (mut connections, hall) = (JoinSet::new(), Lobby::new(WAITING.min(descriptors / 2) as usize));
        loop {
            tokio::select! {
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, peer)) => {
                        let (doors, seat) = (self.doors.clone(), hall.enter().await);
                        connections.spawn(async move {
                            if let Err(error) = doors.enter(stream, peer, seat).await {
                                tracing::debug!(%peer, %error, "a connection failed");
                            }
                        });
                    }
                    // Mostly for want of descriptors, which come back as others hang up.
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection");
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
    async fn enter(&self, mut stream: TcpStream, peer: SocketAddr, seat: Seat) -> io::Result<()> {
        match Box::pin(self.sort(&mut stream, seat)).await? {
            Some((Kind::Agent, seat)) => Box::pin(self.gateway.serve(stream, peer, seat)).await,
            Some((Kind::Caller, seat)) => Box::pin(self.serve_https(stream, peer, seat)).await?,
            None => {}
        }
        Ok(())
    }

    /// Gives a seat in the hall for one in the lobby of its kind. None for what is neither SSH nor TLS.
    async fn sort(&self, stream: &mut TcpStream, mut seat: Seat) -> io::Result<Option<(Kind, Seat)>> {
        // With Nagle's algorithm a round trip takes 44 ms.
        stream.set_nodelay(true)?;
        let mut first = [0];
        seat.within(PATIENCE, stream.peek(&mut first)).await.ok_or(io::ErrorKind::TimedOut)??;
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
        Ok(Some((kind, seat.within(WAITING_TIME, lobby.enter()).await.ok_or(io::ErrorKind::TimedOut)?)))
    }

    async fn serve_https(&self, stream: TcpStream, peer: SocketAddr, mut seat: Seat) -> io::Result<()> {
        let stream = seat.within(PATIENCE, self.tls.accept(stream)).await.ok_or(io::ErrorKind::TimedOut)??;
        drop(seat);
        let router = TowerToHyperService::new(self.router.clone());
        let service = service_fn(move |mut request: hyper::Request<_>| {
            request.extensions_mut().insert(peer);
            router.call(request)
        });
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HTTP_IDLE)
            .serve_connection(TokioIo::new(stream), service)
            .await
            .map_err(io::Error::other)
    }
}
