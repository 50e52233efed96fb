//! The cryptography of every TLS client and server.

use rustls::NamedGroup;
use rustls::crypto::CryptoProvider;

/// A client starts with X25519. The default is P-384, which takes ring many times as long.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is the project's one backend")]
pub fn tls_provider() -> CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    provider
}
