//! Sends and receives frames on one SSH channel.
//!
//! russh blocks a connection whose channel is not read, so reading must never wait for writing. A separate task
//! writes the frames from two queues.

use lastrites_protocol::link::AbortGuard;
use lastrites_protocol::message::{ToAgent, ToController};
use lastrites_protocol::{Encoding, FRAME_LIMIT, Frame, FrameReader, Message};
use russh::{Channel, ChannelStream, client};
use tokio::io::{AsyncWrite, AsyncWriteExt, ReadHalf};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::warn;

use super::LinkError;
use super::ssh::PinnedHostKeys;

/// Sends messages on a link. Messages that are sent after the link has closed are dropped.
#[derive(Clone)]
pub struct Outbox {
    priority: mpsc::UnboundedSender<Vec<u8>>,
    bulk: mpsc::Sender<Vec<u8>>,
    encoding: Encoding,
}

impl Outbox {
    /// Never waits, and has priority over [`send`](Self::send). The queue is unbounded, so use this only for
    /// responses to the controller, whose requests limit the queue's length.
    pub fn send_first(&self, message: &ToController) {
        let _ = self.priority.send(message.to_frame(self.encoding));
    }

    /// Waits while the link is busy.
    pub async fn send(&self, message: &ToController) {
        if let Ok(permit) = self.bulk.reserve().await {
            permit.send(message.to_frame(self.encoding));
        }
    }
}

pub(super) struct Frames {
    reader: FrameReader<ReadHalf<ChannelStream<client::Msg>>>,
    outbox: Outbox,
    /// Contains the writer task, and aborts it when dropped.
    writer: JoinSet<()>,
    _session: client::Handle<PinnedHostKeys>,
    _abort_guard: AbortGuard,
}

impl Frames {
    pub(super) fn new(
        channel: Channel<client::Msg>,
        session: client::Handle<PinnedHostKeys>,
        abort_guard: AbortGuard,
    ) -> Self {
        let (read_half, write_half) = tokio::io::split(channel.into_stream());
        let (priority, priority_queue) = mpsc::unbounded_channel();
        let (bulk, bulk_queue) = mpsc::channel(1);
        let mut writer = JoinSet::new();
        writer.spawn(write(write_half, priority_queue, bulk_queue));
        Self {
            reader: FrameReader::new(read_half, FRAME_LIMIT),
            outbox: Outbox { priority, bulk, encoding: Encoding::Bincode },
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

    pub(super) async fn next(&mut self) -> Result<ToAgent, LinkError> {
        loop {
            let frame = tokio::select! {
                // The controller closes the link after a refusal. Read first, so that the close does not hide the
                // refusal.
                biased;
                frame = self.reader.next() => frame.map_err(LinkError::connection)?,
                _ = self.writer.join_next() => return Err(LinkError::connection("the link was closed")),
            };
            match frame {
                Frame::Unknown(kind) => self.outbox.send_first(&ToController::Unsupported(kind)),
                Frame::Known(ToAgent::Ping(number)) => {
                    self.outbox.send_first(&ToController::Pong(number));
                }
                Frame::Known(ToAgent::Unsupported(kind)) => {
                    warn!("the controller does not support frames of kind {kind}: upgrade the controller");
                }
                Frame::Known(ToAgent::Refused(refusal)) => return Err(LinkError::Refused(refusal)),
                Frame::Known(message) => return Ok(message),
            }
        }
    }
}

async fn write(
    mut stream: impl AsyncWrite + Unpin,
    mut priority: mpsc::UnboundedReceiver<Vec<u8>>,
    mut bulk: mpsc::Receiver<Vec<u8>>,
) {
    loop {
        let frame = tokio::select! {
            biased;
            Some(frame) = priority.recv() => frame,
            Some(frame) = bulk.recv() => frame,
            else => return,
        };
        if stream.write_all(&frame).await.is_err() {
            return;
        }
    }
}
