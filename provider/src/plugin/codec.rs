//! Encodes and decodes objects as Terraform does: msgpack on the wire, and JSON in a state file.

use rmpv::Value as Packed;
use serde_json::Value as Json;

use super::messages::DynamicValue;
use super::{Diagnostic, Object, Schema, Type, Value};

const UNKNOWN: i8 = 0;
/// An unknown value with hints, such as that it will not be null.
const REFINED_UNKNOWN: i8 = 12;
/// A byte that starts no msgpack value, but that rmpv reads as null.
const RESERVED: u8 = 0xc1;

/// Returns None only for an explicit null, because a null plan means "destroy".
pub(super) fn decode(schema: &Schema, value: Option<&DynamicValue>) -> Result<Option<Object>, Diagnostic> {
    let mut bytes = value.map_or(&[][..], |value| &value.msgpack);
    let is_reserved = bytes == [RESERVED];
    let packed = rmpv::decode::read_value(&mut bytes).ok().filter(|_| bytes.is_empty() && !is_reserved);
    object(schema, packed.and_then(unpack).ok_or_else(|| unreadable("The value is not valid msgpack for Terraform."))?)
}

pub(super) fn decode_json(schema: &Schema, json: &[u8]) -> Result<Option<Object>, Diagnostic> {
    object(schema, from_json(serde_json::from_slice(json).map_err(|_| unreadable("The state is not JSON."))?))
}

pub(super) fn encode(object: Option<&Object>) -> DynamicValue {
    let packed = object.map_or(Packed::Nil, |object| pack(&Value::Map(object.0.clone())));
    let mut msgpack = Vec::new();
    rmpv::encode::write_value(&mut msgpack, &packed).expect("writing to memory cannot fail");
    DynamicValue { msgpack }
}

/// `why` must never quote a value, which may be a secret.
pub(super) fn unreadable(why: impl Into<String>) -> Diagnostic {
    Diagnostic::new("The lastrites provider cannot read what Terraform sent", why)
        .and("Check that the state was not edited by hand, and that the provider is up to date.")
}

/// An attribute that an older state lacks becomes null.
fn object(schema: &Schema, value: Value) -> Result<Option<Object>, Diagnostic> {
    let mut entries = match value {
        Value::Null => return Ok(None),
        Value::Unknown => schema.names().map(|name| (name.to_owned(), Value::Unknown)).collect(),
        Value::Map(entries) => entries,
        _ => return Err(unreadable("The value is not an object.")),
    };
    let mut object = schema.all_null();
    for attribute in schema.attributes {
        let value = typed(attribute.kind, entries.remove(attribute.name).unwrap_or(Value::Null));
        let wrong = || unreadable(format!("`{}` has the wrong type.", attribute.name));
        object.set(attribute.name, value.ok_or_else(wrong)?);
    }
    Ok(Some(object))
}

fn typed(kind: Type, value: Value) -> Option<Value> {
    let is_string = |item: &Value| matches!(item, Value::Null | Value::Unknown | Value::String(_));
    let has_type = match (kind, &value) {
        // A number that msgpack cannot represent arrives as a string.
        (Type::Number, Value::String(digits)) => return Some(Value::Number(digits.clone())),
        (Type::List | Type::Set, Value::List(items)) => items.iter().all(is_string),
        (Type::Map, Value::Map(entries)) => entries.values().all(is_string),
        (_, Value::Null | Value::Unknown)
        | (Type::String, Value::String(_))
        | (Type::Number, Value::Number(_))
        | (Type::Bool, Value::Bool(_)) => true,
        _ => false,
    };
    has_type.then_some(value)
}

fn unpack(packed: Packed) -> Option<Value> {
    let entry = |(key, value): (Packed, Packed)| Some((key.as_str()?.to_owned(), unpack(value)?));
    Some(match packed {
        Packed::Nil => Value::Null,
        Packed::Ext(UNKNOWN | REFINED_UNKNOWN, _) => Value::Unknown,
        Packed::Boolean(flag) => Value::Bool(flag),
        Packed::Integer(number) => Value::Number(number.to_string()),
        Packed::F32(number) => Value::Number(number.to_string()),
        Packed::F64(number) => Value::Number(number.to_string()),
        Packed::String(text) => Value::String(text.into_str()?),
        Packed::Array(items) => Value::List(items.into_iter().map(unpack).collect::<Option<_>>()?),
        Packed::Map(entries) => Value::Map(entries.into_iter().map(entry).collect::<Option<_>>()?),
        Packed::Binary(_) | Packed::Ext(..) => return None,
    })
}

