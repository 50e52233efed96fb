//! Installs the agent on hosts. The shell scripts that run on the host are in `scripts/`.

pub mod user_data;
