//! The environment that a command over SSH gets: from sshd, then `pam_systemd`, then `pam_env`.
//!
//! The agent is static and cannot load PAM's modules, so their files are read here.

mod pam_env;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::unistd::{Uid, User};

const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// A script must be able to trust these, also in their absence, as of a successor.
const OWN_PREFIX: &str = "LASTRITES_";
/// The kernel's limit on one `NAME=value`, with its closing NUL.
const VARIABLE_LIMIT: usize = 128 << 10;

pub(crate) type Environment = BTreeMap<String, OsString>;

/// `None` stands for this process's uid, when that has no entry.
pub(crate) fn of_login(user: Option<User>) -> Environment {
    let (uid, name, home, shell) = match user {
        Some(user) => (user.uid, user.name, user.dir, user.shell),
        None => (Uid::effective(), Uid::effective().to_string(), "/".into(), "/bin/sh".into()),
    };
    let mut environment = Environment::from([
        ("PATH".into(), USUAL_PATH.into()),
        ("HOME".into(), home.into()),
        ("USER".into(), name.clone().into()),
        ("LOGNAME".into(), name.into()),
        ("SHELL".into(), shell.into()),
    ]);
    let from_sshd = environment.clone();
    add_runtime_folder(uid, &mut environment);
    // Where there is no /etc/default/locale, the login shell reads this one.
    pam_env::read_assignments(&read("/etc/locale.conf"), &mut environment);
    pam_env::read_rules(&read("/etc/security/pam_env.conf"), &mut environment);
    for file in ["/etc/environment", "/etc/default/locale"] {
        pam_env::read_assignments(&read(file), &mut environment);
    }
    // One bad line in a host's file must not keep every step from starting.
    environment.retain(|name, value| !name.starts_with(OWN_PREFIX) && check_variable(name, value).is_ok());
    for (name, value) in from_sshd {
        if environment.get(&name).is_none_or(|value| value.is_empty()) {
            environment.insert(name, value);
        }
    }
    environment
}

/// The `PATH` that a script has unless it is given another.
pub fn login_path() -> String {
    let user = User::from_uid(Uid::effective()).ok().flatten();
    of_login(user).get("PATH").map_or(USUAL_PATH.into(), |path| path.to_string_lossy().into_owned())
}

/// `exec` would refuse these too, but without saying which variable is at fault.
pub(crate) fn check_variable(name: &str, value: &OsString) -> Result<(), String> {
    if value.as_encoded_bytes().contains(&0) {
        return Err(format!("the variable {name} holds a NUL byte"));
    }
    if name.len() + value.len() + 2 > VARIABLE_LIMIT {
        return Err(format!("the variable {name} is past the kernel's limit of 128 KiB"));
    }
    Ok(())
}

/// The folder is there while the user has a session or lingers, which is when it has services to talk to.
fn add_runtime_folder(uid: Uid, environment: &mut Environment) {
    let folder = format!("/run/user/{uid}");
    if fs::symlink_metadata(&folder).is_ok_and(|found| found.is_dir() && found.uid() == uid.as_raw()) {
        if Path::new(&folder).join("bus").exists() {
            environment.insert("DBUS_SESSION_BUS_ADDRESS".into(), format!("unix:path={folder}/bus").into());
        }
        environment.insert("XDG_RUNTIME_DIR".into(), folder.into());
    }
}

fn read(file: &str) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uid_with_no_entry_still_has_a_login_environment() {
        let environment = of_login(None);
        assert_eq!(environment["HOME"], "/");
        assert_eq!(environment["USER"], *Uid::effective().to_string());
    }
}
