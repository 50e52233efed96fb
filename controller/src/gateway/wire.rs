//! Sends and receives the frames of one agent's connection.

use std::time::Duration;

use futures_util::FutureExt;
use lastrites_protocol::link::{AbortGuard, dead_after};
use lastrites_protocol::message::{Output, ToAgent, ToController};
use lastrites_protocol::{Encoding, FRAME_LIMIT, Frame, FrameError, FrameReader, HANDSHAKE_LIMIT, Message};
use russh::ChannelStream;
use russh::server::Msg;
use tokio::io::{AsyncWriteExt, ReadHalf};
use tokio::sync::mpsc;

use super::Disconnect;
use super::silence::LastActivity;
use crate::store::output::PIECE_SIZE;

const OUTBOX_FRAMES: usize = 16;
/// How long an agent has to read a refusal and disconnect.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

type Received = Result<Frame<ToController>, FrameError>;

/// Dropping this closes the connection.
pub(super) struct Wire {
    reader: FrameReader<ReadHalf<ChannelStream<Msg>>>,
    /// A frame that [`Self::extend`] read but did not use.
    ahead: Option<Received>,
    outbox: mpsc::Sender<Vec<u8>>,
    encoding: Encoding,
    last_activity: LastActivity,
    _abort_guard: AbortGuard,
}

impl Wire {
    pub(super) fn new(stream: ChannelStream<Msg>, abort_guard: AbortGuard, last_activity: LastActivity) -> Self {
        let (reader, mut writer) = tokio::io::split(stream);
        let (outbox, mut frames) = mpsc::channel::<Vec<u8>>(OUTBOX_FRAMES);
        // Write from a separate task. The SSH session stalls while a channel is not read, so a single task that
        // waited for the send window could deadlock.
        tokio::spawn(async move {
            while let Some(frame) = frames.recv().await {
                let written = tokio::time::timeout(dead_after() * 4, writer.write_all(&frame)).await;
                if !matches!(written, Ok(Ok(()))) {
                    break;
                }
            }
        });
        Self {
            reader: FrameReader::new(reader, HANDSHAKE_LIMIT),
            ahead: None,
            outbox,
            encoding: Encoding::Bincode,
            last_activity,
            _abort_guard: abort_guard,
        }
    }

    /// Whether the keepalive timeout has passed with nothing received, not even the end of the stream.
    pub(super) fn is_silent(&self) -> bool {
        self.last_activity.is_silent()
    }

    pub(super) fn set_encoding(&mut self, encoding: Encoding) {
        self.encoding = encoding;
    }

    /// Call this only after the node is identified.
    pub(super) fn allow_large_frames(&mut self) {
        self.reader.set_limit(FRAME_LIMIT);
    }

    pub(super) async fn send(&mut self, message: &ToAgent) -> Result<(), Disconnect> {
        self.outbox
            .send_timeout(message.to_frame(self.encoding), dead_after())
            .await
            .map_err(|_| Disconnect::Misbehaved("stopped reading"))
    }

    /// Returns the next message of a known kind. Cancel safe.
    pub(super) async fn receive(&mut self) -> Result<ToController, Disconnect> {
        loop {
            let frame = match self.ahead.take() {
                Some(frame) => frame?,
                None => self.reader.next().await?,
            };
            match frame {
                Frame::Known(ToController::Output(output)) => return Ok(ToController::Output(self.extend(output))),
                Frame::Known(message) => return Ok(message),
                Frame::Unknown(kind) => {
                    let reply = ToAgent::Unsupported(kind).to_frame(self.encoding);
                    self.outbox
                        .try_send(reply)
                        .map_err(|_| Disconnect::Misbehaved("sent a flood of unknown frames"))?;
                }
            }
        }
    }

    /// Appends output that has already arrived, so that a step with much output does not need a commit for each
    /// line.
    fn extend(&mut self, mut output: Output) -> Output {
        while output.bytes.len() < PIECE_SIZE {
            let end = output.offset.checked_add(output.bytes.len() as u64);
            match self.reader.next().now_or_never() {
                Some(Ok(Frame::Known(ToController::Output(more))))
                    if more.attempt == output.attempt && Some(more.offset) == end =>
                {
                    output.bytes.extend(more.bytes);
                }
                other => {
                    self.ahead = other;
                    break;
                }
            }
        }
        output
    }

    /// Sends a last message, and gives the agent a moment to disconnect.
    pub(super) async fn close_with(mut self, last: &ToAgent) {
        if let Ok(Ok(())) = tokio::time::timeout(CLOSE_TIMEOUT, self.send(last)).await {
            self.close().await;
        }
    }

    /// Gives the agent a moment to read what was sent, and to disconnect.
    pub(super) async fn close(mut self) {
        let close = async {
            loop {
                self.receive().await?;
            }
        };
        let _: Result<Result<(), Disconnect>, _> = tokio::time::timeout(CLOSE_TIMEOUT, close).await;
    }
}
