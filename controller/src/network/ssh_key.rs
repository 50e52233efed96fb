//! Converts an SSH public key to the form that the protocol and the store use.

use lastrites_protocol::PublicKey;

/// `None` for a key of another algorithm.
pub(crate) fn ed25519(key: &russh::keys::PublicKey) -> Option<PublicKey> {
    key.key_data().ed25519().map(|key| PublicKey(key.0))
}
