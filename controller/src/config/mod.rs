//! What a controller reads from disk: its `--config` file, its data directory and the agent binaries.

mod agent_binaries;
mod console;
pub(crate) mod data_dir;
mod file;

pub(crate) use self::agent_binaries::{AgentBinaries, AgentBinary};
pub(crate) use self::data_dir::DataDir;
pub(crate) use self::file::Config;
