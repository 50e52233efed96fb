//! The errors of the agent's commands, and the exit code for each.

use std::io;
use std::path::PathBuf;

use lastrites_protocol::{InvalidToken, NodeId};

use crate::link::LinkError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "no token was given and none is stored: set LASTRITES_TOKEN or pass --token-file, with a token from `lastrites token create`"
    )]
    NoToken,
    #[error(transparent)]
    Token(#[from] InvalidToken),
    #[error("this host has no instance id from cloud-init and no machine id: pass --instance-id")]
    NoInstanceId,
    #[error(
        "the node joined as instance {joined:?}, but would now start as {now:?}, which is another node: to keep the node, set LASTRITES_AGENT_INSTANCE_ID={joined:?} in /etc/lastrites/agent.env; to join as a new node, run `lastrites-agent uninstall` first"
    )]
    OtherInstance { joined: String, now: String },
    /// The name, the instance id or a proxy variable is not valid.
    #[error("{0}")]
    InvalidSetting(String),
    #[error("{0}")]
    Signers(String),
    #[error("there is no state directory at {0}: start `lastrites-agent run`, or pass --state-dir")]
    NoStateDir(PathBuf),
    #[error("another agent is already using the state directory {0}: stop it, or pass --state-dir")]
    InUse(PathBuf),
    #[error(
        "the state directory {path} has format {found}, which is newer than this agent supports: upgrade the agent"
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("{path} is damaged ({reason}): restore it, or remove the state directory to join as a new node")]
    Damaged { path: PathBuf, reason: String },
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
    #[error("it would not be the node {0}")]
    NotTheSameNode(NodeId),
    #[error("cannot join: {0}")]
    CannotJoin(LinkError),
    #[error(
        "this node was forgotten by its controller: to join as a new node, start the agent with a new token from `lastrites token create`"
    )]
    Forgotten,
    #[error("the controller has not sent this node its vars yet: see `lastrites-agent status`")]
    NoVars,
    #[error("timed out waiting for the var {0:?}: set it with `lastrites node set NODE --var {0}=VALUE`")]
    VarTimeout(String),
    #[error("`systemctl {arguments}` failed: {reason}")]
    Systemctl { arguments: String, reason: String },
    #[error("cannot {verb} the agent: {reason}")]
    UnsupportedHost { verb: &'static str, reason: &'static str },
}

impl Error {
    /// For use with `map_err`. `action` must read well after the word "cannot".
    pub fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |source| Self::Io { action: action.into(), source }
    }

    pub fn exit_code(&self) -> u8 {
        match self {
            Self::VarTimeout(_) => 1,
            Self::NoToken
            | Self::Token(_)
            | Self::NoInstanceId
            | Self::OtherInstance { .. }
            | Self::InvalidSetting(_)
            | Self::Signers(_)
            | Self::NoStateDir(_)
            | Self::InUse(_)
            | Self::NewerFormat { .. }
            | Self::Damaged { .. }
            | Self::Io { .. }
            | Self::Systemctl { .. }
            | Self::UnsupportedHost { .. }
            | Self::NotTheSameNode(_)
            | Self::CannotJoin(_) => 2,
            Self::Forgotten | Self::NoVars => 4,
        }
    }
}
