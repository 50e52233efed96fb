//! A wall clock that a test can change while a process runs, using libfaketime.

use std::env::consts::ARCH;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use lastrites_protocol::random_id;

use crate::{Host, Site};

/// The path of the libfaketime library, which must be installed.
#[track_caller]
pub fn libfaketime() -> String {
    let library = format!("/usr/lib/{ARCH}-linux-gnu/faketime/libfaketimeMT.so.1");
    assert!(Path::new(&library).exists(), "{library} is missing");
    library
}

pub struct WallClock {
    file: PathBuf,
}

impl WallClock {
    /// The clock shows the real time until it is set.
    pub fn new(site: &Site) -> Self {
        // A server that runs as another user must be able to read the clock's file.
        fs::set_permissions(site.dir(), Permissions::from_mode(0o755)).expect("the test owns the directory");
        Self { file: site.write(random_id("clock"), "+0\n") }
    }

    /// A host whose processes read this wall clock. Their monotonic clock stays real.
    #[track_caller]
    pub fn on(&self, host: &Host) -> Host {
        let library = libfaketime();
        // This must be the innermost wrapper, because the library does not survive a change of user.
        let (preload, file) =
            (format!("LD_PRELOAD={library}"), format!("FAKETIME_TIMESTAMP_FILE={}", self.file.display()));
        host.under(["env", &preload, &file, "FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"])
    }

    /// Sets the clock to an offset from the real time, such as `-1h`.
    pub fn set(&self, offset: &str) {
        let draft = self.file.with_extension("new");
        fs::write(&draft, format!("{offset}\n"))
            .and_then(|()| fs::rename(draft, &self.file))
            .expect("the directory is writable");
    }
}
