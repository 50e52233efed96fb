//! Several controllers on one PostgreSQL. `tests/system/run` also runs the end-to-end tests on it.
#![expect(clippy::unwrap_used, reason = "a helper that fails is a test that fails")]

mod backups;
mod controllers;
mod hangs;
mod health;
mod pair;
mod proxy;
mod races;
