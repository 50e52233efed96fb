//! The product on machines as they really are: hardened, full, rebooted, or wrong about the time.

mod clock;
mod cloud_init;
mod controller_disk;
mod disk;
mod environment;
mod identity;
mod openssh;
mod own_path;
mod reboot;
mod scripts;
mod signers;
