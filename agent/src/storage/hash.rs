//! Short hashes, for file names, ids and checksums.

use ring::digest::{Context, SHA256};

const HEX_LEN: usize = 32;

/// Returns 128 bits of SHA-256 in hex. Each part is prefixed with its length, so different lists never have the same
/// input. The hashes are stored, so this function must not change.
pub(crate) fn hash(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.as_ref().len() as u64).to_be_bytes());
        context.update(part.as_ref());
    }
    hex::encode(&context.finish().as_ref()[..HEX_LEN / 2])
}

pub(crate) fn is_hash(text: &str) -> bool {
    text.len() == HEX_LEN && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
