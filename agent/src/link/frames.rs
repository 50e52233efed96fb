//! Frames in both directions on one SSH channel.
//!
//! russh freezes a connection whose channel goes unread, so reading never waits for writing: a task
//! of its own does that, from two queues.

use lastrites_protocol::link::AbortGuard;
use lastrites_protocol::message::{ToAgent, ToController};
use lastrites_protocol::{Encoding, FRAME_LIMIT, Frame, FrameReader, Message};
use russh::{Channel, ChannelStream, client};
use tokio::io::{AsyncWrite, AsyncWriteExt, ReadHalf};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::warn;

use super::Failure;
use super::ssh::Pinned;

/// Sends on a link. Whatever is sent after the link has gone is dropped.
#[derive(Clone)]
pub struct Outbox {
    first: mpsc::UnboundedSender<Vec<u8>>,
    bulk: mpsc::Sender<Vec<u8>>,
    encoding: Encoding,
}

impl Outbox {
    /// Never waits, and overtakes [`send`](Self::send). Use it only to answer the controller, which
    /// thereby bounds the queue.
    pub fn send_first(&self, message: &ToController) {
        let _ = self.first.send(message.to_frame(self.encoding));
    }

    /// Waits while the link is busy.
    pub async fn send(&self, message: &ToController) {
        if let Ok(slot) = self.bulk.reserve().await {
            slot.send(message.to_frame(self.encoding));
        }
    }
}

pub(super) struct Frames {
    reader: FrameReader<ReadHalf<ChannelStream<client::Msg>>>,
    outbox: Outbox,
    /// Holds the one task, and aborts it when dropped.
    writer: JoinSet<()>,
    _session: client::Handle<Pinned>,
    _abort_guard: AbortGuard,
}

impl Frames {
    pub(super) fn new(channel: Channel<client::Msg>, session: client::Handle<Pinned>, abort_guard: AbortGuard) -> Self {
        let (read_half, write_half) = tokio::io::split(channel.into_stream());
        let (first, first_queue) = mpsc::unbounded_channel();
        let (bulk, bulk_queue) = mpsc::channel(1);
        let mut writer = JoinSet::new();
        writer.spawn(write(write_half, first_queue, bulk_queue));
        Self {
            reader: FrameReader::new(read_half, FRAME_LIMIT),
            outbox: Outbox { first, bulk, encoding: Encoding::Bincode },
            writer,
            _session: session,
            _abort_guard: abort_guard,
        }
    }

    pub(super) fn set_encoding(&mut self, encoding: Encoding) {
        self.outbox.encoding = encoding;
    }

    pub(super) fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    pub(super) async fn next(&mut self) -> Result<ToAgent, Failure> {
        loop {
            let frame = tokio::select! {
                // A refusal is followed by a close, and must not be lost to it.
                biased;
                frame = self.reader.next() => frame.map_err(Failure::broken)?,
                _ = self.writer.join_next() => return Err(Failure::broken("the link was closed")),
            };
            match frame {
                Frame::Unknown(kind) => self.outbox.send_first(&ToController::Unsupported(kind)),
                Frame::Known(ToAgent::Ping(number)) => {
                    self.outbox.send_first(&ToController::Pong(number));
                }
                Frame::Known(ToAgent::Unsupported(kind)) => {
                    warn!("the controller does not know frames of kind {kind}: upgrade it");
                }
                Frame::Known(ToAgent::Refused(refusal)) => return Err(Failure::Refused(refusal)),
                Frame::Known(message) => return Ok(message),
            }
        }
    }
}

async fn write(
    mut stream: impl AsyncWrite + Unpin,
    mut first: mpsc::UnboundedReceiver<Vec<u8>>,
    mut bulk: mpsc::Receiver<Vec<u8>>,
) {
    loop {
        let frame = tokio::select! {
            biased;
            Some(frame) = first.recv() => frame,
            Some(frame) = bulk.recv() => frame,
            else => return,
        };
        if stream.write_all(&frame).await.is_err() {
            return;
        }
    }
}
