//! `kubernetes.drain` and `kubernetes.delete-node`.

mod access;
mod cluster;
pub(super) mod delete_node;
pub(super) mod drain;
mod kubeconfig;
mod plugin;
mod pods;
mod target;
mod transport;
