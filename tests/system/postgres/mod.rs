//! Several controllers on one PostgreSQL. `tests/system/run` also runs the end-to-end tests on it.
#![expect(clippy::unwrap_used, reason = "a helper that fails is a test that fails")]

mod backups;
mod controllers;
mod hangs;
mod health;
mod proxy;

use lastrites_tests::{Controller, Fleet, Postgres};

/// A second controller for the fleet, with a copy of the first controller's data directory, not started yet.
pub(crate) fn second_controller(fleet: &Fleet) -> Controller {
    let mut second = Controller::new(&fleet.site.host());
    fleet.site.copy(&fleet.controller.data_dir, &second.data_dir);
    second.database_url.clone_from(&fleet.controller.database_url);
    second.config.clone_from(&fleet.controller.config);
    second
}
