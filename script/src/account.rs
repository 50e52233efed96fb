//! Looks up the user that a script runs as.

use std::ffi::{CString, OsStr, OsString};
use std::io;

use nix::unistd::{Gid, Uid, User, getgrouplist};

use crate::environment::{self, Environment};
use crate::nss;

pub(crate) struct Account {
    /// `None` if the script runs as the same user as this process.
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
    /// `wanted` is a user name or a numeric uid. `None` means this process's user.
    pub(crate) fn find(wanted: Option<&str>) -> Result<Self, String> {
        let own_uid = Uid::effective();
        let Some(wanted) = wanted.filter(|wanted| *wanted != own_uid.to_string()) else {
            // Containers often run under a uid that has no passwd entry.
            let user = User::from_uid(own_uid).ok().flatten();
            return Ok(Self { switch_to: None, environment: environment::of_login(user) });
        };
        let user =
            look_up(wanted).map_err(|error| format!("cannot look up the user {wanted:?}: {error}"))?.ok_or_else(
                || format!("there is no user {wanted:?} on this host: create the user, or change the step's `user`"),
            )?;
        let switch_to = if user.uid == own_uid {
            None
        } else if own_uid.is_root() {
            Some(ids(&user).map_err(|error| format!("cannot list {wanted:?}'s groups: {error}"))?)
        } else {
            return Err(format!(
                "only root can run a step as {wanted:?}, but this process has uid {own_uid}: run it as root, or remove the step's `user`"
            ));
        };
        Ok(Self { switch_to, environment: environment::of_login(Some(user)) })
    }

    pub(crate) fn search_path(&self) -> &OsStr {
        self.environment.get("PATH").map(OsString::as_os_str).unwrap_or_default()
    }
}

/// The uid for a user name or a numeric uid.
pub(crate) fn uid_of(wanted: &str) -> Option<u32> {
    look_up(wanted).ok().flatten().map(|user| user.uid.as_raw()).or(wanted.parse().ok())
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
