//! Tracks a socket's last activity, to distinguish a link that timed out from a link that was closed.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use lastrites_protocol::link::dead_after;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use crate::lock::lock;

/// When a socket last received bytes, an end of stream or an error.
#[derive(Clone)]
pub(super) struct LastActivity(Arc<Mutex<Instant>>);

/// A socket that updates its [`LastActivity`].
pub(super) struct WatchedSocket<S> {
    socket: S,
    last_activity: LastActivity,
}

impl LastActivity {
    pub(super) fn is_silent(&self) -> bool {
        lock(&self.0).elapsed() >= dead_after()
    }
}

impl<S> WatchedSocket<S> {
    pub(super) fn new(socket: S) -> (Self, LastActivity) {
        let last_activity = LastActivity(Arc::new(Mutex::new(Instant::now())));
        (Self { socket, last_activity: last_activity.clone() }, last_activity)
    }

    fn note(&self, is_activity: bool) {
        if is_activity {
            *lock(&self.last_activity.0) = Instant::now();
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for WatchedSocket<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.socket).poll_read(cx, buffer);
        self.note(read.is_ready());
        read
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for WatchedSocket<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write(cx, bytes);
        self.note(matches!(written, Poll::Ready(Err(_))));
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
