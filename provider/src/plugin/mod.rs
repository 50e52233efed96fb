//! Terraform's plugin protocol, version 6. A resource sees only what is exported here.

mod codec;
mod diagnostic;
mod lifecycle;
mod messages;
mod process;
mod resource;
mod routes;
mod schema;
mod service;
mod tls;
mod value;

pub(crate) use diagnostic::Diagnostic;
pub(crate) use process::{serve, started_by_terraform};
pub(crate) use resource::{Call, DataSource, Plan, Resource};
pub(crate) use schema::{Attribute, Schema, Type};
pub(crate) use service::Catalogue;
pub(crate) use value::{Object, Value};
