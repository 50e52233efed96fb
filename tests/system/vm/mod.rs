//! A QEMU guest with real systemd and cloud-init. What takes more than one boot is in `vm_slow`.

pub(crate) mod app;
mod bastion;
pub(crate) mod cloud;
pub(crate) mod guest;
mod operator;
mod shell;

mod adoption;
mod first_boot;
