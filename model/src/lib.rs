//! Runbooks, the run state machine and the API's types. Nothing here does I/O or reads a clock.

pub mod api;
mod causes;
mod enums;
pub mod fingerprint;
mod labels_and_vars;
pub mod machine;
pub mod runbook;
mod text;
mod time;
pub mod yaml;

pub use causes::{causes, last_cause};
pub use labels_and_vars::{Labels, check_labels, check_labels_and_vars, check_vars, overlay_vars};
pub use lastrites_protocol::{
    Address, Endpoint, NodeId, RunId, Secret, StepBody, StepName, TokenId, Vars, limited, random_id, tls_provider, uuid,
};
pub use text::{NotText, decode_text, escape_ci_commands, excerpt, printable, read_text, shell_word};
pub use time::{Monotonic, Time, format_duration, millis, parse_duration};
