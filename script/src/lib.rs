//! Runs one step's script to its end, on a node or on the controller.
//!
//! [`Job::prepare`] finds everything that would keep the script from starting, and changes nothing.
//! [`Job::run`] starts it, and blocks until it ends.

mod account;
mod environment;
mod file;
mod group;
mod interpreter;
mod job;
mod kept;
mod mask;
mod nss;
mod spawn;
mod syntax;
mod watch;
mod watchdog;

pub use environment::login_path;
pub use job::Job;
pub use nss::confine_look_ups;
pub use syntax::{check_syntax, check_syntax_for_any_host};
pub use watch::Ended;
