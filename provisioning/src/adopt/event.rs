//! The progress that an adoption reports to its caller.

use std::fmt;

use super::host_result::HostResult;

/// An update about one host.
#[derive(Clone, Copy)]
pub enum AdoptEvent<'a> {
    Started(Phase),
    /// An untrusted line from the stderr of `ssh`, such as a banner that explains how to log in. Sent only
    /// during an interactive login.
    LoginOutput(&'a str),
    /// The last event for the host.
    Finished(&'a HostResult),
}

pub(super) type OnEvent<'a> = &'a dyn Fn(AdoptEvent<'_>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    LoggingIn,
    WaitingForLock,
    SendingAgent,
    Installing,
    WaitingForNode,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::LoggingIn => "logging in",
            Self::WaitingForLock => "waiting for another adoption of this machine",
            Self::SendingAgent => "sending the agent",
            Self::Installing => "installing",
            Self::WaitingForNode => "waiting for the node to connect",
        })
    }
}
