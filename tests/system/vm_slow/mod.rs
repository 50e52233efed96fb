//! VM tests that need several boots: images, packages, interruptions, proxies, upgrades and poweroff.

mod clone;
mod debs;
mod install;
mod interruptions;
mod proxies;
mod shutdown;
mod upgrades;
