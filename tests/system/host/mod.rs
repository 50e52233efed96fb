//! lastrites on hosts that are hardened, have a full disk, have rebooted, or have a wrong clock.

mod clock;
mod cloud_init;
mod controller_disk;
mod disk;
mod environment;
mod identity;
mod openssh;
mod reboot;
mod reexec;
mod scripts;
mod signers;
