//! Carries the link's bytes in the binary messages of a WebSocket, for proxies that pass only HTTP.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{SinkExt, StreamExt};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_websockets::{ClientBuilder, Error, Limits, Message, ServerBuilder, WebSocketStream, upgrade};

use crate::Endpoint;

/// Deployed agents request this path, so it never changes.
pub const PATH: &str = "/v1/link";
/// Azure's and other proxies limit the size of a message.
const MESSAGE_LIMIT: usize = 64 << 10;
const PING_LIMIT: u32 = 100;
/// From RFC 6455, section 1.3.
const HANDSHAKE_GUID: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// A byte stream. What is written is sent when it is flushed.
pub struct WebSocket<S> {
    messages: WebSocketStream<S>,
    /// The last message, and how many of its bytes have been read.
    received: Option<(Message, usize)>,
    unanswered_pings: u32,
}

/// The `Sec-WebSocket-Accept` for a `Sec-WebSocket-Key`.
pub fn accept_header(key: &[u8]) -> String {
    BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &[key, HANDSHAKE_GUID].concat()))
}

impl<S: AsyncRead + AsyncWrite + Unpin> WebSocket<S> {
    /// Requests the upgrade on a stream that has completed its TLS handshake.
    pub async fn connect(stream: S, endpoint: &Endpoint) -> io::Result<Self> {
        let client = ClientBuilder::new().uri(&(endpoint.url() + PATH)).map_err(io::Error::other)?;
        match client.limits(limits()).connect_on(stream).await {
            Ok((messages, _)) => Ok(Self::new(messages)),
            Err(Error::Upgrade(upgrade::Error::DidNotSwitchProtocols(status))) => {
                let check = match status {
                    300..=399 | 401 | 403 | 407 => "asks for no login on that path",
                    400 => "uses HTTPS to the controller, and passes WebSockets on",
                    500.. => "can reach the controller",
                    _ => "passes WebSockets on, with HTTP/1.1",
                };
                Err(io::Error::other(format!("{PATH} responded with status {status}: check that the proxy {check}")))
            }
            Err(error) => Err(to_io(error)),
        }
    }

    /// For a stream on which the server has already accepted the upgrade.
    pub fn accepted(stream: S) -> Self {
        Self::new(ServerBuilder::new().limits(limits()).serve(stream))
    }

    fn new(messages: WebSocketStream<S>) -> Self {
        Self { messages, received: None, unanswered_pings: 0 }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for WebSocket<S> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        loop {
            if let Some((message, read)) = self.received.take() {
                let rest = &message.as_payload()[read..];
                let count = rest.len().min(buffer.remaining());
                buffer.put_slice(&rest[..count]);
                self.received = (count < rest.len()).then_some((message, read + count));
                return Poll::Ready(Ok(()));
            }
            match ready!(self.messages.poll_next_unpin(cx)).transpose().map_err(to_io)? {
                Some(message) if message.is_binary() && !message.as_payload().is_empty() => {
                    self.received = Some((message, 0));
                }
                // The library queues a reply to each, even if the peer reads none.
                Some(message) if message.is_ping() => {
                    let is_answered = self.messages.poll_flush_unpin(cx).map_err(to_io)?.is_ready();
                    self.unanswered_pings = if is_answered { 0 } else { self.unanswered_pings + 1 };
                    if self.unanswered_pings > PING_LIMIT {
                        return Poll::Ready(Err(io::Error::other("the peer sends pings, and reads nothing")));
                    }
                }
                // The library ends the stream after a close.
                Some(_) => {}
                None => return Poll::Ready(Ok(())),
            }
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for WebSocket<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.messages.poll_ready_unpin(cx)).map_err(to_io)?;
        let bytes = &bytes[..bytes.len().min(MESSAGE_LIMIT)];
        self.messages.start_send_unpin(Message::binary(bytes.to_vec())).map_err(to_io)?;
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.messages.poll_flush_unpin(cx).map_err(to_io)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.messages.poll_close_unpin(cx).map_err(to_io)
    }
}

fn limits() -> Limits {
    Limits::default().max_payload_len(Some(MESSAGE_LIMIT))
}

fn to_io(error: Error) -> io::Error {
    if let Error::Io(error) = error { error } else { io::Error::other(error) }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn a_peer_that_reads_no_reply_to_its_pings_is_dropped() {
        let (own, mut peer) = duplex(64);
        let masked_ping = [0x89, 0x80, 0, 0, 0, 0];
        let send = async move {
            let _ = peer.write_all(&masked_ping.repeat(10_000)).await;
            peer
        };
        let receive = async { WebSocket::accepted(own).read_u8().await.unwrap_err() };
        assert!(tokio::join!(send, receive).1.to_string().contains("pings"));
    }
}
