//! Tells the controller all about one attempt, from its start to its end, as it happens.

use std::io;
use std::time::Duration;

use lastrites_protocol::message::{Output, ToController};
use lastrites_protocol::{AttemptId, Outcome};
use tokio::net::unix::pipe;
use tracing::warn;

use super::fifo::Fifo;
use super::finished;
use crate::journal::Attempt;
use crate::link::Outbox;

/// Small enough that a `Pong` never waits long behind one.
const CHUNK: usize = 64 << 10;
const LISTEN_PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn follow(id: AttemptId, attempt: Attempt, outbox: Outbox) {
    let news = News::listen(&attempt).await;
    let (mut told_of_start, mut offset) = (false, 0);
    loop {
        // Before the folder is read, so that whatever happens from here on is news.
        let running = news.take();
        let mut bytes = read_output(&id, &attempt, offset);
        // A supervisor that died while it held its script back has started nothing.
        if !told_of_start && (attempt.has_begun() || running && attempt.is_ready()) {
            outbox.send(&ToController::Started(id.clone())).await;
            told_of_start = true;
        }
        while !bytes.is_empty() {
            let end = offset + bytes.len() as u64;
            outbox.send(&ToController::Output(Output { attempt: id.clone(), offset, bytes })).await;
            offset = end;
            bytes = read_output(&id, &attempt, offset);
        }
        if !running {
            return outbox.send(&finished(id, attempt.outcome())).await;
        }
        news.wait().await;
    }
}

/// For when there is no controller to tell.
pub(crate) async fn await_end(attempt: &Attempt) -> Outcome {
    let news = News::listen(attempt).await;
    while news.take() {
        news.wait().await;
    }
    attempt.outcome()
}

/// Output that cannot be read must not keep the result from the controller.
fn read_output(id: &AttemptId, attempt: &Attempt, offset: u64) -> Vec<u8> {
    attempt
        .read_output(offset, CHUNK)
        .inspect_err(|error| warn!("cannot read the output of {id}: {error}"))
        .unwrap_or_default()
}

/// `None` if there is no supervisor to listen to.
struct News(Option<pipe::Receiver>);

impl News {
    /// Only a FIFO that is not there means that nobody runs. Want of descriptors does not.
    async fn listen(attempt: &Attempt) -> Self {
        while Fifo::News.exists(attempt) {
            match Fifo::News.listen(attempt).and_then(pipe::Receiver::from_file) {
                Ok(fifo) => return Self(Some(fifo)),
                Err(error) => warn!("cannot follow a step yet: {error}"),
            }
            tokio::time::sleep(LISTEN_PAUSE).await;
        }
        Self(None)
    }

    /// Empties the FIFO, and says whether the supervisor still holds it.
    ///
    /// This reads without asking the reactor: a FIFO whose writer left before it was opened is at
    /// EOF, yet never becomes ready.
    fn take(&self) -> bool {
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
            // Only a `WouldBlock` makes the reactor forget that the FIFO was ready.
            let _ = fifo.try_io(|| io::Result::<()>::Err(io::ErrorKind::WouldBlock.into()));
        }
    }
}
