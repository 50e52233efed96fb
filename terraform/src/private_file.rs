//! Writes files that contain secrets, such as plans.

use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

/// Replaces the file atomically, with mode 0600. The file is not synced, because it is only needed while Terraform
/// runs. A crash can leave a temporary file beside it, so use a directory that is removed afterwards.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
    file.write_all(bytes)?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}
