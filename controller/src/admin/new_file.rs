//! Writes a private file that appears only when it is complete and on disk. Never overwrites a file.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::unistd::linkat;

use crate::config::data_dir::private_file;

pub(super) async fn write(content: File, directory: &Path, path: &Path) -> io::Result<()> {
    match private_file().custom_flags(OFlag::O_TMPFILE.bits()).open(directory) {
        Ok(unnamed) => {
            fill(content, unnamed.try_clone()?).await?;
            let descriptor = format!("/proc/self/fd/{}", unnamed.as_raw_fd());
            linkat(AT_FDCWD, descriptor.as_str(), AT_FDCWD, path, AtFlags::AT_SYMLINK_FOLLOW)?;
        }
        // NFS and SMB, where backups are often stored, do not support `O_TMPFILE`.
        Err(error) if error.kind() == io::ErrorKind::Unsupported => {
            let hidden = tempfile::Builder::new().prefix(".lastrites-").tempfile_in(directory)?;
            fill(content, hidden.as_file().try_clone()?).await?;
            hidden.persist_noclobber(path)?;
        }
        Err(error) => return Err(error),
    }
    File::open(directory)?.sync_all()
}

/// Copies on another thread, so that the command can still react to a signal.
async fn fill(mut from: File, mut to: File) -> io::Result<()> {
    tokio::task::spawn_blocking(move || io::copy(&mut from, &mut to).and_then(|_| to.sync_all())).await?
}
