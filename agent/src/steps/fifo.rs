//! The FIFOs in an attempt's directory, through which any agent process can reach the attempt's supervisor.
//!
//! The supervisor has each FIFO open for reading and writing from its start. The kernel closes them when it exits. So
//! the agent does not need to poll, or to trust a process id that may have been reused.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use nix::libc::O_NONBLOCK;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;

use crate::journal::AttemptDir;

/// Each byte in a FIFO is a notification. Its value has no meaning.
#[derive(Clone, Copy)]
pub(super) enum Fifo {
    /// From the supervisor: the directory has changed. EOF means that the attempt has ended.
    Progress,
    /// To the supervisor: stop the script.
    Cancel,
    /// To the supervisor: the controller has recorded the start, so the script may break the link.
    Proceed,
}

impl Fifo {
    /// Creates the FIFO, and returns the supervisor's end.
    pub(super) fn create(self, attempt: &AttemptDir) -> io::Result<File> {
        attempt.dir().with_fallback(|dir| {
            mkfifo(&dir.join(self.name()), Mode::S_IRUSR | Mode::S_IWUSR)?;
            self.open(dir, OpenOptions::new().read(true).write(true))
        })
    }

    /// Checks the file type too, because copying the directory may have turned the FIFO into a regular file.
    pub(super) fn exists(self, attempt: &AttemptDir) -> bool {
        attempt.dir().paths().any(|dir| dir.join(self.name()).metadata().is_ok_and(|it| it.file_type().is_fifo()))
    }

    pub(super) fn listen(self, attempt: &AttemptDir) -> io::Result<File> {
        attempt.dir().with_fallback(|dir| self.open(dir, OpenOptions::new().read(true)))
    }

    /// Does nothing if the supervisor has exited.
    pub(super) fn notify(self, attempt: &AttemptDir) {
        if let Ok(fifo) = self.writer(attempt) {
            notify(&fifo);
        }
    }

    pub(super) fn has_reader(self, attempt: &AttemptDir) -> bool {
        self.writer(attempt).is_ok()
    }

    /// Fails if no process has the FIFO open for reading.
    fn writer(self, attempt: &AttemptDir) -> io::Result<File> {
        attempt.dir().with_fallback(|dir| self.open(dir, OpenOptions::new().write(true)))
    }

    fn open(self, dir: &Path, options: &mut OpenOptions) -> io::Result<File> {
        options.custom_flags(O_NONBLOCK).open(dir.join(self.name()))
    }

    /// The file names are a stored format: an upgraded agent must find the supervisors that an older agent started.
    fn name(self) -> &'static str {
        match self {
            Self::Progress => "news",
            Self::Cancel => "cancel",
            Self::Proceed => "proceed",
        }
    }
}

/// Never blocks. If the FIFO is full, the reader already has notifications to read.
pub(super) fn notify(mut fifo: &File) {
    let _ = fifo.write(&[0]);
}
