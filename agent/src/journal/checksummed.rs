//! Files that are written once, with a checksum.
//!
//! A torn write, a flipped bit and a file from another attempt's directory are all detected as damage, and are never
//! read as a different result. So these files need no atomic rename, which saves an fsync for each step.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::storage::{create_private_file, hash};

/// Other processes see the file immediately. It survives a crash of the host only after [`sync`].
pub(super) fn write(dir: &Path, name: &str, value: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_string(value)?;
    let mut file = create_private_file(&dir.join(name))?;
    file.write_all(format!("{} {json}\n", checksum(dir, &json)).as_bytes())
}

pub(super) fn sync(dir: &Path, name: &str) -> io::Result<()> {
    File::open(dir.join(name))?.sync_all()?;
    File::open(dir)?.sync_all()
}

/// Returns `None` if the file is missing or damaged.
pub(super) fn read<T: DeserializeOwned>(dir: &Path, name: &str) -> Option<T> {
    let text = fs::read_to_string(dir.join(name)).ok()?;
    let (sum, json) = text.strip_suffix('\n')?.split_once(' ')?;
    (sum == checksum(dir, json)).then(|| serde_json::from_str(json).ok())?
}

fn checksum(dir: &Path, json: &str) -> String {
    hash([dir.file_name().unwrap_or_default().as_encoded_bytes(), json.as_bytes()])
}
