//! Terraform's plugin protocol, version 6. It is generic over the provider, which implements the traits in `traits`.
//!
//! A request passes through `process` (socket and `tls`), `routes` (gRPC), `service` (errors and interrupts) and
//! `lifecycle`, and then reaches a resource. `messages`, `codec`, `value`, `schema` and `diagnostic` define the data.

mod codec;
mod diagnostic;
mod lifecycle;
mod messages;
mod process;
mod registry_docs;
mod routes;
mod schema;
mod service;
mod tls;
mod traits;
mod value;

pub(crate) use diagnostic::Diagnostic;
pub(crate) use process::{serve, started_by_terraform};
pub(crate) use schema::{Attribute, Schema, Type};
pub(crate) use service::Catalogue;
pub(crate) use traits::{Call, DataSource, PlannedChange, Plugin, Resource};
pub(crate) use value::{Object, Value};
