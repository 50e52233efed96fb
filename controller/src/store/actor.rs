//! Who makes a change. The actor is recorded in the audit trail.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use lastrites_model::api::{ApiKey, Code, KeyName, KeyState, NamespaceName, Problem};
use lastrites_model::{NodeId, RunId, Time};

use super::keys::KeyHash;
use super::{Conn, keys, namespaces};
use crate::error::Result;

#[derive(Debug, Clone)]
pub(crate) enum Actor {
    Key(Arc<Caller>),
    /// A CI job that has shown a valid ID token: the name of its issuer, and its repository and run.
    Job(KeyName, String, IpAddr),
    Node(NodeId, IpAddr),
    /// A peer without an API key or join token that the controller knows.
    Anonymous(IpAddr),
    /// An administration command that opened the database directly.
    DataDirectory,
    Controller,
}

/// The sender of a request to the API or the console.
#[derive(Debug, Clone)]
pub(crate) struct Caller {
    /// The key as it was when the request arrived.
    pub(crate) key: ApiKey,
    pub(crate) key_hash: KeyHash,
    pub(crate) from: IpAddr,
    /// The namespace that the request has selected. Only `service::access` decides whether the key may use it.
    pub(crate) namespace: NamespaceName,
    pub(crate) precondition: Option<Precondition>,
    /// Each transaction is rolled back. Only for a use case that has no effect outside its transaction.
    pub(crate) is_dry_run: bool,
}

/// Limits a request to one change, and to the state that a person has seen. `service::preconditions` enforces it.
#[derive(Debug, Clone)]
pub(crate) struct Precondition {
    /// Only the first request with this id makes its change.
    pub(crate) submission: String,
    /// Until when the request could be sent again.
    pub(crate) expires_at: Time,
    /// A subject, and the revision that it must still have.
    pub(crate) unchanged: Option<(Subject, String)>,
}

/// What a person decides about.
#[derive(Debug, Clone)]
pub(crate) enum Subject {
    /// A node, or one of its runs.
    Node(NodeId, Option<RunId>),
    Key(KeyName),
}

impl Actor {
    /// Where a refusal is recorded. It must not write the caller's text into a namespace that the caller may not use.
    pub(crate) fn audited_in(&self) -> NamespaceName {
        let Self::Key(caller) = self else { return NamespaceName::default() };
        if caller.key.may_use(&caller.namespace) { &caller.namespace } else { &caller.key.namespace }.clone()
    }

    pub(super) fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Key(caller) => Some(caller.from),
            Self::Job(_, _, from) | Self::Node(_, from) | Self::Anonymous(from) => Some(*from),
            Self::DataDirectory | Self::Controller => None,
        }
    }
}

impl Caller {
    pub(crate) fn new(key: ApiKey, key_hash: KeyHash, from: IpAddr, namespace: NamespaceName) -> Self {
        Self { key, key_hash, from, namespace, precondition: None, is_dry_run: false }
    }

    pub(crate) fn for_dry_run(&self) -> Arc<Self> {
        Arc::new(Self { is_dry_run: true, ..self.clone() })
    }

    /// Fails if the key has been revoked or has expired since the request arrived.
    pub(crate) async fn verify(&self, conn: &mut Conn, now: Time) -> Result<()> {
        let state = keys::with_hash(conn, &self.key_hash, now).await?.map_or(KeyState::Revoked, |key| key.state);
        Ok(self.refuse_unless_active(state)?)
    }

    pub(crate) fn refuse_unless_active(&self, state: KeyState) -> Result<(), Problem> {
        let why = match state {
            KeyState::Active => return Ok(()),
            KeyState::Expired => "has expired",
            KeyState::Revoked | KeyState::Unrecognized(_) => "has been revoked",
        };
        Err(Problem::new(Code::Unauthorized, format!("the API key {} {why}", self.key.name))
            .hint("An admin can create another with `lastrites key create`."))
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(caller) => match &caller.key.identity {
                Some(identity) => Self::Job(caller.key.name.clone(), identity.clone(), caller.from).fmt(f),
                None => write!(f, "key:{}", namespaces::qualified(&caller.key.namespace, &caller.key.name)),
            },
            Self::Job(issuer, identity, _) => write!(f, "oidc:{issuer} {identity}"),
            Self::Node(id, _) => id.fmt(f),
            Self::Anonymous(_) => f.write_str("anonymous"),
            Self::DataDirectory => f.write_str("data-folder"),
            Self::Controller => f.write_str("controller"),
        }
    }
}
