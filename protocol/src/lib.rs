//! What agent and controller must agree on for years: messages, framing and the token.
//!
//! Agents are rarely upgraded, so every byte here is a promise. Bincode has no field names: a
//! struct can never gain a field and an enum only gains variants at its end. Anything else is a
//! new kind of frame. The tests pin the bytes.

mod codec;
mod frame;
mod ids;
pub mod link;
pub mod message;
mod secret;
mod step;
pub mod template;
mod token;
pub mod uuid;

pub use codec::DecodeError;
pub use frame::{FRAME_LIMIT, Frame, FrameError, FrameReader, GREETING_LIMIT, Message};
pub use ids::{AttemptId, BootId, InvalidName, JournalId, NodeId, RunId, StepName, TokenId, random_bytes, random_id};
pub use secret::Secret;
pub use step::{
    OUTPUT_HEAD, OUTPUT_LIMIT, OUTPUT_TAIL, Outcome, REPEAT_LIMIT, SECRET_PREFIX, StepBody, StepContext, TRUSTED_FOR,
    Vars, Work, secret_env_name, var_env_name,
};
pub use token::{Address, InvalidAddress, InvalidToken, PublicKey, Token};
