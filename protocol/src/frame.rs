//! Framing: a 32-bit length, a 16-bit kind, then a body of that length. Integers are big-endian.
//! The top bit of the kind is set if the body is MessagePack, and clear if it is bincode.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{DecodeError, Encoding};

/// The largest message that a controller accepts from a host that has not joined.
pub const HANDSHAKE_LIMIT: usize = 4 << 10;

const HEADER_LEN: usize = 6;
const MESSAGE_PACK_BIT: u16 = 1 << 15;
/// A controller has many links and most are idle, so a buffer is small except while it holds a large frame.
const IDLE_BUFFER: usize = 512;

/// The messages of one direction of the link.
pub trait Message: Sized {
    /// Encodes the whole frame, including its header.
    fn to_frame(&self, encoding: Encoding) -> Vec<u8>;

    fn from_body(kind: u16, encoding: Encoding, body: &[u8]) -> Result<Frame<Self>, DecodeError>;
}

#[derive(Debug, PartialEq, Eq)]
pub enum Frame<M> {
    Known(M),
    /// A kind of message from a newer peer. Reply with `Unsupported`, and continue.
    Unknown(u16),
}

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("the other side closed the link")]
    Closed,
    #[error("a frame of {length} bytes is over the limit of {limit}")]
    TooLarge { length: usize, limit: usize },
    #[error("a frame of kind {kind} contains {source}")]
    Malformed { kind: u16, source: DecodeError },
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub(crate) fn frame(kind: u16, encoding: Encoding, body: &impl serde::Serialize) -> Vec<u8> {
    let kind = if encoding == Encoding::MessagePack { kind | MESSAGE_PACK_BIT } else { kind };
    let mut frame = vec![0; HEADER_LEN];
    encoding.encode_into(body, &mut frame);
    let length = u32::try_from(frame.len() - HEADER_LEN).unwrap_or(u32::MAX);
    frame[..4].copy_from_slice(&length.to_be_bytes());
    frame[4..HEADER_LEN].copy_from_slice(&kind.to_be_bytes());
    frame
}

pub struct FrameReader<R> {
    stream: R,
    buffer: Vec<u8>,
    limit: usize,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub fn new(stream: R, limit: usize) -> Self {
        Self { stream, buffer: Vec::new(), limit }
    }

    pub fn set_limit(&mut self, limit: usize) {
        self.limit = limit;
    }

    /// Reads one frame. Cancel-safe: dropping the future, as `select!` does, loses no bytes.
    pub async fn next<M: Message>(&mut self) -> Result<Frame<M>, FrameError> {
        loop {
            let mut wanted = HEADER_LEN;
            if let Some(&[a, b, c, d, e, f]) = self.buffer.first_chunk() {
                let (length, kind) = (u32::from_be_bytes([a, b, c, d]) as usize, u16::from_be_bytes([e, f]));
                let encoding = if kind & MESSAGE_PACK_BIT == 0 { Encoding::Bincode } else { Encoding::MessagePack };
                let kind = kind & !MESSAGE_PACK_BIT;
                if length > self.limit {
                    return Err(FrameError::TooLarge { length, limit: self.limit });
                }
                wanted += length;
                if let Some(body) = self.buffer.get(HEADER_LEN..wanted) {
                    let frame =
                        M::from_body(kind, encoding, body).map_err(|source| FrameError::Malformed { kind, source });
                    self.buffer.drain(..wanted);
                    self.buffer.shrink_to(IDLE_BUFFER);
                    return frame;
                }
            }
            self.buffer.reserve_exact(wanted.max(IDLE_BUFFER) - self.buffer.len());
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return Err(FrameError::Closed);
            }
        }
    }
}
