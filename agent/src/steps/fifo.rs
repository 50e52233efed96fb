//! The FIFOs in an attempt's folder, through which any agent can reach its supervisor.
//!
//! The supervisor holds each one open, both ways, from its birth. The kernel closes them when it
//! dies, so nobody polls, and nobody trusts a process id that may have been reused.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use nix::libc::O_NONBLOCK;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::journal::Attempt;

/// A byte in a FIFO has no meaning but that it is there.
#[derive(Clone, Copy)]
pub(super) enum Fifo {
    /// From the supervisor: the folder has changed. EOF means that the attempt is over.
    News,
    /// To the supervisor: end the script.
    Cancel,
    /// To the supervisor: the controller knows of the start, so the script may cut the link.
    Proceed,
}

impl Fifo {
    /// Makes the FIFO, and returns the supervisor's end.
    pub(super) fn create(self, attempt: &Attempt) -> io::Result<File> {
        attempt.folder().on_either(|side| {
            mkfifo(&side.join(self.name()), Mode::S_IRUSR | Mode::S_IWUSR)?;
            self.open(side, OpenOptions::new().read(true).write(true))
        })
    }

    /// A copy of the folder may have made a plain file of it.
    pub(super) fn exists(self, attempt: &Attempt) -> bool {
        attempt.folder().sides().any(|side| side.join(self.name()).metadata().is_ok_and(|it| it.file_type().is_fifo()))
    }

    pub(super) fn listen(self, attempt: &Attempt) -> io::Result<File> {
        attempt.folder().on_either(|side| self.open(side, OpenOptions::new().read(true)))
    }

    /// Does nothing if the supervisor is gone.
    pub(super) fn poke(self, attempt: &Attempt) {
        if let Ok(fifo) = self.writer(attempt) {
            poke(&fifo);
        }
    }

    pub(super) fn is_held(self, attempt: &Attempt) -> bool {
        self.writer(attempt).is_ok()
    }

    /// Fails if nobody reads.
    fn writer(self, attempt: &Attempt) -> io::Result<File> {
        attempt.folder().on_either(|side| self.open(side, OpenOptions::new().write(true)))
    }

    fn open(self, side: &Path, options: &mut OpenOptions) -> io::Result<File> {
        options.custom_flags(O_NONBLOCK).open(side.join(self.name()))
    }

    fn name(self) -> &'static str {
        match self {
            Self::News => "news",
            Self::Cancel => "cancel",
            Self::Proceed => "proceed",
        }
    }
}

/// Never blocks. A FIFO that is full has pokes enough.
pub(super) fn poke(mut fifo: &File) {
    let _ = fifo.write(&[0]);
}