fn pack(value: &Value) -> Packed {
    match value {
        Value::Null => Packed::Nil,
        Value::Unknown => Packed::Ext(UNKNOWN, vec![0]),
        Value::Bool(flag) => Packed::Boolean(*flag),
        Value::Number(digits) => digits.parse::<i64>().map_or_else(|_| digits.as_str().into(), Packed::from),
        Value::String(text) => text.as_str().into(),
        Value::List(items) => Packed::Array(items.iter().map(pack).collect()),
        Value::Map(entries) => {
            Packed::Map(entries.iter().map(|(key, value)| (key.as_str().into(), pack(value))).collect())
        }
    }
}

fn from_json(json: Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(flag),
        Json::Number(number) => Value::Number(number.to_string()),
        Json::String(text) => Value::String(text),
        Json::Array(items) => Value::List(items.into_iter().map(from_json).collect()),
        Json::Object(entries) => Value::Map(entries.into_iter().map(|(key, json)| (key, from_json(json))).collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plugin::Attribute;

    const SCHEMA: Schema = Schema {
        version: 0,
        description: "",
        attributes: &[
            Attribute::optional("b", Type::Bool, ""),
            Attribute::optional("l", Type::Set, ""),
            Attribute::optional("m", Type::Map, ""),
            Attribute::optional("n", Type::Number, ""),
            Attribute::optional("s", Type::String, ""),
        ],
    };

    fn decoded(msgpack: &[u8]) -> Result<Option<Object>, Diagnostic> {
        decode(&SCHEMA, Some(&DynamicValue { msgpack: msgpack.to_vec() }))
    }

    #[test]
    fn an_object_survives_a_round_trip() {
        let bytes = b"\x85\xa1b\xc3\xa1l\x92\xa1x\xd4\0\0\xa1m\x81\xa1k\xc0\xa1n\xcd\x01\x2c\xa1s\xa2\xc3\xa9";
        let object = decoded(bytes).unwrap().unwrap();
        assert_eq!((object.text("n"), object.text("s")), (Some("300"), Some("é")));
        assert_eq!(encode(Some(&object)).msgpack, bytes);
        assert_eq!(encode(None).msgpack, b"\xc0");
    }

    #[test]
    fn both_kinds_of_unknown_are_found_at_any_depth() {
        for unknown in [&b"\xd4\0\0"[..], b"\xc7\x03\x0c\x81\x01\xc2"] {
            for (name, before) in
                [("s", &b""[..]), ("s", b"\x81\xa1s"), ("l", b"\x81\xa1l\x91"), ("m", b"\x81\xa1m\x81\xa1k")]
            {
                let object = decoded(&[before, unknown].concat()).unwrap().unwrap();
                assert!(!object.get(name).is_known(), "{object:?}");
            }
        }
    }

    #[test]
    fn numbers_keep_their_value_in_every_form() {
        let big = "123456789012345678901234567890";
        for (form, digits) in
            [(&b"\xff"[..], "-1"), (b"\xcb\x3f\xf8\0\0\0\0\0\0", "1.5"), (&[b"\xbe", big.as_bytes()].concat(), big)]
        {
            let object = decoded(&[b"\x81\xa1n", form].concat()).unwrap().unwrap();
            assert_eq!(*object.get("n"), Value::Number(digits.to_owned()));
            assert_eq!(decoded(&encode(Some(&object)).msgpack).unwrap().unwrap(), object);
        }
    }

    #[test]
    fn only_a_null_decodes_to_null() {
        assert_eq!(decoded(b"\xc0"), Ok(None));
        assert!(decode(&SCHEMA, None).is_err());
        let wrong_types =
            [&b"\x81\xa1s\x01"[..], b"\x81\xa1m\x81\xa1k\xc3", b"\x81\xa1s\xd4\x05\0", b"\x81\xa1s\xa1\xff"];
        for bytes in [&b""[..], b"\xc1", b"\xc0\xc0", b"\x81\xa1s", b"\x01"].into_iter().chain(wrong_types) {
            assert!(decoded(bytes).is_err(), "{bytes:?}");
        }
    }

    #[test]
    fn a_state_file_may_lack_an_attribute_or_have_one_too_many() {
        let object = decode_json(&SCHEMA, br#"{"n": 7, "m": {"k": "v"}, "gone": [1]}"#).unwrap().unwrap();
        assert_eq!(encode(Some(&object)).msgpack, b"\x85\xa1b\xc0\xa1l\xc0\xa1m\x81\xa1k\xa1v\xa1n\x07\xa1s\xc0");
        assert!(decode_json(&SCHEMA, br#"{"s": 7}"#).is_err() && decode_json(&SCHEMA, b"").is_err());
    }
}
