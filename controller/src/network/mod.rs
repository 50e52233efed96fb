//! What the API and the gateway need in order to accept connections: certificates, keys and limits.

pub(crate) mod certificate_files;
mod congestion_window;
pub(crate) mod descriptors;
pub(crate) mod pending_handshakes;
pub(crate) mod proxies;
pub(crate) mod ssh_key;
pub(crate) mod tls;
