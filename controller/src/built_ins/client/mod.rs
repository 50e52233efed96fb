//! Clients for the external systems that built-ins connect to.

pub(super) mod http;
pub(super) mod retry_after;
pub(super) mod tls;
pub(super) mod trust;
