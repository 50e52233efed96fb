//! Follows one attempt, and sends its start, output and result to the controller as they happen.

use std::io;
use std::time::Duration;

use lastrites_protocol::message::{Output, ToController};
use lastrites_protocol::{AttemptId, Outcome};
use tokio::net::unix::pipe;
use tracing::warn;

use super::fifo::Fifo;
use super::finished;
use crate::journal::AttemptDir;
use crate::link::Outbox;

/// The size of an output frame. It is small so that a `Pong` never waits long behind one.
const CHUNK_SIZE: usize = 64 << 10;
const LISTEN_RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn follow(id: AttemptId, attempt: AttemptDir, outbox: Outbox) {
    let progress = ProgressListener::listen(&attempt).await;
    let (mut start_sent, mut offset) = (false, 0);
    loop {
        // Drain the FIFO before reading the directory, so that every later change causes a new notification.
        let running = progress.drain();
        let mut bytes = read_output(&attempt, offset);
        // A supervisor that died while it waited for `Proceed` has not started the script.
        if !start_sent && (attempt.has_started() || running && attempt.is_ready()) {
            outbox.send(&ToController::Started(id.clone())).await;
            start_sent = true;
        }
        while !bytes.is_empty() {
            let end = offset + bytes.len() as u64;
            outbox.send(&ToController::Output(Output { attempt: id.clone(), offset, bytes })).await;
            offset = end;
            bytes = read_output(&attempt, offset);
        }
        if !running {
            return outbox.send(&finished(id, attempt.outcome())).await;
        }
        progress.wait().await;
    }
}

/// Waits for the attempt to end, without reporting to a controller.
pub(crate) async fn wait_for_end(attempt: &AttemptDir) -> Outcome {
    let progress = ProgressListener::listen(attempt).await;
    while progress.drain() {
        progress.wait().await;
    }
    attempt.outcome()
}

/// A read error is only logged, because it must not prevent the result from being sent.
fn read_output(attempt: &AttemptDir, offset: u64) -> Vec<u8> {
    attempt
        .read_output(offset, CHUNK_SIZE)
        .inspect_err(|error| warn!("cannot read the step's output: {error}"))
        .unwrap_or_default()
}

/// Listens to a supervisor's progress FIFO. Contains `None` if there is no supervisor.
struct ProgressListener(Option<pipe::Receiver>);

impl ProgressListener {
    /// Only a missing FIFO means that no supervisor is running. Other errors, such as too many open files, are
    /// retried.
    async fn listen(attempt: &AttemptDir) -> Self {
        while Fifo::Progress.exists(attempt) {
            match Fifo::Progress.listen(attempt).and_then(pipe::Receiver::from_file) {
                Ok(fifo) => return Self(Some(fifo)),
                Err(error) => warn!("cannot follow the step, retrying: {error}"),
            }
            tokio::time::sleep(LISTEN_RETRY_INTERVAL).await;
        }
        Self(None)
    }

    /// Empties the FIFO, and returns whether the supervisor still has it open.
    ///
    /// This bypasses tokio's reactor: a FIFO whose writer exited before it was opened is at EOF, but never becomes
    /// ready.
    fn drain(&self) -> bool {
        let Some(fifo) = &self.0 else { return false };
        loop {
            match nix::unistd::read(fifo, &mut [0; 512]) {
                Ok(0) => return false,
                Ok(_) => {}
                Err(error) => return error == nix::Error::EAGAIN,
            }
        }
    }

    async fn wait(&self) {
        if let Some(fifo) = &self.0 {
            let _ = fifo.readable().await;
            // Only a `WouldBlock` error clears the readiness in tokio's reactor.
            let _ = fifo.try_io(|| io::Result::<()>::Err(io::ErrorKind::WouldBlock.into()));
        }
    }
}
