//! Tests the provider under plain Terraform and OpenTofu, with a real controller and real agents on loopback.

mod diagnostics;
mod stack;

mod configuration;
mod failures;
mod guards;
mod hooks;
mod identity;
mod installation;
mod interruptions;
mod mirror;
mod missed_teardowns;
mod plan_reading;
mod runbook_edits;
mod runbook_owners;
mod runbooks;
mod tokens;
mod verdicts;
mod wording;
