//! The schema of a block: its attributes, and whether the user or the provider sets each one.

use super::messages::{self, Block, MARKDOWN};
use super::{Object, Value};

pub(crate) struct Schema {
    /// Increase this when a state from this release would mislead an older release. The older release then refuses the
    /// state.
    pub(crate) version: i64,
    pub(crate) description: &'static str,
    pub(crate) attributes: &'static [Attribute],
}

/// All collections contain strings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Type {
    String,
    Number,
    Bool,
    List,
    Set,
    Map,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum SetBy {
    Required,
    Optional,
    OptionalOrComputed,
    Computed,
}

pub(crate) struct Attribute {
    pub(super) name: &'static str,
    pub(super) kind: Type,
    pub(super) description: &'static str,
    pub(super) set_by: SetBy,
    pub(super) sensitive: bool,
    pub(super) replaces: bool,
}

impl Schema {
    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        self.attributes.iter().map(|attribute| attribute.name)
    }

    pub(crate) fn all_null(&self) -> Object {
        Object(self.names().map(|name| (name.to_owned(), Value::Null)).collect())
    }

    pub(super) fn message(&self) -> messages::Schema {
        let attributes = self.attributes.iter().map(Attribute::message).collect();
        let block = Block { attributes, description: self.description.to_owned(), description_kind: MARKDOWN };
        messages::Schema { version: self.version, block: Some(block) }
    }
}

impl Attribute {
    pub(crate) const fn required(name: &'static str, kind: Type, description: &'static str) -> Self {
        Self { name, kind, description, set_by: SetBy::Required, sensitive: false, replaces: false }
    }

    pub(crate) const fn optional(name: &'static str, kind: Type, description: &'static str) -> Self {
        Self { set_by: SetBy::Optional, ..Self::required(name, kind, description) }
    }

    /// Computed if the configuration omits it.
    pub(crate) const fn optional_or_computed(name: &'static str, kind: Type, description: &'static str) -> Self {
        Self { set_by: SetBy::OptionalOrComputed, ..Self::required(name, kind, description) }
    }

    /// Unknown in the plan of a create. In the plan of an update it keeps its value, unless the resource plans another.
    pub(crate) const fn computed(name: &'static str, kind: Type, description: &'static str) -> Self {
        Self { set_by: SetBy::Computed, ..Self::required(name, kind, description) }
    }

    pub(crate) const fn sensitive(self) -> Self {
        Self { sensitive: true, ..self }
    }

    /// A planned value that is unknown, or differs from the state's, replaces the resource.
    pub(crate) const fn replaces(self) -> Self {
        Self { replaces: true, ..self }
    }

    pub(super) fn is_computed(&self) -> bool {
        matches!(self.set_by, SetBy::OptionalOrComputed | SetBy::Computed)
    }

    fn message(&self) -> messages::Attribute {
        let type_json = match self.kind {
            Type::String => r#""string""#,
            Type::Number => r#""number""#,
            Type::Bool => r#""bool""#,
            Type::List => r#"["list","string"]"#,
            Type::Set => r#"["set","string"]"#,
            Type::Map => r#"["map","string"]"#,
        };
        messages::Attribute {
            name: self.name.to_owned(),
            type_json: type_json.to_owned(),
            description: self.description.to_owned(),
            required: self.set_by == SetBy::Required,
            optional: matches!(self.set_by, SetBy::Optional | SetBy::OptionalOrComputed),
            computed: self.is_computed(),
            sensitive: self.sensitive,
            description_kind: MARKDOWN,
        }
    }
}
