//! One test's folder and loopback addresses, and the clearing up after it.

use std::fs::File;
use std::io::{self, Write};
use std::net::{SocketAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use lastrites_protocol::random_bytes;
use tempfile::TempDir;

use crate::{Host, procfs, steps, until};

/// Below the ports that the kernel hands out, and not the one that a real controller has.
const PORT: u16 = 17422;
const LOGS: &str = "logs";
/// The most that is printed of one log.
const LOG_TAIL: usize = 6000;

#[derive(Clone)]
pub struct Site(Arc<Grounds>);

struct Grounds {
    path: PathBuf,
    _folder: TempDir,
    claims: Mutex<Vec<UdpSocket>>,
    logs: AtomicUsize,
    keepalive: OnceLock<Duration>,
}

impl Default for Site {
    fn default() -> Self {
        let folder = tempfile::Builder::new().prefix("lastrites-test-").tempdir().expect("a temporary folder");
        let path = folder.path().canonicalize().expect("the folder exists");
        let (claims, logs, keepalive) = Default::default();
        let site = Self(Arc::new(Grounds { path, _folder: folder, claims, logs, keepalive }));
        for name in [LOGS, "home", "tmp"] {
            fs::create_dir(site.path(name)).expect("the folder is writable");
        }
        steps::install(&site);
        site
    }
}

impl Site {
    pub const SHORT_KEEPALIVE: Duration = Duration::from_secs(3);

    pub fn new() -> Self {
        Self::default()
    }

    /// For a test that waits out a dead link or a reconnect period. Each is three keepalives long.
    pub fn with_short_keepalive() -> Self {
        let site = Self::new();
        site.0.keepalive.get_or_init(|| Self::SHORT_KEEPALIVE);
        site
    }

    /// Starts commands as they are, with no wrapper.
    pub fn host(&self) -> Host {
        let told =
            |host: Host, period: &Duration| host.env("LASTRITES_TEST_KEEPALIVE_MS", period.as_millis().to_string());
        self.0.keepalive.get().into_iter().fold(Host::new(self), told)
    }

    pub fn folder(&self) -> &Path {
        &self.0.path
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path.join(name)
    }

    /// Commands start in the site's folder, so `name` is enough to name the file to them.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().expect("it is inside the site")).expect("the folder is writable");
        write_and_close(&path, content.as_ref()).expect("the folder is writable");
        path
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Makes `to` what a snapshot of the folder `from` would hold, whatever was there.
    pub fn copy(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) {
        let _ = fs::remove_dir_all(self.path(&to));
        let copied = self.host().command("cp").arg("-a").arg(self.path(from)).arg(self.path(to)).status();
        assert!(copied.expect("cp starts").success());
    }

    /// A new address that no other test has, even while nothing listens on it.
    pub fn address(&self) -> SocketAddr {
        loop {
            let [x, y, z]: [u8; 3] = random_bytes();
            let address = SocketAddr::from(([127, x.max(1), y, z.clamp(1, 254)], PORT));
            if self.try_claim(address) {
                return address;
            }
        }
    }

    /// Waits until no other test has this address, and keeps it.
    pub fn claim(&self, address: SocketAddr) {
        until(&format!("{address} is free"), || self.try_claim(address));
    }

    /// The UDP port is the claim on the TCP port, and holds across processes.
    fn try_claim(&self, address: SocketAddr) -> bool {
        match UdpSocket::bind(address) {
            Ok(claim) => self.0.claims.lock().unwrap_or_else(PoisonError::into_inner).push(claim),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return false,
            Err(error) => panic!("cannot use the loopback address {address}: {error}"),
        }
        true
    }

    /// Where the next process's logs go, but for their extension.
    pub(crate) fn next_log(&self) -> PathBuf {
        self.path(LOGS).join(format!("{:05}", self.0.logs.fetch_add(1, Ordering::Relaxed)))
    }
}

/// A child that another thread has forked meanwhile has the file open until it execs, and until then the
/// file cannot be run. It holds the lock for just as long.
fn write_and_close(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.lock_shared()?;
    file.write_all(content)?;
    drop(file);
    File::open(path)?.lock()
}

impl Drop for Grounds {
    fn drop(&mut self) {
        procfs::sweep(&self.path);
        if thread::panicking() {
            self.print_logs();
        }
    }
}

impl Grounds {
    fn print_logs(&self) {
        let tail = |path: PathBuf| {
            let bytes = fs::read(path).unwrap_or_default();
            String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(LOG_TAIL)..]).into_owned()
        };
        let mut last = String::new();
        for number in 0..self.logs.load(Ordering::Relaxed) {
            let part = |extension| tail(self.path.join(LOGS).join(format!("{number:05}.{extension}")));
            let log = format!("──── {}\n{}{}", part("command"), part("stdout"), part("stderr"));
            // Waiting for a condition asks the same thing many times.
            if log != last {
                eprint!("{log}");
            }
            last = log;
        }
        eprintln!("──── steps that began\n{}", tail(self.path.join(steps::COUNTER)));
    }
}
