//! Runs one step's script until it ends, on a node or on the controller.
//!
//! [`Job::prepare`] finds every problem that would prevent the script from starting, and changes nothing.
//! [`Job::run`] starts the script, and blocks until it ends.
//!
//! | stage | modules |
//! |---|---|
//! | Prepare | `account`, `nss` and `environment` for the user; `interpreter`; `syntax` for the syntax check |
//! | Start | `file` for the script's file in memory; `spawn` for its process |
//! | Run | `watch` for timeouts and cancels; `process_group`; `watchdog`; `poll` |
//! | Output | `mask` for secrets; `truncate` for the size limit |

mod account;
mod environment;
mod file;
mod interpreter;
mod job;
mod mask;
mod nss;
mod poll;
mod process_group;
mod spawn;
mod syntax;
mod truncate;
mod watch;
mod watchdog;

pub use environment::login_path;
pub use job::Job;
pub use nss::restrict_nss_lookups;
pub use syntax::{check_syntax, check_syntax_for_any_host};
pub use watch::Ended;
