//! A QEMU guest with real systemd and cloud-init. Tests that need more than one boot are in `vm_slow`.

pub(crate) mod app;
mod bastion;
pub(crate) mod cloud;
pub(crate) mod guest;
mod operator;
mod shell;

mod adoption;
mod first_boot;
