//! Converts between column values and the model's types.

use std::borrow::Borrow;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use lastrites_model::Time;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

/// The three column types that the tables use. A null also has a type, because PostgreSQL needs one for each
/// parameter.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Value {
    Number(Option<i64>),
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
}

#[derive(Clone)]
pub(super) struct Row {
    pub(super) names: Arc<[String]>,
    pub(super) values: Vec<Value>,
}

impl Value {
    pub(super) fn is_null(&self) -> bool {
        matches!(self, Self::Number(None) | Self::Text(None) | Self::Bytes(None))
    }
}

macro_rules! values_from {
    ($($type:ty => $variant:ident($convert:expr),)*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant($convert(value))
            }
        }
    )*};
}

values_from! {
    i64 => Number(Some),
    Option<i64> => Number(Option::from),
    String => Text(Some),
    Option<String> => Text(Option::from),
    &str => Text(|text: &str| Some(text.to_owned())),
    Vec<u8> => Bytes(Some),
    &[u8] => Bytes(|bytes: &[u8]| Some(bytes.to_vec())),
}

impl Row {
    fn value(&self, column: &str) -> Result<&Value> {
        let at = self.names.iter().position(|name| name == column);
        at.and_then(|at| self.values.get(at)).ok_or_else(|| corrupt(column)("it is missing"))
    }

    fn str(&self, column: &str) -> Result<&str> {
        let Value::Text(Some(text)) = self.value(column)? else { return Err(corrupt(column)("it is not text")) };
        Ok(text)
    }

    pub(super) fn text(&self, column: &str) -> Result<String> {
        self.str(column).map(str::to_owned)
    }

    pub(super) fn bytes(&self, column: &str) -> Result<Vec<u8>> {
        let Value::Bytes(Some(bytes)) = self.value(column)? else { return Err(corrupt(column)("it is not bytes")) };
        Ok(bytes.clone())
    }

    pub(super) fn parsed<T: FromStr<Err: Display>>(&self, column: &str) -> Result<T> {
        self.str(column)?.parse().map_err(corrupt(column))
    }

    pub(super) fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T> {
        serde_json::from_str(self.str(column)?).map_err(corrupt(column))
    }

    pub(super) fn number<T: TryFrom<i64, Error: Display>>(&self, column: &str) -> Result<T> {
        let Value::Number(Some(number)) = *self.value(column)? else {
            return Err(corrupt(column)("it is not a number"));
        };
        number.try_into().map_err(corrupt(column))
    }

    pub(super) fn flag(&self, column: &str) -> Result<bool> {
        Ok(self.number::<i64>(column)? != 0)
    }

    pub(super) fn time(&self, column: &str) -> Result<Time> {
        self.number(column).map(Time::from_millis)
    }

    /// Reads a column that may be null with one of the methods above.
    pub(super) fn optional<T>(&self, column: &str, read: impl FnOnce(&Self, &str) -> Result<T>) -> Result<Option<T>> {
        if self.value(column)?.is_null() { Ok(None) } else { read(self, column).map(Some) }
    }
}

/// Converts each row of a result.
pub(super) fn each<T>(rows: Vec<Row>, read: impl Fn(&Row) -> Result<T>) -> Result<Vec<T>> {
    rows.iter().map(read).collect()
}

/// Converts a query's row, if there is one.
pub(super) fn maybe<T>(row: Option<impl Borrow<Row>>, read: impl FnOnce(&Row) -> Result<T>) -> Result<Option<T>> {
    row.as_ref().map(|row| read(row.borrow())).transpose()
}

pub(super) fn required<R>(row: Option<R>) -> Result<R> {
    row.ok_or_else(|| Error::Corrupt("a row is missing".to_owned()))
}

pub(super) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the model's maps have string keys")
}

/// Converts a count or an offset for storage. Real values are far below the point where this saturates.
pub(super) fn number(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

fn corrupt<E: Display>(column: &str) -> impl FnOnce(E) -> Error {
    move |error| Error::Corrupt(format!("{column}: {error}"))
}
