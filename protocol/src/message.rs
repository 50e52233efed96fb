//! Every message on the link. A link begins like this:
//!
//! ```text
//! agent                        controller
//!   Hello, Introduce     ──▶
//!   History              ──▶                    if its Hello has the capability
//!                        ◀──   Hello
//!                        ◀──   TokenWanted      only for a key that it does not know
//!   Join                 ──▶
//!                        ◀──   Welcome, or Refused and the end
//!   Report               ──▶
//!                        ◀──   Assignment       and again on every change
//! ```
//!
//! `Hello`, `Introduce` and `History` are sent before the peer's version is known, so they are always
//! bincode and never gain fields. Later messages use the [encoding](Hello::common_encoding) that both sides know.
//!
//! From then on the controller sends `Start`, `Cancel` and `Ping`. For each attempt that is open,
//! the agent sends `Started`, its `Output` from offset 0, and `Finished`. It does so again on every
//! new link until the controller has answered `Recorded`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::frame::{Frame, Message, frame};
use crate::{
    Address, AttemptId, BootId, DecodeError, Encoding, JournalId, NodeId, Outcome, PublicKey, Secret, StepContext,
    StepName, TokenId, Vars,
};

macro_rules! messages {
    ($(#[$doc:meta])* $direction:ident { $($(#[$note:meta])* $kind:literal => $name:ident($body:ty),)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub enum $direction {
            $($(#[$note])* $name($body),)*
        }

        impl Message for $direction {
            fn to_frame(&self, encoding: Encoding) -> Vec<u8> {
                match self {
                    $(Self::$name(body) => frame($kind, encoding, body),)*
                }
            }

            fn from_body(kind: u16, encoding: Encoding, body: &[u8]) -> Result<Frame<Self>, DecodeError> {
                Ok(match kind {
                    $($kind => Frame::Known(Self::$name(encoding.decode(body)?)),)*
                    _ => Frame::Unknown(kind),
                })
            }
        }
    };
}

messages! {
    /// From the agent.
    ToController {
        0 => Hello(Hello),
        /// The kind of a frame that the sender does not know.
        1 => Unsupported(u16),
        2 => Introduce(Introduce),
        3 => Join(Join),
        4 => Report(Report),
        /// Answers the `Ping` with the same number.
        5 => Pong(u64),
        /// The attempt is past the point of no return: it runs even if the agent dies now.
        6 => Started(AttemptId),
        7 => Output(Output),
        /// Comes after the last of the attempt's output.
        8 => Finished(Finished),
        /// The host is powering off, and asks for its own teardown. Answered by `Farewell`.
        9 => ShuttingDown(()),
        10 => History(History),
        /// The system is going down while this attempt, which expects a disconnect, still runs.
        /// Answered by `Proceed`.
        11 => GoingDown(AttemptId),
        /// Answers the `CheckSyntax` with the same number.
        12 => SyntaxChecked(SyntaxChecked),
    }
}

messages! {
    /// From the controller.
    ToAgent {
        0 => Hello(Hello),
        /// The kind of a frame that the sender does not know.
        1 => Unsupported(u16),
        2 => TokenWanted(()),
        3 => Welcome(NodeId),
        4 => Refused(Refusal),
        5 => Assignment(Assignment),
        6 => Ping(u64),
        7 => Start(StartRequest),
        /// Answers `Started` or `GoingDown` for an order with `expect_disconnect`, once that is in
        /// the store.
        8 => Proceed(AttemptId),
        /// End the attempt if it runs. It is answered by its `Finished`.
        9 => Cancel(AttemptId),
        /// The attempt's output and result are in the store. Only its tombstone need stay.
        10 => Recorded(AttemptId),
        /// Nothing more will be ordered for this shutdown. Says how it went, for the agent's log.
        11 => ShutdownEnded(String),
        /// To be on the node's disk before it answers anything that follows.
        12 => Checkpoint(Checkpoint),
        13 => CheckSyntax(CheckSyntax),
    }
}

/// The first frame each way. Its kind and its fields never change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub min_version: u32,
    pub max_version: u32,
    /// Optional abilities, by name. Unknown names are passed over.
    pub capabilities: Vec<String>,
    /// The sender's release, for people to read.
    pub release: String,
}

impl Hello {
    /// The agent sends `History`, and keeps each `Checkpoint`.
    pub const HISTORY: &str = "history";
    /// The agent answers `CheckSyntax`.
    pub const CHECK_SYNTAX: &str = "check-syntax";

    pub fn ours() -> Self {
        let capabilities = [Self::HISTORY, Self::CHECK_SYNTAX].map(str::to_owned).into();
        Self { min_version: 1, max_version: 2, capabilities, release: env!("CARGO_PKG_VERSION").into() }
    }

    pub fn can(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|name| name == capability)
    }

    /// The encoding of the newest protocol version that both sides support, if there is one.
    pub fn common_encoding(&self, other: &Self) -> Option<Encoding> {
        let newest = self.max_version.min(other.max_version);
        let encoding = if newest >= 2 { Encoding::MessagePack } else { Encoding::Bincode };
        (newest >= self.min_version.max(other.min_version)).then_some(encoding)
    }
}

/// Who the node says it is. All of it is untrusted text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Introduce {
    pub name: String,
    pub instance_id: String,
    /// cloud-init's name for the cloud. Instance ids are unique only within one.
    pub cloud: Option<String>,
}

impl Introduce {
    /// The most bytes in any one field.
    pub const FIELD_LIMIT: usize = 255;

