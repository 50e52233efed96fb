//! The file that an interpreter is given, which the script knows as `$0`. It is never on a disk.
//!
//! For most scripts it is a descriptor's path, which no other user can open and nothing outlives. That
//! path means nothing once `sudo` has closed the descriptor, so a script that hands it on gets a real one.

mod folder;
mod readers;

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

use self::folder::{Folder, PLACES, Place};
pub(crate) use self::readers::Readers;
use crate::account::{Ids, uid_of};

/// Descriptors 0 to 9 are a shell script's own to redirect.
const LOWEST_SCRIPT_FD: RawFd = 10;

pub(crate) struct ScriptFile {
    pub(crate) path: PathBuf,
    /// For the script to inherit. The path is good for as long as any process has it open.
    pub(crate) descriptor: OwnedFd,
    /// To be dropped when the script has ended.
    pub(crate) folder: Option<Folder>,
}

impl ScriptFile {
    /// `owner` is who runs it, unless this process's user does.
    pub(crate) fn new(text: &str, owner: Option<&Ids>, readers: Option<&Readers>) -> io::Result<Self> {
        let named = |readers| PLACES.into_iter().find_map(|place| Self::named(place, text, owner, readers).ok());
        // With no place for a name, the script still runs, and the command that it hands its path to fails.
        if let Some(file) = readers.and_then(named) {
            return Ok(file);
        }
        let descriptor = in_memory(text)?;
        Ok(Self { path: format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into(), descriptor, folder: None })
    }

    fn named(place: Place, text: &str, owner: Option<&Ids>, readers: &Readers) -> io::Result<Self> {
        let (folder, in_use) = Folder::make(place)?;
        let path = folder.path().join(random_id("script"));
        let mut file = File::options().write(true).create_new(true).mode(0o500).open(&path)?;
        file.write_all(text.as_bytes())?;
        fchown(&file, owner.map(|ids| ids.uid.as_raw()), None)?;
        let is_enough = match readers {
            Readers::Users(names) => admit(&file, names).is_ok(),
            Readers::Anyone => false,
        };
        if !is_enough {
            file.set_permissions(Permissions::from_mode(0o555))?;
        }
        Ok(Self { path, descriptor: out_of_the_way(in_use)?, folder: Some(folder) })
    }
}

/// Lets these users read and execute the file, by a POSIX ACL in the form of `linux/posix_acl_xattr.h`.
#[expect(unsafe_code, reason = "nix has no extended attributes")]
fn admit(file: &File, names: &[String]) -> io::Result<()> {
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
    // SAFETY: the name ends in a NUL, and the length is the value's own.
    let status = unsafe { libc::fsetxattr(file.as_raw_fd(), name.as_ptr(), acl.as_ptr().cast(), acl.len(), 0) };
    Ok(nix::Error::result(status).map(drop)?)
}

pub(crate) fn in_memory(text: &str) -> io::Result<OwnedFd> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let mut file = File::from(memfd_create("lastrites-script", flags)?);
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    // A shell reads its script as it goes, and every child of the script inherits this file.
    let seals = SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SHRINK;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    out_of_the_way(file)
}

#[expect(unsafe_code, reason = "fcntl returns the duplicate as a bare number")]
fn out_of_the_way(descriptor: impl AsFd) -> io::Result<OwnedFd> {
    let duplicate = fcntl(descriptor, FcntlArg::F_DUPFD_CLOEXEC(LOWEST_SCRIPT_FD))?;
    // SAFETY: the descriptor was made just now, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(duplicate) })
}
