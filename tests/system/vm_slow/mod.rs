//! VM tests that need several boots: images, packages, interruptions and poweroff.

mod clone;
mod debs;
mod install;
mod interruptions;
mod shutdown;
