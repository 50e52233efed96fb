//! Tests the state machine through its public interface, in a simulated fleet.
//!
//! `simulation` stands in for the store, the links and the controllers, and `host` for the agents. After every
//! transition, `checker` compares what really ran with the guarantees of a run. `random` drives the simulation
//! with seeded random histories, and the other test modules with hand-written scenarios.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod checker;
mod controller_outages;
mod disconnects;
mod host;
mod notices;
mod random;
mod scenario_steps;
mod scenarios;
mod simulation;
mod stored_json;
mod waiting;
