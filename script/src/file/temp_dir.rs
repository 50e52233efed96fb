//! A temporary directory on tmpfs that allows execution. It is removed when the last process that uses it exits.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Child;
use std::thread;
use std::time::Duration;

use lastrites_protocol::random_id;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::sys::statvfs::FsFlags;

use crate::environment::login_path;
use crate::poll::readable;
use crate::watchdog::run_at_eof;

#[derive(Clone, Copy)]
pub(super) enum Location {
    /// An existing tmpfs.
    In(&'static str),
    /// A new tmpfs, for a hardened host where every existing tmpfs is `noexec`. This requires root.
    OwnMountIn(&'static str),
}

pub(super) const LOCATIONS: [Location; 3] =
    [Location::In("/run"), Location::In("/dev/shm"), Location::OwnMountIn("/run")];
const REMOVE_COMMAND: &str = r#"[ "$2" = false ] || umount -l "$1"; rm -rf -- "$1""#;

pub(crate) struct TmpfsDir {
    path: PathBuf,
    is_mount: bool,
    cleaner: Option<Cleaner>,
}

/// A shell that removes the directory when every writer has closed its pipe, even if this process has been killed.
struct Cleaner {
    process: Child,
    /// This process keeps its own writer, because the script may close the one that it inherits.
    writer: PipeWriter,
    reader: PipeReader,
}

impl TmpfsDir {
    /// The directory exists while the returned pipe, or a duplicate of it, is open.
    pub(super) fn create(location: Location) -> io::Result<(Self, PipeWriter)> {
        let (Location::In(parent) | Location::OwnMountIn(parent)) = location;
        let (is_mount, file_system) = (matches!(location, Location::OwnMountIn(_)), statfs(parent)?);
        if !is_mount
            && (file_system.filesystem_type() != TMPFS_MAGIC || file_system.flags().contains(FsFlags::ST_NOEXEC))
        {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let path = Path::new(parent).join(random_id("lastrites-step"));
        DirBuilder::new().mode(0o700).create(&path)?;
        let mut dir = Self { path, is_mount, cleaner: None };

        let (reader, writer) = io::pipe()?;
        let mut cleaner = run_at_eof("lastrites-cleaner", REMOVE_COMMAND);
        cleaner.arg(&dir.path).arg(is_mount.to_string()).env("PATH", login_path());
        let (in_use, process) = (writer.try_clone()?, cleaner.stdin(reader.try_clone()?).spawn()?);
        dir.cleaner = Some(Cleaner { process, writer, reader });
        if is_mount {
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
            mount(Some("lastrites"), &dir.path, Some("tmpfs"), flags, Some("mode=700"))?;
        }
        // Other users can open a file whose name they know, but cannot list the directory.
        fs::set_permissions(&dir.path, Permissions::from_mode(0o711))?;
        Ok((dir, in_use))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for TmpfsDir {
    fn drop(&mut self) {
        if let Some(Cleaner { mut process, writer, reader }) = self.cleaner.take() {
            drop(writer);
            let _ = thread::Builder::new().spawn(move || process.wait());
            // A background process still has the pipe open, as after `nohup "$0" later &`, and may not have opened
            // the script yet. Leave the removal to the cleaner.
            if readable([Some(reader.as_fd())], Duration::ZERO) == [false] {
                return;
            }
        }
        // The cleaner does the same, but the directory must be removed before the result is reported.
        if self.is_mount {
            let _ = umount2(&self.path, MntFlags::MNT_DETACH);
        }
        let _ = fs::remove_dir_all(&self.path);
    }
}
