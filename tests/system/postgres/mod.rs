//! Several controllers on one PostgreSQL. `tests/system/run` also runs the end-to-end tests on it.
#![expect(clippy::unwrap_used, reason = "a helper that fails is a test that fails")]

mod controllers;
mod copies;
mod health;
mod silence;
mod wire;

use lastrites_tests::{Controller, Fleet, Postgres};

/// Not started yet. It has a copy of the first one's folder.
pub(crate) fn further_controller(fleet: &Fleet) -> Controller {
    let mut further = Controller::new(&fleet.site.host());
    fleet.site.copy(&fleet.controller.data_dir, &further.data_dir);
    further.database_url.clone_from(&fleet.controller.database_url);
    further.config.clone_from(&fleet.controller.config);
    further
}
