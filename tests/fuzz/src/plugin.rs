//! Fuzzes the provider's value codec. Its source files are included here, because the provider has no library to link.
#![expect(dead_code, reason = "only the codec is called")]

#[path = "../../../provider/src/plugin/codec.rs"]
mod codec;
#[path = "../../../provider/src/plugin/diagnostic.rs"]
mod diagnostic;
#[path = "../../../provider/src/plugin/messages.rs"]
mod messages;
#[path = "../../../provider/src/plugin/schema.rs"]
mod schema;
#[path = "../../../provider/src/plugin/value.rs"]
mod value;

use self::diagnostic::Diagnostic;
use self::messages::DynamicValue;
use self::schema::{Attribute, Schema, Type};
use self::value::{Object, Value};

const SCHEMA: Schema = Schema {
    version: 0,
    description: "",
    attributes: &[
        Attribute::optional("b", Type::Bool, ""),
        Attribute::optional("l", Type::List, ""),
        Attribute::optional("m", Type::Map, ""),
        Attribute::optional("n", Type::Number, ""),
        Attribute::optional("s", Type::String, ""),
    ],
};

pub(crate) fn values(bytes: &[u8]) -> bool {
    let packed = codec::decode(&SCHEMA, Some(&DynamicValue { msgpack: bytes.to_vec() }));
    // A null plan means "destroy", so no other input may decode to null.
    assert_eq!(packed == Ok(None), bytes == b"\xc0");
    let objects: Vec<_> = [packed, codec::decode_json(&SCHEMA, bytes)].into_iter().flatten().collect();
    for object in &objects {
        let written = codec::encode(object.as_ref());
        let again = codec::decode(&SCHEMA, Some(&written)).expect("the codec decodes its own output");
        assert_eq!(codec::encode(again.as_ref()), written);
        assert_eq!(again.as_ref().map(|it| it.get("s")), object.as_ref().map(|it| it.get("s")));
    }
    !objects.is_empty()
}
