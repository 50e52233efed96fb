//! Drives the transition function through its public face, in a simulated fleet.
//!
//! `world` plays the store, the links and the controllers, `host` the agents, and `judge` holds what
//! really happened against the promises. `random` feeds them seeded histories; the rest chosen ones.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod controller_trouble;
mod disconnects;
mod host;
mod judge;
mod random;
mod stories;
mod world;
