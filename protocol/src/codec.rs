//! The two encodings of a message. Only this file uses the encoding libraries.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The largest encoded message between a joined node and its controller. A frame contains one message.
pub const FRAME_LIMIT: usize = 2 << 20;
/// Limits what a length prefix can make bincode allocate. Bincode counts an integer at its full
/// width, so a dense frame needs several times its own size.
const ALLOCATION_LIMIT: usize = 4 * FRAME_LIMIT;
/// Limits recursion into unknown fields. The deepest message has six levels.
const DEPTH_LIMIT: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("malformed data: {0}")]
pub struct DecodeError(String);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// Protocol version 1, and every token and step body. Fields have no names, so none can be added.
    Bincode,
    /// Protocol version 2. Fields have names, so a message can [gain fields](crate::added_field).
    MessagePack,
}

impl Encoding {
    pub(crate) fn encode_into(self, value: &impl Serialize, buffer: &mut Vec<u8>) {
        let is_encoded = match self {
            Self::Bincode => bincode::serde::encode_into_std_write(value, buffer, bincode::config::standard()).is_ok(),
            Self::MessagePack => {
                value.serialize(&mut rmp_serde::Serializer::new(buffer).with_struct_map().with_human_readable()).is_ok()
            }
        };
        assert!(is_encoded, "plain data always encodes into memory");
    }

    pub(crate) fn encode(self, value: &impl Serialize) -> Vec<u8> {
        let mut buffer = Vec::new();
        self.encode_into(value, &mut buffer);
        buffer
    }

    pub(crate) fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, DecodeError> {
        match self {
            Self::Bincode => {
                let config = bincode::config::standard().with_limit::<ALLOCATION_LIMIT>();
                match bincode::serde::decode_from_slice(bytes, config) {
                    Ok((value, used)) if used == bytes.len() => Ok(value),
                    Ok((_, used)) => Err(DecodeError(format!("{} bytes left over", bytes.len() - used))),
                    Err(error) => Err(DecodeError(error.to_string())),
                }
            }
            Self::MessagePack => {
                let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
                deserializer.set_max_depth(DEPTH_LIMIT);
                // Serde's errors quote the input, which is untrusted text of any length and may be a secret.
                T::deserialize(&mut deserializer).map_err(|_| DecodeError("not the expected MessagePack".to_owned()))
            }
        }
    }
}
