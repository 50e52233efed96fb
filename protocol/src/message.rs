//! Every message on the link. A link starts with this handshake:
//!
//! ```text
//! agent                        controller
//!   Hello, Introduce     ──▶
//!   History              ──▶                    if the agent's Hello lists the capability
//!                        ◀──   Hello
//!                        ◀──   TokenWanted      only if the node's key is unknown
//!   Join                 ──▶
//!                        ◀──   Welcome, or Refused and a disconnect
//!   Report               ──▶
//!                        ◀──   Assignment       and again on every change
//! ```
//!
//! `Hello`, `Introduce` and `History` are sent before the peer's version is known, so they are always
//! bincode and never gain fields. Later messages use the [encoding](Hello::common_encoding) that both sides know.
//!
//! After the handshake, the controller sends `Start`, `Cancel` and `Ping`. For each open attempt, the agent
//! sends `Started`, the `Output` from offset 0, and `Finished`. The agent sends them again on every new link
//! until the controller has replied with `Recorded`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::frame::{Frame, Message, frame};
use crate::upgrade::{AgentChunk, FetchAgent, Order, Staged, UpgradeId, UpgradeOutcome};
use crate::{
    AttemptId, BootId, DecodeError, Encoding, Endpoint, JournalId, NodeId, Outcome, PublicKey, Secret, StepContext,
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
        /// The reply to the `Ping` with the same number.
        5 => Pong(u64),
        /// The attempt has started, and continues even if the agent dies now.
        6 => Started(AttemptId),
        7 => Output(Output),
        /// Sent after all of the attempt's output.
        8 => Finished(Finished),
        /// The host is powering off, and the node requests its own teardown. The reply is `ShutdownEnded`.
        9 => ShuttingDown(()),
        10 => History(History),
        /// The system is shutting down while this attempt, which expects a disconnect, is still running. The
        /// reply is `Proceed`.
        11 => GoingDown(AttemptId),
        /// The reply to the `CheckSyntax` with the same number.
        12 => SyntaxChecked(SyntaxChecked),
        /// The host's metadata service has a notice for this host. It is sent again on every new link. For
        /// `Terminate`, the reply is `NoticeEnded`, unless the controller ignores the notice.
        13 => Notice(HostNotice),
        /// The cloud's id for the scaling group that the host's metadata places it in. Sent on every new link, and
        /// when it changes.
        14 => CloudGroup(Option<String>),
        /// Sent before `Report` by a new program that is being [tried](crate::upgrade). The controller sends the
        /// assignment, and does not count the connection as the node's link.
        15 => Trial(()),
        16 => FetchAgent(FetchAgent),
        17 => UpgradeReady(Staged),
        18 => UpgradeEnded((UpgradeId, UpgradeOutcome)),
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
        /// The reply to `Started` or `GoingDown` for an attempt with `expect_disconnect`, sent once that
        /// message is in the store.
        8 => Proceed(AttemptId),
        /// Stop the attempt if it is running. The reply is the attempt's `Finished`.
        9 => Cancel(AttemptId),
        /// The attempt's output and result are in the store. The agent may delete the output, but must keep a
        /// record of the attempt.
        10 => Recorded(AttemptId),
        /// No more steps will be started for this shutdown. Contains a summary for the agent's log.
        11 => ShutdownEnded(String),
        /// The agent must write this to disk before it replies to any later message.
        12 => Checkpoint(Checkpoint),
        13 => CheckSyntax(CheckSyntax),
        /// Nothing more will be done for the node's `Notice`. True if its teardown has succeeded.
        14 => NoticeEnded(bool),
        /// Replaces any [upgrade](crate::upgrade) that the agent is preparing.
        15 => Upgrade(Order),
        16 => AgentChunk(AgentChunk),
        /// True if the agent is to install the program now, and false if it is to discard it.
        17 => UpgradeDecided((UpgradeId, bool)),
        /// Asks whether the agent is now this program. The reply is `UpgradeEnded`.
        18 => CheckUpgrade(Staged),
    }
}

/// The first frame in each direction. Its kind and its fields never change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello {
    pub min_version: u32,
    pub max_version: u32,
    /// The names of optional features. Unknown names are ignored.
    pub capabilities: Vec<String>,
    /// The sender's release, for people to read.
    pub release: String,
}

impl Hello {
    /// The agent sends `History`, and stores each `Checkpoint`.
    pub const HISTORY: &str = "history";
    /// The agent supports `CheckSyntax`.
    pub const CHECK_SYNTAX: &str = "check-syntax";
    /// The agent supports an [`Endpoint::Https`].
    pub const WEBSOCKET: &str = "websocket";
    /// The agent supports `Upgrade`.
    pub const UPGRADE: &str = "upgrade";

    pub fn ours() -> Self {
        let capabilities =
            [Self::HISTORY, Self::CHECK_SYNTAX, Self::WEBSOCKET, Self::UPGRADE].map(str::to_owned).into();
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

/// The identity that the node claims. Every field is untrusted text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Introduce {
    pub name: String,
    pub instance_id: String,
    /// cloud-init's name for the cloud. Instance ids are unique only within one cloud.
    pub cloud: Option<String>,
}

impl Introduce {
    /// The maximum size of each field, in bytes.
    pub const FIELD_LIMIT: usize = 255;

