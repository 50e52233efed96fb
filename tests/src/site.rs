//! One test's temporary directory and loopback addresses, and the cleanup after the test.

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

/// Below the ephemeral port range, and different from a real controller's default port.
const PORT: u16 = 17422;
const LOGS: &str = "logs";
/// The maximum number of bytes printed from each log.
const LOG_TAIL: usize = 6000;

#[derive(Clone)]
pub struct Site(Arc<Inner>);

struct Inner {
    path: PathBuf,
    _dir: TempDir,
    reservations: Mutex<Vec<UdpSocket>>,
    logs: AtomicUsize,
    keepalive: OnceLock<Duration>,
}

impl Default for Site {
    fn default() -> Self {
        let dir = tempfile::Builder::new().prefix("lastrites-test-").tempdir().expect("a temporary directory");
        let path = dir.path().canonicalize().expect("the directory exists");
        let (reservations, logs, keepalive) = Default::default();
        let site = Self(Arc::new(Inner { path, _dir: dir, reservations, logs, keepalive }));
        for name in [LOGS, "home", "tmp"] {
            fs::create_dir(site.path(name)).expect("the directory is writable");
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

    /// For a test that waits for a dead link or a reconnect period. Each of them lasts three keepalive periods.
    pub fn with_short_keepalive() -> Self {
        let site = Self::new();
        site.0.keepalive.get_or_init(|| Self::SHORT_KEEPALIVE);
        site
    }

    /// A host that starts commands without a wrapper.
    pub fn host(&self) -> Host {
        let with_keepalive =
            |host: Host, period: &Duration| host.env("LASTRITES_TEST_KEEPALIVE_MS", period.as_millis().to_string());
        self.0.keepalive.get().into_iter().fold(Host::new(self), with_keepalive)
    }

    pub fn dir(&self) -> &Path {
        &self.0.path
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path.join(name)
    }

    /// Writes a file. Commands run in the site's directory, so they can refer to the file as `name`.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().expect("the path is inside the site")).expect("the directory is writable");
        write_and_close(&path, content.as_ref()).expect("the directory is writable");
        path
    }

    /// Reads a file. Returns an empty string if the file does not exist.
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Replaces `to` with an exact copy of `from`.
    pub fn copy(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) {
        let _ = fs::remove_dir_all(self.path(&to));
        let copied = self.host().command("cp").arg("-a").arg(self.path(from)).arg(self.path(to)).status();
        assert!(copied.expect("cp starts").success());
    }

    /// Reserves a new address. No other test gets it, even while nothing listens on it.
    pub fn address(&self) -> SocketAddr {
        loop {
            let [x, y, z]: [u8; 3] = random_bytes();
            let address = SocketAddr::from(([127, x.max(1), y, z.clamp(1, 254)], PORT));
            if self.try_reserve(address) {
                return address;
            }
        }
    }

    /// Waits until no other test has this address, and reserves it.
    pub fn claim(&self, address: SocketAddr) {
        until(&format!("{address} is free"), || self.try_reserve(address));
    }

    /// Binding the UDP port reserves the TCP port with the same number, across processes.
    fn try_reserve(&self, address: SocketAddr) -> bool {
        match UdpSocket::bind(address) {
            Ok(claim) => self.0.reservations.lock().unwrap_or_else(PoisonError::into_inner).push(claim),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => return false,
            Err(error) => panic!("cannot use the loopback address {address}: {error}"),
        }
        true
    }

    /// The path of the next process's log files, without an extension.
    pub(crate) fn next_log(&self) -> PathBuf {
        self.path(LOGS).join(format!("{:05}", self.0.logs.fetch_add(1, Ordering::Relaxed)))
    }
}

/// Writes a file so that it can be executed immediately.
///
/// A child that another thread forks during the write has the file open until its exec, and until then the file cannot
/// be executed. The child holds the lock for the same time, so this waits for the lock.
fn write_and_close(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.lock_shared()?;
    file.write_all(content)?;
    drop(file);
    File::open(path)?.lock()
}

impl Drop for Inner {
    fn drop(&mut self) {
        procfs::kill_users_of(&self.path);
        if thread::panicking() {
            self.print_logs();
        }
    }
}

impl Inner {
    fn print_logs(&self) {
        let tail = |path: PathBuf| {
            let bytes = fs::read(path).unwrap_or_default();
            String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(LOG_TAIL)..]).into_owned()
        };
        let mut last = String::new();
        for number in 0..self.logs.load(Ordering::Relaxed) {
            let part = |extension| tail(self.path.join(LOGS).join(format!("{number:05}.{extension}")));
            let log = format!("──── {}\n{}{}", part("command"), part("stdout"), part("stderr"));
            // Polling runs the same command many times, so skip repeated logs.
            if log != last {
                eprint!("{log}");
            }
            last = log;
        }
        eprintln!("──── steps that started\n{}", tail(self.path.join(steps::START_LOG)));
    }
}
