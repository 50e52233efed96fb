//! Builds the environment that a command would get over SSH: from sshd, then `pam_systemd`, then `pam_env`.
//!
//! The agent is statically linked and cannot load PAM modules, so this module reads their configuration files.

mod pam_env;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{Uid, User};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The host's files cannot set variables with this prefix, because a script must be able to trust them. Even their
/// absence has a meaning, for example that the node has no successor.
const RESERVED_PREFIX: &str = "LASTRITES_";
/// The kernel's limit on one `NAME=value`, including its terminating NUL.
const VARIABLE_LIMIT: usize = 128 << 10;

pub(crate) type Environment = BTreeMap<String, OsString>;

/// `None` means this process's uid, when that uid has no passwd entry.
pub(crate) fn of_login(user: Option<User>) -> Environment {
    let (uid, name, home, shell) = match user {
        Some(user) => (user.uid, user.name, user.dir, user.shell),
        None => (Uid::effective(), Uid::effective().to_string(), "/".into(), "/bin/sh".into()),
    };
    let mut environment = Environment::from([
        ("PATH".into(), DEFAULT_PATH.into()),
        ("HOME".into(), home.into()),
        ("USER".into(), name.clone().into()),
        ("LOGNAME".into(), name.into()),
        ("SHELL".into(), shell.into()),
    ]);
    let from_sshd = environment.clone();
    add_runtime_dir(uid, &mut environment);
    // On hosts without /etc/default/locale, the login shell reads this file.
    pam_env::read_assignments(&read_or_empty("/etc/locale.conf"), &mut environment);
    pam_env::read_rules(&read_or_empty("/etc/security/pam_env.conf"), &mut environment);
    for file in ["/etc/environment", "/etc/default/locale"] {
        pam_env::read_assignments(&read_or_empty(file), &mut environment);
    }
    // One invalid line in a host's file must not prevent every step from starting.
    environment.retain(|name, value| !name.starts_with(RESERVED_PREFIX) && check_variable(name, value).is_ok());
    for (name, value) in from_sshd {
        if environment.get(&name).is_none_or(|value| value.is_empty()) {
            environment.insert(name, value);
        }
    }
    environment
}

/// The default `PATH` of a script that runs as this process's user.
pub fn login_path() -> String {
    let user = User::from_uid(Uid::effective()).ok().flatten();
    of_login(user).get("PATH").map_or(DEFAULT_PATH.into(), |path| path.to_string_lossy().into_owned())
}

/// `exec` would reject these variables too, but without naming the variable.
pub(crate) fn check_variable(name: &str, value: &OsString) -> Result<(), String> {
    if value.as_encoded_bytes().contains(&0) {
        return Err(format!("the variable {name} contains a NUL byte: remove it"));
    }
    if name.len() + value.len() + 2 > VARIABLE_LIMIT {
        return Err(format!("the variable {name} is over the kernel's limit of 128 KiB: shorten it"));
    }
    Ok(())
}

/// The directory exists while the user has a session or lingers, which is when the user's services are running.
fn add_runtime_dir(uid: Uid, environment: &mut Environment) {
    let dir = format!("/run/user/{uid}");
    if fs::symlink_metadata(&dir).is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == uid.as_raw()) {
        if Path::new(&dir).join("bus").exists() {
            environment.insert("DBUS_SESSION_BUS_ADDRESS".into(), format!("unix:path={dir}/bus").into());
        }
        environment.insert("XDG_RUNTIME_DIR".into(), dir.into());
    }
}

fn read_or_empty(file: &str) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uid_without_a_passwd_entry_still_has_a_login_environment() {
        let environment = of_login(None);
        assert_eq!(environment["HOME"], "/");
        assert_eq!(environment["USER"], *Uid::effective().to_string());
    }
}
