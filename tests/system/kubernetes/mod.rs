//! The Kubernetes built-ins, against a real API server, controller manager and etcd.

mod access;
pub(crate) mod control_plane;
mod draining;
mod successors;
mod worker;
