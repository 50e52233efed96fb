//! Turns columns into the model's types, and back.

use std::fmt::Display;
use std::str::FromStr;

use lastrites_model::Time;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::error::{Error, Result};

pub(super) struct Columns<'a>(pub(super) &'a AnyRow);

impl Columns<'_> {
    pub(super) fn text(&self, column: &str) -> Result<String> {
        Ok(self.0.try_get(column)?)
    }

    pub(super) fn bytes(&self, column: &str) -> Result<Vec<u8>> {
        Ok(self.0.try_get(column)?)
    }

    pub(super) fn parsed<T: FromStr<Err: Display>>(&self, column: &str) -> Result<T> {
        self.text(column)?.parse().map_err(corrupt(column))
    }

    pub(super) fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T> {
        serde_json::from_str(&self.text(column)?).map_err(corrupt(column))
    }

    pub(super) fn number<T: TryFrom<i64, Error: Display>>(&self, column: &str) -> Result<T> {
        self.0.try_get::<i64, _>(column)?.try_into().map_err(corrupt(column))
    }

    pub(super) fn flag(&self, column: &str) -> Result<bool> {
        Ok(self.number::<i64>(column)? != 0)
    }

    pub(super) fn time(&self, column: &str) -> Result<Time> {
        self.number(column).map(Time::from_millis)
    }

    /// Reads a column that may be null with one of the methods above.
    pub(super) fn optional<T>(&self, column: &str, read: impl FnOnce(&Self, &str) -> Result<T>) -> Result<Option<T>> {
        let is_null = sqlx::ValueRef::is_null(&self.0.try_get_raw(column)?);
        if is_null { Ok(None) } else { read(self, column).map(Some) }
    }
}

/// Reads each of a query's rows.
pub(super) fn each<T>(rows: Vec<AnyRow>, read: impl Fn(&Columns<'_>) -> Result<T>) -> Result<Vec<T>> {
    rows.iter().map(|row| read(&Columns(row))).collect()
}

/// Reads a query's row, if it found one.
pub(super) fn maybe<T>(row: Option<AnyRow>, read: impl FnOnce(&Columns<'_>) -> Result<T>) -> Result<Option<T>> {
    row.map(|row| read(&Columns(&row))).transpose()
}

pub(super) fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the model's maps have string keys")
}

/// For counts and offsets, which are far below where this would saturate.
pub(super) fn number(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

fn corrupt<E: Display>(column: &str) -> impl FnOnce(E) -> Error {
    move |error| Error::Corrupt(format!("{column}: {error}"))
}
