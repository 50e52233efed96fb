//! The file operations that the state directory, the journal and the installer share.

mod dual_dir;
mod files;
mod hash;

pub(crate) use self::dual_dir::DualDir;
pub(crate) use self::files::{create_dir_durably, create_private_file, if_present, temporary_path, write_atomically};
pub(crate) use self::hash::{hash, is_hash};
