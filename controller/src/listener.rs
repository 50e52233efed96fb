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
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::gateway::Gateway;
use crate::lobby::{Lobby, Seat};

/// For the first byte, and again for a TLS handshake.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long an HTTP connection may be idle, or take over a request's head.
const HTTP_IDLE: Duration = Duration::from_secs(120);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const TLS_HANDSHAKE: u8 = 0x16;
const NOT_HTTP: &[u8] = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 44\r\n\r\n\
This is a lastrites controller: use https://";

pub(crate) struct Listener {
    socket: TcpListener,
    doors: Arc<Doors>,
}

struct Doors {
    gateway: Gateway,
    tls: TlsAcceptor,
    router: Router,
}

impl Listener {
    pub(crate) fn new(socket: TcpListener, gateway: Gateway, tls: rustls::ServerConfig, router: Router) -> Self {
        Self { socket, doors: Arc::new(Doors { gateway, tls: Arc::new(tls).into(), router }) }
    }

    /// Never returns. Dropping it closes every connection.
    pub(crate) async fn serve(self) {
        let (mut connections, lobby) = (JoinSet::new(), Arc::<Lobby>::default());
        for number in 0.. {
            tokio::select! {
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, peer)) => {
                        let (doors, seat) = (self.doors.clone(), lobby.enter(number).await);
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
    async fn enter(&self, mut stream: TcpStream, peer: SocketAddr, mut seat: Seat) -> io::Result<()> {
        // With Nagle's algorithm a round trip takes 44 ms.
        stream.set_nodelay(true)?;
        let mut first = [0];
        seat.within(PATIENCE, stream.peek(&mut first)).await.ok_or(io::ErrorKind::TimedOut)??;
        match first[0] {
            b'S' => Box::pin(self.gateway.serve(stream, peer, seat)).await,
            TLS_HANDSHAKE => Box::pin(self.serve_https(stream, peer, seat)).await?,
            b'A'..=b'Z' => {
                // Closing with the request unread would reset the connection, and lose the answer.
                let _ = stream.read(&mut vec![0; 4096]).await?;
                stream.write_all(NOT_HTTP).await?;
            }
            _ => {}
        }
        Ok(())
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
