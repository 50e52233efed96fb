//! Installs the agent on hosts: with [`user_data`] on a new host, and with [`adopt`] on a running host. The shell
//! scripts that run on the host are in `scripts/`.

pub mod adopt;
pub mod user_data;
