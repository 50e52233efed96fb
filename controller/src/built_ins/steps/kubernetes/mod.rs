//! `kubernetes.drain`, `kubernetes.uncordon` and `kubernetes.delete-node`.

mod cluster;
mod credentials;
pub(super) mod delete_node;
pub(super) mod drain;
mod kubeconfig;
mod plugin;
mod pods;
mod target;
mod transport;
pub(super) mod uncordon;
