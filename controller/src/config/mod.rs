//! What a controller reads from disk: its `--config` file, its data directory, the agents and the provider.

mod agent_binaries;
mod console;
pub(crate) mod data_dir;
mod file;
mod provider_archives;

pub(crate) use self::agent_binaries::{AgentBinaries, AgentBinary};
pub(crate) use self::data_dir::DataDir;
pub(crate) use self::file::Config;
pub(crate) use self::provider_archives::{Archive, ProviderArchives};
