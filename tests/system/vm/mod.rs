//! A QEMU guest with real systemd and cloud-init. What takes more than one boot is in `vm_slow`.

pub(crate) mod app;
pub(crate) mod cloud;
pub(crate) mod guest;
mod shell;

mod first_boot;
