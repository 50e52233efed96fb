//! The SSH connection that carries frames: its user and subsystem names, its timing, and a way to abort it.

use std::future::Future;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use ring::digest::{SHA256, digest};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;

use crate::PublicKey;

/// The SSH user that every agent logs in as. Only the SSH key identifies the node.
pub const USER: &str = "lastrites";
/// The only service that a controller offers over SSH.
pub const SUBSYSTEM: &str = "lastrites";

/// The line with which an agent opens SSH. By its comment, a controller that has a queue of handshakes can tell which
/// node is waiting. It proves nothing, and is used for nothing else.
pub fn identification(key: &PublicKey) -> String {
    format!("SSH-2.0-lastrites {}", hex::encode(&digest(&SHA256, &key.0).as_ref()[..8]))
}

/// An agent sends an SSH keepalive after being idle for this long. The link's other periods are derived from
/// it.
///
/// Both sides must use the same value, so only a debug build can override it. The tests shorten it with
/// `LASTRITES_TEST_KEEPALIVE_MS`.
pub fn keepalive() -> Duration {
    let test_value = cfg!(debug_assertions).then(|| std::env::var("LASTRITES_TEST_KEEPALIVE_MS").ok()?.parse().ok());
    test_value.flatten().map_or(Duration::from_secs(15), Duration::from_millis)
}

/// A link on which nothing has arrived for this long is dead.
pub fn dead_after() -> Duration {
    keepalive() * 3
}

/// The longest that an agent waits between two connection attempts.
pub fn backoff_cap() -> Duration {
    keepalive() * 2
}

/// A live agent connects within this time, if the controller is accepting connections throughout.
pub fn reconnect_period() -> Duration {
    backoff_cap() + keepalive()
}

/// What carries SSH: a TCP connection, or a [WebSocket](crate::websocket).
pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

/// Aborts its [`AbortableStream`] when dropped.
#[must_use]
pub struct AbortGuard(#[expect(dead_code, reason = "held for its drop")] oneshot::Sender<()>);

/// A stream whose reads and writes fail once its [`AbortGuard`] is dropped.
///
/// The SSH library moves a socket into a task that cannot be aborted, and that waits for the peer to disconnect
/// even if the peer is silent. This wrapper closes the socket immediately, whatever the peer does.
pub struct AbortableStream<S> {
    stream: S,
    abort_guard: Option<oneshot::Receiver<()>>,
}

impl<S: Unpin> AbortableStream<S> {
    pub fn new(stream: S) -> (Self, AbortGuard) {
        let (sender, receiver) = oneshot::channel();
        (Self { stream, abort_guard: Some(receiver) }, AbortGuard(sender))
    }

    fn unless_aborted(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut S>> {
        self.abort_guard.take_if(|abort_guard| Pin::new(abort_guard).poll(cx).is_ready());
        match self.abort_guard {
            Some(_) => Ok(Pin::new(&mut self.stream)),
            None => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for AbortableStream<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.unless_aborted(cx)?.poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for AbortableStream<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.unless_aborted(cx)?.poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_aborted(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_aborted(cx)?.poll_shutdown(cx)
    }
}
