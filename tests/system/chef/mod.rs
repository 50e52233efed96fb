//! `chef.delete` and the Chef recipe, against goiardi with authentication enabled. Chef's own library signs the hosts'
//! requests, and verifies the controller's signatures.

mod deletes;
mod recipe;
mod server;
mod successors;

const BOTH: [&str; 2] = ["nodes", "clients"];
const NEITHER: [&str; 0] = [];
