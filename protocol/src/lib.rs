//! What the agent and the controller share: messages, framing, the join token and the step scheduler.
//!
//! Agents are rarely upgraded, so a controller must understand every released agent. A message can [gain
//! fields](added_field). Any other change needs a new kind of message. `tests/golden.rs` pins the bytes.

pub mod added_field;
mod address;
mod codec;
mod frame;
mod ids;
pub mod limited;
pub mod link;
pub mod message;
pub mod metadata;
mod proxy;
pub mod scheduler;
mod secret;
mod step;
pub mod template;
mod tls;
mod token;
pub mod upgrade;
pub mod uuid;
pub mod websocket;

pub use address::{Address, Endpoint, InvalidAddress};
pub use codec::{DecodeError, Encoding, FRAME_LIMIT};
pub use frame::{Frame, FrameError, FrameReader, HANDSHAKE_LIMIT, Message};
pub use ids::{AttemptId, BootId, InvalidName, JournalId, NodeId, RunId, StepName, TokenId, random_bytes, random_id};
pub use proxy::HttpProxy;
pub use secret::Secret;
pub use step::{
    OUTPUT_HEAD, OUTPUT_LIMIT, OUTPUT_TAIL, Outcome, RESULT_MAX_AGE, SECRET_PREFIX, StepBody, StepContext, Vars, Work,
    secret_env_name, var_env_name,
};
pub use tls::tls_provider;
pub use token::{InvalidToken, PublicKey, Token};
