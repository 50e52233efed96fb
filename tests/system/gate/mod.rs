//! Tests `lastrites terraform` with real Terraform. The `matrix` suite covers the ways to destroy a host.

mod check;
mod confirmation;
mod failures;
mod guards;
mod hooks;
mod identity;
mod interruptions;
mod namespaces;
mod plans;
mod report;
mod secrets;
mod stack;
mod variables;
mod warnings;
mod wrapper;
