//! A wall clock that a test can set under a running process, through libfaketime.

use std::env::consts::ARCH;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use lastrites_protocol::random_id;

use crate::{Host, Site};

pub struct WallClock {
    file: PathBuf,
}

impl WallClock {
    /// It shows the true time until it is set.
    pub fn new(site: &Site) -> Self {
        // A server that runs as another user reads it too.
        fs::set_permissions(site.folder(), Permissions::from_mode(0o755)).expect("the folder is the test's own");
        Self { file: site.write(random_id("clock"), "+0\n") }
    }

    /// What is started there reads this clock. Its monotonic clock is the real one.
    #[track_caller]
    pub fn on(&self, host: &Host) -> Host {
        let library = format!("/usr/lib/{ARCH}-linux-gnu/faketime/libfaketimeMT.so.1");
        assert!(Path::new(&library).exists(), "{library} is missing");
        // Inside any wrapper, since the library cannot follow a change of user.
        let (preload, file) =
            (format!("LD_PRELOAD={library}"), format!("FAKETIME_TIMESTAMP_FILE={}", self.file.display()));
        host.under(["env", &preload, &file, "FAKETIME_NO_CACHE=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"])
    }

    /// To an offset from the true time, such as `-1h`.
    pub fn set(&self, offset: &str) {
        let draft = self.file.with_extension("new");
        fs::write(&draft, format!("{offset}\n")).and_then(|()| fs::rename(draft, &self.file)).expect("it is writable");
    }
}