    /// Each field must fit an environment variable, and be something that an operator can type.
    pub fn check(&self) -> Result<(), String> {
        let cloud = self.cloud.as_ref().map(|cloud| ("cloud", cloud));
        for (what, text) in [("name", &self.name), ("instance id", &self.instance_id)].into_iter().chain(cloud) {
            if text.trim().is_empty() {
                return Err(format!("the node's {what} is empty"));
            }
            if text.len() > Self::FIELD_LIMIT {
                return Err(format!("the node's {what} is past the limit of {} bytes", Self::FIELD_LIMIT));
            }
            if text.contains('\0') {
                return Err(format!("the node's {what} holds a NUL byte"));
            }
        }
        Ok(())
    }
}

/// What a controller needs in order to tell the host from a copy, and to notice what a restore lost.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub boot: BootId,
    pub journal: JournalId,
    /// The node whose state folder it started on, if it may be that host, and could not stay that node.
    pub possible_original: Option<NodeId>,
    /// The last that it was sent under this key.
    pub checkpoint: Option<Checkpoint>,
}

/// The little of its controller's records that a node keeps, for the day that they are restored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The node's when it was sent. A copy of the state folder takes this with it.
    pub boot: BootId,
    /// Milliseconds since the Unix epoch, by the controller's clock.
    pub joined_at_ms: i64,
    #[serde(rename = "round")]
    pub generation: u32,
    /// How often that round's teardown has been set going. A controller that counts fewer has lost
    /// the record of one.
    pub teardown_passes: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Join {
    pub token: TokenId,
    pub secret: Secret<[u8; 32]>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub cause: RefusalCause,
    /// Says what happened and what to do, for the agent's log.
    pub message: String,
}

/// What the agent should do about a refusal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RefusalCause {
    /// The token is wrong, expired, used up or revoked, or does not admit this name.
    Token,
    /// An operator has shut this key out. Never dial with it again.
    Forgotten,
    /// The key is another host's. Make a new one, empty the journal, and join as a new node.
    Clone,
    /// Anything else. Dial again later.
    Other,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// What the node knows when a link begins. The agent takes it after its last link has closed, so
/// an order that is not in it never arrives.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub boot: BootId,
    pub journal: JournalId,
    /// The highest round that the agent has been told of. See [`StartRequest::generation`].
    pub generation: u32,
    /// The whole journal, oldest first.
    pub entries: Vec<Entry>,
    pub host: HostDetails,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub attempt: AttemptId,
    pub generation: Option<u32>,
    /// As its script saw it.
    pub reason: String,
    /// The boot in which it was ordered.
    pub boot: BootId,
    /// Seconds since it was ordered, by the boot's own clock. Zero for an earlier boot.
    pub age_secs: u64,
    /// Set once the controller has answered `Recorded`. Without it the attempt is open, and its
    /// output and `Finished` follow on this link.
    pub outcome: Option<Outcome>,
}

/// Untrusted text, for telling hosts apart.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostDetails {
    pub hostname: String,
    pub machine_id: Option<String>,
    pub addresses: Vec<String>,
    pub macs: Vec<String>,
}

/// Everything that a node keeps on disk about its job. Each one replaces the last.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// Where the controller is to be found from now on, and the keys that it may show there.
    pub addresses: Vec<Address>,
    pub host_keys: Vec<PublicKey>,
    pub generation: u32,
    pub runbook: String,
    pub runbook_version: u32,
    /// The runbook's node steps, in order.
    pub steps: Vec<AssignedStep>,
    /// The runbook's defaults, overlaid with the node's own.
    pub vars: Vars,
    /// Set if the node is to tear itself down when it powers off.
    pub on_shutdown: Option<ShutdownAssignment>,
}

/// What a node needs besides, to run its steps with no controller.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShutdownAssignment {
    pub node_name: String,
    pub successor: Option<NodeId>,
    /// Steps that this round's teardown has done or passed over. The journal may not know them all.
    #[serde(rename = "behind")]
    pub completed: Vec<StepName>,
    /// Steps whose outcome is unknown.
    pub unknown: Vec<StepName>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignedStep {
    /// A [`StepBody`](crate::StepBody).
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
    pub timeout_ms: u64,
    pub retries: u32,
    pub repeatable: bool,
    /// The run goes on if it fails.
    pub may_fail: bool,
}

/// An order to start one attempt.
///
/// If the journal has the attempt, the agent answers from that. Otherwise it starts the attempt
/// only if `boot` and `journal` are its own, since only then does a missing record prove that the
/// attempt never began. If they are not, the outcome is `Lost`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartRequest {
    pub attempt: AttemptId,
    pub boot: BootId,
    pub journal: JournalId,
    /// Set for a step of a teardown. A node's round goes up when it is revived or its teardown is
    /// restarted, so that what was done in an earlier round no longer counts.
    pub generation: Option<u32>,
    /// A [`StepBody`](crate::StepBody).
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
    /// Check that the step could start, and run its `check` in place of its script.
    pub rehearse: bool,
    pub timeout_ms: u64,
    /// The script may cut the link, so hold it back for a moment until `Proceed` shows that
    /// `Started` has arrived.
    pub expect_disconnect: bool,
    pub context: StepContext,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub attempt: AttemptId,
    /// Where these bytes begin in the attempt's kept output.
    pub offset: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finished {
    pub attempt: AttemptId,
    pub outcome: Outcome,
}

/// Has the node's own shell read scripts that a run will need, without running them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckSyntax {
    pub number: u64,
    /// Each is a [`StepBody`](crate::StepBody).
    pub bodies: Vec<serde_bytes::ByteBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SyntaxChecked {
    pub number: u64,
    /// The steps that cannot run, each with what its shell said.
    pub errors: Vec<(StepName, String)>,
}
