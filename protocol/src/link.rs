//! The SSH connection that frames travel in: its names, its timing, and a way to cut it.

use std::future::Future;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;

/// The SSH user that every agent logs in as. Its key alone says which node it is.
pub const USER: &str = "lastrites";
/// The only thing that a controller offers over SSH.
pub const SUBSYSTEM: &str = "lastrites";

/// Each side sends an SSH keepalive after this much quiet. The link's other periods follow from it.
///
/// Both sides must agree on it, so only a debug build can be told another: the tests shorten it with
/// `LASTRITES_TEST_KEEPALIVE_MS`.
pub fn keepalive() -> Duration {
    let told = cfg!(debug_assertions).then(|| std::env::var("LASTRITES_TEST_KEEPALIVE_MS").ok()?.parse().ok());
    told.flatten().map_or(Duration::from_secs(15), Duration::from_millis)
}

/// A link from which nothing has come for this long is dead.
pub fn dead_after() -> Duration {
    keepalive() * 3
}

/// The longest that an agent waits between two dials.
pub fn backoff_cap() -> Duration {
    keepalive() * 2
}

/// An agent that is alive has dialled a controller that has listened for this long.
pub fn reconnect_period() -> Duration {
    backoff_cap() + keepalive()
}

/// Cuts its [`AbortableStream`] stream when dropped.
#[must_use]
pub struct AbortGuard(#[expect(dead_code, reason = "held for its drop")] oneshot::Sender<()>);

/// A stream whose reads and writes fail once its [`AbortGuard`] is gone.
///
/// The SSH library moves a socket into a task that cannot be aborted, and that waits for a silent
/// peer to say goodbye. This closes the socket at once, whatever the peer does.
pub struct AbortableStream<S> {
    stream: S,
    abort_guard: Option<oneshot::Receiver<()>>,
}

impl<S: Unpin> AbortableStream<S> {
    pub fn new(stream: S) -> (Self, AbortGuard) {
        let (sender, receiver) = oneshot::channel();
        (Self { stream, abort_guard: Some(receiver) }, AbortGuard(sender))
    }

    fn intact(&mut self, cx: &mut Context<'_>) -> io::Result<Pin<&mut S>> {
        self.abort_guard.take_if(|abort_guard| Pin::new(abort_guard).poll(cx).is_ready());
        match self.abort_guard {
            Some(_) => Ok(Pin::new(&mut self.stream)),
            None => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for AbortableStream<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.intact(cx)?.poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for AbortableStream<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.intact(cx)?.poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.intact(cx)?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.intact(cx)?.poll_shutdown(cx)
    }
}
