//! Writes a private file that has no name until it is whole and on disk, and that replaces nothing.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::unistd::linkat;

use crate::data_dir::private;

pub(super) async fn write(content: File, folder: &Path, path: &Path) -> io::Result<()> {
    match private().custom_flags(OFlag::O_TMPFILE.bits()).open(folder) {
        Ok(nameless) => {
            fill(content, nameless.try_clone()?).await?;
            let descriptor = format!("/proc/self/fd/{}", nameless.as_raw_fd());
            linkat(AT_FDCWD, descriptor.as_str(), AT_FDCWD, path, AtFlags::AT_SYMLINK_FOLLOW)?;
        }
        // NFS and SMB, where backups often go, have no such files.
        Err(error) if error.kind() == io::ErrorKind::Unsupported => {
            let hidden = tempfile::Builder::new().prefix(".lastrites-").tempfile_in(folder)?;
            fill(content, hidden.as_file().try_clone()?).await?;
            hidden.persist_noclobber(path)?;
        }
        Err(error) => return Err(error),
    }
    File::open(folder)?.sync_all()
}

/// On another thread, so that a signal is seen meanwhile.
async fn fill(mut from: File, mut to: File) -> io::Result<()> {
    tokio::task::spawn_blocking(move || io::copy(&mut from, &mut to).and_then(|_| to.sync_all())).await?
}
