//! The agent: keeps a link to a controller, and runs the steps that it orders.
//!
//! | module | job |
//! |---|---|
//! | [`link`] | Dials, greets and carries frames. It knows nothing of disks or steps. |
//! | `host` | What the host says of itself, and whether it is the one that it was. |
//! | `state` | The state folder: identity, trust, the assignment and the status. |
//! | `journal` | Records each attempt, and alone decides whether one may start. |
//! | `steps` | Starts attempts under supervisors that outlive the agent, and follows them. |
//! | `signers` | The keys that must have signed a step, if any. |
//! | `built_ins` | The built-in steps that run on a node. |
//! | `daemon` | The loop that joins these. |
//! | `shutdown` | What takes that loop's place while the host powers off. |
//! | `install` | Puts the binary, its units and its token on a host. |

mod built_ins;
mod daemon;
mod error;
mod folder;
mod going_down;
mod hash;
mod host;
pub mod install;
mod journal;
pub mod link;
mod shutdown;
mod signers;
mod state;
mod steps;
mod syntax;
mod systemd;

pub use daemon::{Options, run};
pub use error::Error;
pub use shutdown::{SHIM, shim, shut_down};
pub use state::{Location, Status, read_vars};
pub use steps::{SUPERVISE, supervise};
