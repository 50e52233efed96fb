//! Look-ups of users and hosts in a static program, which cannot use the host's NSS modules.
//!
//! A static glibc tries to load them all the same, and crashes in some, such as systemd's. So it is
//! held to the sources that it has built in, and the host's own programs are asked for the rest.

use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::process::{Command, Output, Stdio};

use nix::unistd::{Gid, Uid, User};

use crate::login_path;

const IS_STATIC: bool = cfg!(target_feature = "crt-static");
/// How `getent` says that there is no such entry.
const NOT_FOUND: i32 = 2;

/// A program that may be built static must call this before its first look-up.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "no crate wraps this call of glibc's"))]
pub fn confine_look_ups() {
    #[cfg(target_env = "gnu")]
    if IS_STATIC {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        let files = [c"passwd", c"group", c"initgroups"].map(|database| (database, c"files"));
        for (database, sources) in files.into_iter().chain([(c"hosts", c"files dns")]) {
            // SAFETY: both strings end in a NUL, and live for ever.
            unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
        }
    }
}

/// A user whom only a module knows, as one from LDAP. `wanted` is a name or a numeric uid.
pub(crate) fn user(wanted: &str) -> io::Result<Option<User>> {
    match ask("getent", &["passwd", "--", wanted])? {
        Some(answer) if answer.status.code() != Some(NOT_FOUND) => read(&answer, parse_user).map(Some),
        _ => Ok(None),
    }
}

/// All of a user's groups, or `None` if this program's own look-up is the best that there is.
pub(crate) fn groups(name: &str) -> io::Result<Option<Vec<Gid>>> {
    let parse = |line: &str| line.split(' ').map(|gid| gid.parse().ok().map(Gid::from_raw)).collect();
    ask("id", &["-G", "--", name])?.map(|answer| read(&answer, parse)).transpose()
}

/// `None` if there is no need to ask, or no such program.
fn ask(program: &str, arguments: &[&str]) -> io::Result<Option<Output>> {
    if !IS_STATIC {
        return Ok(None);
    }
    match Command::new(program).args(arguments).env("PATH", login_path()).stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        answer => answer.map(Some),
    }
}

fn read<T>(answer: &Output, parse: impl FnOnce(&str) -> Option<T>) -> io::Result<T> {
    let text = String::from_utf8_lossy(&answer.stdout);
    text.lines().next().filter(|_| answer.status.success()).and_then(parse).ok_or_else(|| {
        let why = String::from_utf8_lossy(&answer.stderr);
        io::Error::other(format!("the host gave no usable answer ({}) {}", answer.status, why.trim()))
    })
}

fn parse_user(line: &str) -> Option<User> {
    let [name, _, uid, gid, _, home, shell] = line.split(':').collect::<Vec<_>>()[..] else { return None };
    Some(User {
        name: name.to_owned(),
        passwd: CString::default(),
        uid: Uid::from_raw(uid.parse().ok()?),
        gid: Gid::from_raw(gid.parse().ok()?),
        gecos: CString::default(),
        dir: home.into(),
        shell: shell.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_with_no_uid_is_not_taken_for_root() {
        assert_eq!(parse_user("app:x:7:8:App:/srv:/bin/sh").unwrap().uid.as_raw(), 7);
        assert_eq!(parse_user("app:x::8:App:/srv:/bin/sh"), None);
        assert_eq!(parse_user("app:x:7:8"), None);
    }
}
