//! Reads the variables and options from the protobuf record inside a saved plan. The plan's JSON cannot be used: it does not say
//! which variables the apply needs again, and `show` itself needs the variables that are used in a module's source.

use std::collections::BTreeMap;

use prost::Message;
use rmpv::Value;

use crate::document::object::quoted;

/// The size of the environment is limited, and no module source is this long.
const VALUE_LIMIT: usize = 8 << 10;

/// The tags come from Terraform's `planfile.proto`. OpenTofu has all but 28.
#[derive(Message)]
pub(super) struct Variables {
    #[prost(btree_map = "string, message", tag = "2")]
    values: BTreeMap<String, DynamicValue>,
    /// The ephemeral variables that were set for the plan.
    #[prost(string, repeated, tag = "28")]
    pub(super) needed_again: Vec<String>,
    /// The values of `-target`.
    #[prost(string, repeated, tag = "5")]
    pub(super) targets: Vec<String>,
    /// The values of `-replace`.
    #[prost(string, repeated, tag = "16")]
    pub(super) replaced: Vec<String>,
}

#[derive(PartialEq, Message)]
struct DynamicValue {
    /// An array of the type and the value.
    #[prost(bytes = "vec", tag = "1")]
    msgpack: Vec<u8>,
}

impl Variables {
    pub(super) fn environment(&self) -> Vec<(String, String)> {
        let variable = |(name, DynamicValue { msgpack }): (&String, &DynamicValue)| {
            let text = match rmpv::decode::read_value(&mut msgpack.as_slice()).ok()?.as_array()?.get(1)? {
                Value::String(text) => text.as_str()?.to_owned(),
                value => hcl(value)?,
            };
            (text.len() <= VALUE_LIMIT && !text.contains('\0')).then(|| (format!("TF_VAR_{name}"), text))
        };
        self.values.iter().filter_map(variable).collect()
    }
}

fn hcl(value: &Value) -> Option<String> {
    let pair = |(key, value): &(Value, Value)| Some(format!("{} = {}", hcl(key)?, hcl(value)?));
    Some(match value {
        Value::Nil => "null".to_owned(),
        Value::String(text) => quoted(text.as_str()?),
        Value::Boolean(_) | Value::Integer(_) | Value::F32(_) | Value::F64(_) => value.to_string(),
        Value::Array(items) => format!("[{}]", items.iter().map(hcl).collect::<Option<Vec<_>>>()?.join(", ")),
        Value::Map(pairs) => format!("{{{}}}", pairs.iter().map(pair).collect::<Option<Vec<_>>>()?.join(", ")),
        Value::Binary(_) | Value::Ext(..) => return None,
    })
}
