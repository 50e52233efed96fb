//! The link on a network that drops packets, goes down, or reaches only a proxy.

mod disconnect;
mod idle;
mod partition;
mod proxy;
