//! A folder in memory that programs may be run from, and that goes when its last user does.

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

use crate::watch::readable;
use crate::watchdog::at_end_of_input;

#[derive(Clone, Copy)]
pub(super) enum Place {
    In(&'static str),
    /// For a hardened host, where every tmpfs is `noexec`. It takes root.
    OwnMountIn(&'static str),
}

pub(super) const PLACES: [Place; 3] = [Place::In("/run"), Place::In("/dev/shm"), Place::OwnMountIn("/run")];
const REMOVE: &str = r#"[ "$2" = false ] || umount -l "$1"; rm -rf -- "$1""#;

pub(crate) struct Folder {
    path: PathBuf,
    is_mount: bool,
    cleaner: Option<Cleaner>,
}

/// Removes the folder when nobody holds its pipe any more, even if this process has been killed.
struct Cleaner {
    process: Child,
    /// The script may close its own.
    held: PipeWriter,
    released: PipeReader,
}

impl Folder {
    /// The folder stays for as long as the pipe, or a copy of it, is open.
    pub(super) fn make(place: Place) -> io::Result<(Self, PipeWriter)> {
        let (Place::In(parent) | Place::OwnMountIn(parent)) = place;
        let (is_mount, found) = (matches!(place, Place::OwnMountIn(_)), statfs(parent)?);
        if !is_mount && (found.filesystem_type() != TMPFS_MAGIC || found.flags().contains(FsFlags::ST_NOEXEC)) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let path = Path::new(parent).join(random_id("lastrites-step"));
        DirBuilder::new().mode(0o700).create(&path)?;
        let mut folder = Self { path, is_mount, cleaner: None };

        let (released, held) = io::pipe()?;
        let mut cleaner = at_end_of_input("lastrites-cleaner", REMOVE);
        cleaner.arg(&folder.path).arg(is_mount.to_string()).env("PATH", crate::login_path());
        let (in_use, process) = (held.try_clone()?, cleaner.stdin(released.try_clone()?).spawn()?);
        folder.cleaner = Some(Cleaner { process, held, released });
        if is_mount {
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
            mount(Some("lastrites"), &folder.path, Some("tmpfs"), flags, Some("mode=700"))?;
        }
        // Others may pass through to a name that they know, and cannot list it.
        fs::set_permissions(&folder.path, Permissions::from_mode(0o711))?;
        Ok((folder, in_use))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if let Some(Cleaner { mut process, held, released }) = self.cleaner.take() {
            drop(held);
            let _ = thread::Builder::new().spawn(move || process.wait());
            // As after `nohup "$0" later &`, whose child has yet to open the file.
            if readable([Some(released.as_fd())], Duration::ZERO) == [false] {
                return;
            }
        }
        // The cleaner does the same, but the folder is to be gone before the result is known.
        if self.is_mount {
            let _ = umount2(&self.path, MntFlags::MNT_DETACH);
        }
        let _ = fs::remove_dir_all(&self.path);
    }
}
