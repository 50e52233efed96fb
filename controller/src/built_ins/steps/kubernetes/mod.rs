//! `kubernetes.drain`, `kubernetes.uncordon`, `kubernetes.ready` and `kubernetes.delete-node`.

mod cluster;
mod credentials;
pub(super) mod delete_node;
pub(super) mod drain;
mod kubeconfig;
mod plugin;
mod pods;
pub(super) mod ready;
mod target;
mod transport;
pub(super) mod uncordon;
