//! Serde adapter for a field that is added to a released message, or to any struct inside a message:
//!
//! ```
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Example {
//!     released: u32,
//!     #[serde(default, with = "lastrites_protocol::added_field")]
//!     deadline_ms: Option<u64>,
//! }
//! ```
//!
//! [`Encoding::Bincode`](crate::Encoding) omits such a field, so that the bincode bytes never change. A
//! receiver that does not know the field ignores it. If the sender does not know the field, the receiver gets
//! the default.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

// Of the two encodings, only MessagePack is configured as human-readable. Bincode writes no bytes for `()`.

pub fn serialize<T: Serialize, S: Serializer>(value: &T, serializer: S) -> Result<S::Ok, S::Error> {
    if serializer.is_human_readable() { value.serialize(serializer) } else { serializer.serialize_unit() }
}

pub fn deserialize<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    if deserializer.is_human_readable() { T::deserialize(deserializer) } else { Ok(T::default()) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Encoding;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Old {
        first: u32,
        last: String,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct New {
        first: u32,
        #[serde(default, with = "super")]
        added: Vec<u64>,
        last: String,
    }

    fn old() -> Vec<Old> {
        vec![Old { first: 1, last: "z".into() }]
    }

    fn new(added: &[u64]) -> Vec<New> {
        vec![New { first: 1, added: added.into(), last: "z".into() }]
    }

    fn send<T: serde::de::DeserializeOwned>(value: &impl Serialize, encoding: Encoding) -> T {
        encoding.decode(&encoding.encode(value)).unwrap()
    }

    #[test]
    fn old_and_new_peers_read_each_other_in_both_encodings() {
        for encoding in [Encoding::Bincode, Encoding::MessagePack] {
            assert_eq!(send::<Vec<Old>>(&new(&[7]), encoding), old());
            assert_eq!(send::<Vec<New>>(&old(), encoding), new(&[]));
        }
    }

    #[test]
    fn only_message_pack_carries_an_added_field() {
        assert_eq!(send::<Vec<New>>(&new(&[7]), Encoding::MessagePack), new(&[7]));
        assert_eq!(Encoding::Bincode.encode(&new(&[7])), Encoding::Bincode.encode(&old()));
    }
}
