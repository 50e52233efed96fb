//! The gate: `lastrites terraform apply`, `destroy` and `check`.
//!
//! - `apply` and `check` are the workflows. They reach the user through a [`Frontend`], and return a [`Report`].
//! - `prepare` has the steps that both workflows share: get the plan, and fetch the fleet.
//! - `stage` applies one plan with the runs around it, and `batches` applies a plan that stops or replaces hosts as
//!   several. `guard_runs` shows the runs that the provider starts.
//! - `room` waits before a batch, and `roll` after a batch of replacements. Both use `readiness`.
//! - `wrapper` lets the gate stand in for Terraform's binary.
//! - `verify` compares the nodes with the evaluation after the apply.
//! - `session` runs Terraform's commands for one plan, using `arguments`, `ephemeral` and `program`.

mod apply;
mod arguments;
mod batches;
mod check;
mod ephemeral;
mod frontend;
mod groups;
mod guard_runs;
mod prepare;
mod program;
mod readiness;
mod report;
mod roll;
mod room;
mod session;
mod stage;
mod verify;
pub mod wrapper;

pub use self::apply::{ApplyOptions, apply};
pub use self::check::{CheckResult, check};
pub use self::frontend::Frontend;
pub use self::prepare::PlanSource;
pub use self::report::{BatchState, Report, ReportBatch, ReportHost, ReportRow, ReportStop};

/// How many nodes the gate's own messages name. The report lists all of them.
const MAX_NAMED_NODES: usize = 10;
