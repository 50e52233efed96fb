//! Looks up users and hosts in a statically linked program, which cannot use the host's NSS modules.
//!
//! A static glibc still tries to load the modules, and crashes in some, such as systemd's. So glibc is restricted to
//! its built-in sources, and the host's `getent` and `id` look up everything else.

use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::process::{Command, Output, Stdio};

use nix::unistd::{Gid, Uid, User};

use crate::environment::login_path;

const IS_STATIC: bool = cfg!(target_feature = "crt-static");
/// The exit code of `getent` for a missing entry.
const NOT_FOUND: i32 = 2;

/// A program that may be statically linked must call this before its first lookup of a user or a host.
#[cfg_attr(target_env = "gnu", expect(unsafe_code, reason = "no crate wraps this glibc function"))]
pub fn restrict_nss_lookups() {
    #[cfg(target_env = "gnu")]
    if IS_STATIC {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
        }
        let files = [c"passwd", c"group", c"initgroups"].map(|database| (database, c"files"));
        for (database, sources) in files.into_iter().chain([(c"hosts", c"files dns")]) {
            // SAFETY: both strings are NUL-terminated and static.
            unsafe { __nss_configure_lookup(database.as_ptr(), sources.as_ptr()) };
        }
    }
}

/// Looks up a user that only an NSS module knows, such as an LDAP user. `wanted` is a name or a numeric uid.
pub(crate) fn user(wanted: &str) -> io::Result<Option<User>> {
    match run_host_program("getent", &["passwd", "--", wanted])? {
        Some(output) if output.status.code() != Some(NOT_FOUND) => parse_output(&output, parse_user).map(Some),
        _ => Ok(None),
    }
}

/// All of a user's groups, or `None` if the caller should use its own lookup.
pub(crate) fn groups(name: &str) -> io::Result<Option<Vec<Gid>>> {
    let parse = |line: &str| line.split(' ').map(|gid| gid.parse().ok().map(Gid::from_raw)).collect();
    run_host_program("id", &["-G", "--", name])?.map(|output| parse_output(&output, parse)).transpose()
}

/// Returns `None` if this program is dynamically linked, or if the host does not have `program`.
fn run_host_program(program: &str, arguments: &[&str]) -> io::Result<Option<Output>> {
    if !IS_STATIC {
        return Ok(None);
    }
    match Command::new(program).args(arguments).env("PATH", login_path()).stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        output => output.map(Some),
    }
}

fn parse_output<T>(output: &Output, parse: impl FnOnce(&str) -> Option<T>) -> io::Result<T> {
    let text = String::from_utf8_lossy(&output.stdout);
    text.lines().next().filter(|_| output.status.success()).and_then(parse).ok_or_else(|| {
        let stderr = String::from_utf8_lossy(&output.stderr);
        io::Error::other(format!(
            "the lookup on the host returned no usable result ({}) {}",
            output.status,
            stderr.trim()
        ))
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
