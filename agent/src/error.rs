//! Why a command of the agent cannot go on, and the exit code for each cause.

use std::io;
use std::path::PathBuf;

use lastrites_protocol::InvalidToken;

use crate::link::Failure;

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
        "the node joined as instance {joined:?}, and would start as {now:?}, which is another node: to keep it, set LASTRITES_AGENT_INSTANCE_ID={joined:?} in /etc/lastrites/agent.env; to join anew, run `lastrites-agent uninstall` first"
    )]
    OtherInstance { joined: String, now: String },
    #[error("{0}")]
    Introduction(String),
    #[error("{0}")]
    Signers(String),
    #[error("there is no state folder at {0}: start `lastrites-agent run`, or pass --state-dir")]
    NoStateFolder(PathBuf),
    #[error("another agent is already using the state folder {0}: stop it, or pass --state-dir")]
    InUse(PathBuf),
    #[error("the state folder {path} has format {found}, which is newer than this agent reads: upgrade the agent")]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("{path} is damaged ({why}): restore it, or remove the state folder to join anew")]
    Damaged { path: PathBuf, why: String },
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
    #[error("cannot join: {0}")]
    CannotJoin(Failure),
    #[error(
        "this node was forgotten by its controller: to join as a new node, start the agent with a new token from `lastrites token create`"
    )]
    Forgotten,
    #[error("the controller has not sent this node its vars yet: see `lastrites-agent status`")]
    NoVars,
    #[error("timed out waiting for the var {0:?}: set it with `lastrites node set NODE --var {0}=VALUE`")]
    VarTimeout(String),
    #[error("`systemctl {arguments}` failed: {why}")]
    Systemctl { arguments: String, why: String },
    #[error("cannot {verb} the agent: {why}")]
    Unfit { verb: &'static str, why: &'static str },
}

impl Error {
    /// For `map_err`. `action` follows the word "cannot".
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
            | Self::Introduction(_)
            | Self::Signers(_)
            | Self::NoStateFolder(_)
            | Self::InUse(_)
            | Self::NewerFormat { .. }
            | Self::Damaged { .. }
            | Self::Io { .. }
            | Self::Systemctl { .. }
            | Self::Unfit { .. }
            | Self::CannotJoin(_) => 2,
            Self::Forgotten | Self::NoVars => 4,
        }
    }
}
