//! Tells a link that has fallen silent from one that was closed.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use lastrites_protocol::link::dead_after;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use crate::lock::lock;

/// When a socket last gave a sign of its peer: bytes, an end, or an error.
#[derive(Clone)]
pub(super) struct LastHeard(Arc<Mutex<Instant>>);

pub(super) struct Watched<S> {
    socket: S,
    heard: LastHeard,
}

impl LastHeard {
    pub(super) fn is_silent(&self) -> bool {
        lock(&self.0).elapsed() >= dead_after()
    }
}

impl<S> Watched<S> {
    pub(super) fn new(socket: S) -> (Self, LastHeard) {
        let heard = LastHeard(Arc::new(Mutex::new(Instant::now())));
        (Self { socket, heard: heard.clone() }, heard)
    }

    fn note(&self, is_sign: bool) {
        if is_sign {
            *lock(&self.heard.0) = Instant::now();
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.socket).poll_read(cx, buffer);
        self.note(read.is_ready());
        read
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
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
