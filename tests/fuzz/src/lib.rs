//! A target gives bytes to a parser, and what comes out to the code that uses it. It panics if either
//! breaks a rule, and returns whether the bytes were accepted.

#[expect(dead_code, reason = "only the quoting can go wrong")]
#[path = "../../../cli/src/mistakes.rs"]
mod mistakes;
mod plugin;
mod terraform;
mod wire;
mod written;

pub type Target = fn(&[u8]) -> bool;

/// Each has a folder under `seeds/`.
pub const TARGETS: [(&str, Target); 8] = [
    ("frames", wire::frames),
    ("tokens", wire::tokens),
    ("runbooks", written::runbooks),
    ("templates", written::templates),
    ("user-data", written::user_data),
    ("plans", terraform::plans),
    ("states", terraform::states),
    ("values", plugin::values),
];
