//! Frames to and from one agent.

use std::time::Duration;

use futures_util::FutureExt;
use lastrites_protocol::link::{AbortGuard, dead_after};
use lastrites_protocol::message::{Output, ToAgent, ToController};
use lastrites_protocol::{Encoding, FRAME_LIMIT, Frame, FrameError, FrameReader, HANDSHAKE_LIMIT, Message};
use russh::ChannelStream;
use russh::server::Msg;
use tokio::io::{AsyncWriteExt, ReadHalf};
use tokio::sync::mpsc;

use super::End;
use super::silence::LastHeard;
use crate::store::output::PIECE_SIZE;

const OUTBOX_FRAMES: usize = 16;
/// How long an agent has to read a refusal and hang up.
const FAREWELL: Duration = Duration::from_secs(2);

type Received = Result<Frame<ToController>, FrameError>;

/// Dropping it closes the connection.
pub(super) struct Wire {
    reader: FrameReader<ReadHalf<ChannelStream<Msg>>>,
    /// Read while looking for more output.
    ahead: Option<Received>,
    outbox: mpsc::Sender<Vec<u8>>,
    encoding: Encoding,
    heard: LastHeard,
    _abort_guard: AbortGuard,
}

impl Wire {
    pub(super) fn new(stream: ChannelStream<Msg>, abort_guard: AbortGuard, heard: LastHeard) -> Self {
        let (reader, mut writer) = tokio::io::split(stream);
        let (outbox, mut frames) = mpsc::channel::<Vec<u8>>(OUTBOX_FRAMES);
        // A task of its own: SSH stops while a channel goes unread, so a writer that waited for its
        // window in the reader's place could wait for ever.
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
            heard,
            _abort_guard: abort_guard,
        }
    }

    /// Whether nothing has come for a full keepalive period, not even the connection's end.
    pub(super) fn is_silent(&self) -> bool {
        self.heard.is_silent()
    }

    pub(super) fn set_encoding(&mut self, encoding: Encoding) {
        self.encoding = encoding;
    }

    /// For a node that has joined.
    pub(super) fn allow_large_frames(&mut self) {
        self.reader.set_limit(FRAME_LIMIT);
    }

    pub(super) async fn send(&mut self, message: &ToAgent) -> Result<(), End> {
        self.outbox
            .send_timeout(message.to_frame(self.encoding), dead_after())
            .await
            .map_err(|_| End::Misbehaved("stopped reading"))
    }

    /// The next message of a known kind. Safe to use in `select!`.
    pub(super) async fn receive(&mut self) -> Result<ToController, End> {
        loop {
            let frame = match self.ahead.take() {
                Some(frame) => frame?,
                None => self.reader.next().await?,
            };
            match frame {
                Frame::Known(ToController::Output(output)) => return Ok(ToController::Output(self.extend(output))),
                Frame::Known(message) => return Ok(message),
                Frame::Unknown(kind) => {
                    let answer = ToAgent::Unsupported(kind).to_frame(self.encoding);
                    self.outbox.try_send(answer).map_err(|_| End::Misbehaved("sent a flood of unknown frames"))?;
                }
            }
        }
    }

    /// Adds output that has already arrived, so that a chatty step does not cost a commit a line.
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

    pub(super) async fn close_with(mut self, last: &ToAgent) {
        let farewell = async {
            self.send(last).await?;
            loop {
                self.receive().await?;
            }
        };
        let _: Result<Result<(), End>, _> = tokio::time::timeout(FAREWELL, farewell).await;
    }
}
