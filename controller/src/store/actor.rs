//! On whose behalf a change is made.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use lastrites_model::api::{ApiKey, Code, KeyState, Node, Problem, Role};
use lastrites_model::{Labels, NodeId, Secret, Time};

use super::{Conn, keys};
use crate::error::Result;

#[derive(Debug, Clone)]
pub(crate) enum Actor {
    Key(Arc<Caller>),
    Node(NodeId, IpAddr),
    /// One who has no key or token that the controller knows.
    Anonymous(IpAddr),
    /// Whoever has opened the database with a command of their own.
    DataFolder,
    Controller,
}

#[derive(Debug)]
pub(crate) struct Caller {
    /// As it was when the request came.
    pub(crate) key: ApiKey,
    pub(crate) secret: Secret<Vec<u8>>,
    pub(crate) from: IpAddr,
}

impl Actor {
    pub(super) fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Key(caller) => Some(caller.from),
            Self::Node(_, from) | Self::Anonymous(from) => Some(*from),
            Self::DataFolder | Self::Controller => None,
        }
    }

    pub(crate) fn role(&self) -> Option<Role> {
        if let Self::Key(caller) = self { Some(caller.key.role) } else { None }
    }

    /// The labels that a node must have for it. None confines only a key.
    pub(crate) fn selector(&self) -> &Labels {
        static NONE: Labels = Labels::new();
        if let Self::Key(caller) = self { &caller.key.selector } else { &NONE }
    }

    /// Never "unknown node", which `--missing-ok` would take for success.
    pub(crate) fn may_reach(&self, node: &Node) -> Result<(), Problem> {
        if self.selector().iter().all(|(name, value)| node.labels.get(name) == Some(value)) {
            return Ok(());
        }
        Err(Problem::new(Code::Forbidden, format!("{} is outside the selector of {self}", node.id)))
    }
}

impl Caller {
    /// Fails once its key is revoked or has expired.
    pub(crate) async fn vouch(&self, conn: &mut Conn, now: Time) -> Result<()> {
        let state = keys::with_secret(conn, &self.secret, now).await?.map_or(KeyState::Revoked, |key| key.state);
        Ok(self.refuse_unless_active(state)?)
    }

    pub(crate) fn refuse_unless_active(&self, state: KeyState) -> Result<(), Problem> {
        let why = match state {
            KeyState::Active => return Ok(()),
            KeyState::Expired => "has expired",
            KeyState::Revoked | KeyState::Unrecognized(_) => "has been revoked",
        };
        Err(Problem::new(Code::Unauthorized, format!("the API key {} {why}", self.key.name))
            .hint("An admin makes another with `lastrites key create`."))
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(caller) => write!(f, "key:{}", caller.key.name),
            Self::Node(id, _) => id.fmt(f),
            Self::Anonymous(_) => f.write_str("anonymous"),
            Self::DataFolder => f.write_str("data-folder"),
            Self::Controller => f.write_str("controller"),
        }
    }
}
