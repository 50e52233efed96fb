//! Defines enums whose values have one name in JSON, in flags and in messages.

use std::fmt::Display;
use std::str::FromStr;

use arrayvec::ArrayString;
use serde::{Deserialize, Deserializer, Serialize};

/// An enum value from a newer controller. It is safe to print, and is passed on unchanged in `--json`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct UnrecognizedValue(ArrayString<31>);

impl UnrecognizedValue {
    pub(crate) fn new(text: &str) -> Option<Self> {
        let is_name = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        ArrayString::from(text).ok().filter(|_| is_name).map(Self)
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

/// Deserializes an open enum in a request, where an unrecognized value is an error.
pub(crate) fn known<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
}

/// [`known`] for an optional field.
pub(crate) fn known_or_null<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Option::<String>::deserialize(deserializer)?.map(|text| text.parse()).transpose().map_err(serde::de::Error::custom)
}

/// Defines an enum that never gains values.
macro_rules! closed_enum {
    // utoipa ignores a `rename` whose value was matched as a `literal`, so this one is a `tt`.
    ($(#[$attribute:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $text:tt,)* }) => {
        $(#[$attribute])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
        pub enum $name {
            $($(#[$note])* #[serde(rename = $text)] $variant,)*
        }

        impl $name {
            pub fn as_str(&self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        crate::enums::text_form!($name { $($variant = $text,)* });
    };
}

/// An enum that may gain values. JSON with a newer value is read as `Unrecognized`, which a client must treat
/// in the safe way: a node in such a state is not torn down, for example. `FromStr` accepts known values only.
///
/// The doc comments also go into the OpenAPI document.
macro_rules! open_enum {
    (
        $(#[doc = $doc:literal])*
        $name:ident $(derives $($derive:ident),+)? { $($(#[doc = $note:literal])* $variant:ident = $text:literal,)* }
    ) => {
        $(#[doc = $doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq $($(, $derive)+)?)]
        pub enum $name {
            /// Only a client sees this variant. It comes first, so that it is the lowest value of an ordered
            /// enum.
            Unrecognized(crate::enums::UnrecognizedValue),
            $($(#[doc = $note])* $variant,)*
        }

        impl $name {
            pub fn as_str(&self) -> &str {
                match self {
                    Self::Unrecognized(value) => value.as_str(),
                    $(Self::$variant => $text,)*
                }
            }

            /// For a metric's label, which must be one of a fixed set.
            pub fn label(self) -> &'static str {
                Self::ALL.iter().find(|known| **known == self).map_or("unrecognized", Self::as_str)
            }
        }

        crate::enums::text_form!($name { $($variant = $text,)* });

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                let unrecognized = |error| crate::enums::UnrecognizedValue::new(&text).map(Self::Unrecognized).ok_or(error);
                text.parse().or_else(unrecognized).map_err(serde::de::Error::custom::<String>)
            }
        }

        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                let description = concat!(
                    $($doc,)* " Later releases may add values.\n", $("\n- `", $text, "`:", $($note,)*)*
                );
                utoipa::openapi::ObjectBuilder::new()
                    .schema_type(utoipa::openapi::Type::String)
                    .description(Some(description.trim()))
                    .enum_values(Some([$($text),*]))
                    .into()
            }
        }

        impl utoipa::ToSchema for $name {}
    };
}

/// Implements `FromStr` and `Display` for an enum that one of the macros above defines.
macro_rules! text_form {
    ($name:ident { $($variant:ident = $text:literal,)* }) => {
        impl $name {
            /// The values that this release knows.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().copied().find(|known| known.as_str() == text);
                found.ok_or_else(|| format!("{text:?} is not one of {}", [$($text),*].join(", ")))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

pub(crate) use {closed_enum, open_enum, text_form};
