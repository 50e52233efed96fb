//! Who a script runs as, and the environment that a login would give them.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::{fs, io};

use nix::unistd::{Gid, Uid, User, getgrouplist};

use crate::nss;

const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub(crate) type Environment = BTreeMap<String, OsString>;

pub(crate) struct Account {
    /// `None` when the script runs as this process does.
    pub(crate) switch_to: Option<Ids>,
    pub(crate) environment: Environment,
}

#[derive(Clone)]
pub(crate) struct Ids {
    pub(crate) uid: Uid,
    pub(crate) gid: Gid,
    pub(crate) groups: Vec<Gid>,
}

impl Account {
    /// `wanted` is a name or a numeric uid.
    pub(crate) fn find(wanted: Option<&str>) -> Result<Self, String> {
        let ours = Uid::effective();
        let Some(wanted) = wanted.filter(|wanted| *wanted != ours.to_string()) else {
            // Containers often run under a uid that has no entry.
            let user = User::from_uid(ours).ok().flatten();
            return Ok(Self { switch_to: None, environment: login_environment(user) });
        };
        let user = look_up(wanted)
            .map_err(|error| format!("cannot look up the user {wanted:?}: {error}"))?
            .ok_or_else(|| format!("there is no user {wanted:?} on this host"))?;
        let switch_to = if user.uid == ours {
            None
        } else if ours.is_root() {
            Some(ids(&user).map_err(|error| format!("cannot list {wanted:?}'s groups: {error}"))?)
        } else {
            return Err(format!("only root can run a step as {wanted:?}, and this is uid {ours}"));
        };
        Ok(Self { switch_to, environment: login_environment(Some(user)) })
    }

    pub(crate) fn search_path(&self) -> &OsStr {
        self.environment.get("PATH").map(OsString::as_os_str).unwrap_or_default()
    }
}

fn look_up(wanted: &str) -> io::Result<Option<User>> {
    let user = match (User::from_name(wanted)?, wanted.parse()) {
        (None, Ok(uid)) => User::from_uid(Uid::from_raw(uid))?,
        (user, _) => user,
    };
    if user.is_some() { Ok(user) } else { nss::user(wanted) }
}

fn ids(user: &User) -> io::Result<Ids> {
    let groups = match nss::groups(&user.name)? {
        Some(groups) => groups,
        None => getgrouplist(&CString::new(user.name.as_str())?, user.gid)?,
    };
    Ok(Ids { uid: user.uid, gid: user.gid, groups })
}

fn login_environment(user: Option<User>) -> Environment {
    let (name, home, shell) = match user {
        Some(user) => (user.name, user.dir, user.shell),
        None => (Uid::effective().to_string(), "/".into(), "/bin/sh".into()),
    };
    Environment::from([
        ("PATH".into(), login_path().into()),
        ("HOME".into(), home.into()),
        ("USER".into(), name.clone().into()),
        ("LOGNAME".into(), name.into()),
        ("SHELL".into(), shell.into()),
    ])
}

/// The `PATH` that a script has unless it is given another.
pub fn login_path() -> String {
    path_in(&fs::read_to_string("/etc/environment").unwrap_or_default()).unwrap_or(USUAL_PATH).to_owned()
}

/// Nothing expands variables in `/etc/environment`, so a `PATH=$PATH:…` there is passed over: taken
/// as written, it would hide every system command.
fn path_in(environment_file: &str) -> Option<&str> {
    let value = environment_file.lines().rev().find_map(|line| {
        let line = line.trim();
        line.strip_prefix("export ").unwrap_or(line).strip_prefix("PATH=")
    })?;
    Some(value.trim_matches(['"', '\''])).filter(|path| !path.is_empty() && !path.contains('$'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_path_in_the_system_environment_counts() {
        assert_eq!(path_in("PATH=/a\nexport PATH=\"/b:/c\"\n#PATH=/d\nMANPATH=/e"), Some("/b:/c"));
    }

    #[test]
    fn a_path_that_would_find_nothing_is_passed_over() {
        for file in ["LANG=C", "PATH=\"\"", "PATH=$PATH:/opt/bin"] {
            assert_eq!(path_in(file), None, "{file}");
        }
    }

    #[test]
    fn a_uid_with_no_entry_still_has_a_login_environment() {
        let environment = login_environment(None);
        assert_eq!(environment["HOME"], "/");
        assert_eq!(environment["USER"], *Uid::effective().to_string());
    }
}
