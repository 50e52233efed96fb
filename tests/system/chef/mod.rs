//! `chef.delete` and the Chef recipe, against goiardi with authentication on. Chef's own library signs
//! for the hosts, and judges the controller's signatures.

mod deletes;
mod recipe;
mod server;
mod successors;

const BOTH: [&str; 2] = ["nodes", "clients"];
const NEITHER: [&str; 0] = [];
