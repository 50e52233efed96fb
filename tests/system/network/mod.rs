//! The link on a network that drops packets, goes away, or leads only to a proxy.

mod disconnect;
mod idle;
mod partition;
mod proxy;
