//! The one place that names bincode, so that it can be replaced by anything that writes the same
//! bytes.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Caps what a length prefix may make the decoder allocate. Bincode counts an integer at its full
/// width, so a dense frame claims several times its own size.
const ALLOCATION_LIMIT: usize = 4 * crate::FRAME_LIMIT;

#[derive(Debug, thiserror::Error)]
#[error("malformed data: {0}")]
pub struct DecodeError(String);

pub(crate) fn encode_into(value: &impl Serialize, buffer: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, buffer, bincode::config::standard())
        .expect("plain data always encodes into memory");
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut buffer = Vec::new();
    encode_into(value, &mut buffer);
    buffer
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    let config = bincode::config::standard().with_limit::<ALLOCATION_LIMIT>();
    match bincode::serde::decode_from_slice(bytes, config) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok((_, used)) => Err(DecodeError(format!("{} bytes left over", bytes.len() - used))),
        Err(error) => Err(DecodeError(error.to_string())),
    }
}
