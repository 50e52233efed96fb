//! The fuzz targets. Each passes bytes to a parser, and the result to the code that uses it. A target panics if an
//! invariant is broken, and returns whether the parser accepted the bytes.

mod plugin;
#[cfg_attr(not(test), expect(dead_code, reason = "only the quoting is fuzzed"))]
#[path = "../../../cli/src/runbook_errors.rs"]
mod runbook_errors;
mod terraform;
mod user_input;
mod wire;

pub type Target = fn(&[u8]) -> bool;

/// Each target has a directory under `seeds/`.
pub const TARGETS: [(&str, Target); 8] = [
    ("frames", wire::frames),
    ("tokens", wire::tokens),
    ("runbooks", user_input::runbooks),
    ("templates", user_input::templates),
    ("user-data", user_input::user_data),
    ("plans", terraform::plans),
    ("states", terraform::states),
    ("values", plugin::values),
];
