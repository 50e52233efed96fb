//! The file that is passed to the interpreter, which the script sees as `$0`. It is never stored on a disk.
//!
//! For most scripts, the path is that of a file descriptor. No other user can open it, and it disappears with the
//! processes. That path stops working when `sudo` closes the descriptor, so a script that passes `$0` to another
//! command gets a named file on tmpfs instead.

mod readers;
mod temp_dir;

use std::collections::BTreeSet;
use std::fs::{File, Permissions};
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::PathBuf;

use lastrites_protocol::random_id;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};

pub(crate) use self::readers::Readers;
use self::temp_dir::{LOCATIONS, Location, TmpfsDir};
use crate::account::{Ids, uid_of};

/// Descriptors 0 to 9 are reserved for a shell script's redirections.
const LOWEST_SCRIPT_FD: RawFd = 10;

pub(crate) struct ScriptFile {
    pub(crate) path: PathBuf,
    /// The script inherits this descriptor. The path is valid while any process has the descriptor open.
    pub(crate) descriptor: OwnedFd,
    /// Drop this when the script has ended.
    pub(crate) dir: Option<TmpfsDir>,
}

impl ScriptFile {
    /// `owner` is the user who runs the script, if that is not this process's user.
    pub(crate) fn new(text: &str, owner: Option<&Ids>, readers: Option<&Readers>) -> io::Result<Self> {
        let named =
            |readers| LOCATIONS.into_iter().find_map(|location| Self::named(location, text, owner, readers).ok());
        // If no named file can be created, the script still runs. Only the command that receives its path fails.
        if let Some(file) = readers.and_then(named) {
            return Ok(file);
        }
        let descriptor = in_memory(text)?;
        Ok(Self { path: format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into(), descriptor, dir: None })
    }

    fn named(location: Location, text: &str, owner: Option<&Ids>, readers: &Readers) -> io::Result<Self> {
        let (dir, in_use) = TmpfsDir::create(location)?;
        let path = dir.path().join(random_id("script"));
        let mut file = File::options().write(true).create_new(true).mode(0o500).open(&path)?;
        file.write_all(text.as_bytes())?;
        fchown(&file, owner.map(|ids| ids.uid.as_raw()), None)?;
        let has_acl = match readers {
            Readers::Users(names) => grant_access(&file, names).is_ok(),
            Readers::Anyone => false,
        };
        if !has_acl {
            file.set_permissions(Permissions::from_mode(0o555))?;
        }
        Ok(Self { path, descriptor: duplicate_above_reserved(in_use)?, dir: Some(dir) })
    }
}

/// Lets these users read and execute the file, with a POSIX ACL in the format of `linux/posix_acl_xattr.h`.
#[expect(unsafe_code, reason = "nix has no extended attributes")]
fn grant_access(file: &File, names: &[String]) -> io::Result<()> {
    const VERSION: u32 = 2;
    const READ_AND_EXECUTE: u16 = 5;
    let [owner, user, group, mask, other]: [u16; 5] = [0x01, 0x02, 0x04, 0x10, 0x20];
    let uids: BTreeSet<_> = names.iter().filter_map(|name| uid_of(name)).collect();
    if uids.is_empty() {
        return Ok(());
    }
    let users = uids.into_iter().map(|uid| (user, READ_AND_EXECUTE, uid));
    let rest = [(group, 0, u32::MAX), (mask, READ_AND_EXECUTE, u32::MAX), (other, 0, u32::MAX)];
    let mut acl = VERSION.to_le_bytes().to_vec();
    for (tag, rights, id) in [(owner, READ_AND_EXECUTE, u32::MAX)].into_iter().chain(users).chain(rest) {
        acl.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
    }
    let name = c"system.posix_acl_access";
    // SAFETY: the name is NUL-terminated, and the length is the length of `acl`.
    let status = unsafe { libc::fsetxattr(file.as_raw_fd(), name.as_ptr(), acl.as_ptr().cast(), acl.len(), 0) };
    Ok(nix::Error::result(status).map(drop)?)
}

/// Creates a sealed memory file that contains `text`.
pub(crate) fn in_memory(text: &str) -> io::Result<OwnedFd> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let mut file = File::from(memfd_create("lastrites-script", flags)?);
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    // Seal the file: a shell reads its script while running it, and every child of the script inherits the file.
    let seals = SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    duplicate_above_reserved(file)
}

#[expect(unsafe_code, reason = "fcntl returns the duplicate as a raw number")]
fn duplicate_above_reserved(descriptor: impl AsFd) -> io::Result<OwnedFd> {
    let duplicate = fcntl(descriptor, FcntlArg::F_DUPFD_CLOEXEC(LOWEST_SCRIPT_FD))?;
    // SAFETY: the descriptor was made just now, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(duplicate) })
}
