//! Files that are written once, with a checksum.
//!
//! A torn write, a flipped bit and a file from another attempt's folder all read as damage, and
//! never as some other result. That also spares the rename, and its fsync, on a step's way.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::folder::Folder;
use crate::hash::hash;

/// Other processes see it at once. It outlasts a crash of the host only after [`sync`].
pub(super) fn write(folder: &Path, name: &str, value: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_string(value)?;
    let mut file = Folder::create_file(&folder.join(name))?;
    file.write_all(format!("{} {json}\n", checksum(folder, &json)).as_bytes())
}

pub(super) fn sync(folder: &Path, name: &str) -> io::Result<()> {
    File::open(folder.join(name))?.sync_all()?;
    File::open(folder)?.sync_all()
}

pub(super) fn read<T: DeserializeOwned>(folder: &Path, name: &str) -> Option<T> {
    let text = fs::read_to_string(folder.join(name)).ok()?;
    let (sum, json) = text.strip_suffix('\n')?.split_once(' ')?;
    (sum == checksum(folder, json)).then(|| serde_json::from_str(json).ok())?
}

fn checksum(folder: &Path, json: &str) -> String {
    hash([folder.file_name().unwrap_or_default().as_encoded_bytes(), json.as_bytes()])
}