    /// Each field must be valid as an environment variable, and be something that an operator can type.
    pub fn check(&self) -> Result<(), String> {
        let cloud = self.cloud.as_ref().map(|cloud| ("cloud", cloud));
        for (what, text) in [("name", &self.name), ("instance id", &self.instance_id)].into_iter().chain(cloud) {
            if text.trim().is_empty() {
                return Err(format!("the node's {what} is empty"));
            }
            if text.len() > Self::FIELD_LIMIT {
                return Err(format!("the node's {what} is over the limit of {} bytes", Self::FIELD_LIMIT));
            }
            if text.contains('\0') {
                return Err(format!("the node's {what} contains a NUL byte"));
            }
        }
        Ok(())
    }
}

/// What a controller needs to distinguish a host from a copy of it, and to detect what a restore has lost.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub boot: BootId,
    pub journal: JournalId,
    /// The node whose state directory the agent started with, if this may be the same host but the agent had to
    /// use a new key.
    pub possible_original: Option<NodeId>,
    /// The last checkpoint that the agent received under this key.
    pub checkpoint: Option<Checkpoint>,
}

/// A summary of the controller's records that a node stores, in case the controller is restored from a backup.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The node's boot when the checkpoint was sent. A copy of the state directory has the same value.
    pub boot: BootId,
    /// Milliseconds since the Unix epoch, by the controller's clock.
    pub joined_at_ms: i64,
    #[serde(rename = "round")]
    pub generation: u32,
    /// How many passes this generation's teardown has had. A controller with a lower count has lost the record
    /// of a pass.
    pub teardown_passes: u32,
}

/// The join token's credentials, sent in reply to `TokenWanted`.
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
    /// The token is wrong, expired, used up or revoked, or does not allow this node name.
    Token,
    /// An operator has forgotten the node. Never connect with this key again.
    Forgotten,
    /// The key belongs to another host. Generate a new key, empty the journal, and join as a new node.
    Clone,
    /// Any other cause. Connect again later.
    Other,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The node's state at the start of a link. The agent builds the report after its previous link has closed, so
/// a start request that is not in the report can no longer arrive.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub boot: BootId,
    pub journal: JournalId,
    /// The highest generation that the agent has received. See [`StartRequest::generation`].
    pub generation: u32,
    /// The whole journal, oldest first.
    pub entries: Vec<Entry>,
    pub host: HostDetails,
}

/// One attempt in the agent's journal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub attempt: AttemptId,
    pub generation: Option<u32>,
    /// The `LASTRITES_REASON` that the script received.
    pub reason: String,
    /// The boot in which the attempt was dispatched.
    pub boot: BootId,
    /// Seconds since the attempt was dispatched, on the clock of the current boot. Zero for an earlier boot.
    pub age_secs: u64,
    /// Set once the controller has replied with `Recorded`. Until then the attempt is open, and its output and
    /// `Finished` follow on this link.
    pub outcome: Option<Outcome>,
}

/// Details that help to tell hosts apart. Every field is untrusted text.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostDetails {
    pub hostname: String,
    pub machine_id: Option<String>,
    pub addresses: Vec<String>,
    pub macs: Vec<String>,
}

/// What the cloud is about to do with the node's own host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostNotice {
    pub action: HostAction,
    /// The cloud is taking back a spot instance. Otherwise the host's scaling group is removing it.
    pub is_preemption: bool,
    /// Milliseconds since the Unix epoch.
    pub deadline_ms: Option<i64>,
}

/// In order of severity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HostAction {
    AtRisk,
    Stop,
    Terminate,
}

impl HostNotice {
    /// The `LASTRITES_REASON` of its teardown.
    pub fn reason(&self) -> &'static str {
        if self.is_preemption { "preempt" } else { "scale-in" }
    }
}

/// The configuration that a node stores on disk. Each assignment replaces the previous assignment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// The controller's addresses from now on. `host_keys` are the SSH host keys that the controller may
    /// present.
    pub addresses: Vec<Endpoint>,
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
    /// Set if the node is to tear itself down when it has a notice and no controller.
    #[serde(default, with = "crate::added_field")]
    pub on_notice: Option<ShutdownAssignment>,
}

/// The additional data that a node needs to run its steps without a controller.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShutdownAssignment {
    pub node_name: String,
    pub successor: Option<NodeId>,
    /// Steps that this generation's teardown has done or skipped. The journal may not contain all of them.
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
    /// The run continues if the step fails.
    pub may_fail: bool,
}

/// A request to start one attempt.
///
/// If the journal already contains the attempt, the agent replies from the journal. Otherwise the agent starts
/// the attempt only if `boot` and `journal` match its own, because only then does a missing record prove that
/// the attempt never started. If they do not match, the outcome is `Lost`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartRequest {
    pub attempt: AttemptId,
    pub boot: BootId,
    pub journal: JournalId,
    /// Set for a step of a teardown. A node's generation is incremented when the node is revived or its
    /// teardown is restarted. Steps that were done in an earlier generation no longer count.
    pub generation: Option<u32>,
    /// A [`StepBody`](crate::StepBody).
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
    /// Check that the step could start, and run its `check` instead of its script.
    pub rehearse: bool,
    pub timeout_ms: u64,
    /// The script may disconnect the node, so briefly delay it until `Proceed` confirms that `Started` has
    /// arrived.
    pub expect_disconnect: bool,
    pub context: StepContext,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub attempt: AttemptId,
    /// The position of these bytes in the attempt's retained output.
    pub offset: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finished {
    pub attempt: AttemptId,
    pub outcome: Outcome,
}

/// Asks the node's own shell to parse the scripts that a run will need, without running them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckSyntax {
    pub number: u64,
    /// Each is a [`StepBody`](crate::StepBody).
    pub bodies: Vec<serde_bytes::ByteBuf>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SyntaxChecked {
    pub number: u64,
    /// The steps that cannot run, each with the shell's error message.
    pub errors: Vec<(StepName, String)>,
}
