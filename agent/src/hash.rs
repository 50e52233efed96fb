//! Short hashes, for file names, ids and checksums.

use ring::digest::{Context, SHA256};

const HEX_LEN: usize = 32;

/// 128 bits in hex. Each part is hashed with its length, so no two lists run together.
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
