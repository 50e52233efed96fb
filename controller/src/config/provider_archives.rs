//! Finds the archives of the Terraform provider that this controller serves as a network mirror.
//!
//! The search runs at each request, so that a new file needs no restart.

use std::collections::HashMap;
use std::env::consts::ARCH;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use ring::digest::{Context, SHA256};
use zip::write::SimpleFileOptions;
use zip::{DateTime, ZipWriter};

use crate::error::StartError;
use crate::lock::lock;

const PROGRAM: &str = "terraform-provider-lastrites";
const RELEASE: &str = env!("CARGO_PKG_VERSION");

type TimeAndSize = (SystemTime, u64);

pub(crate) struct ProviderArchives {
    /// In order of preference.
    directories: Vec<PathBuf>,
    /// By the path of the archive or of the program, with that file's time and size. The routes need no API key, so
    /// nothing is hashed or compressed twice.
    opened: Mutex<HashMap<PathBuf, (TimeAndSize, Arc<Archive>)>>,
}

/// An archive that can be opened.
pub(crate) struct Listed {
    pub(crate) version: String,
    /// In Terraform's notation, such as `linux_amd64`.
    pub(crate) platform: String,
    path: PathBuf,
}

pub(crate) struct Archive {
    pub(crate) file: File,
    pub(crate) bytes: u64,
    /// In hex.
    pub(crate) sha256: String,
}

impl ProviderArchives {
    /// Searches `directory`, and then the places where the running program's own provider is installed.
    pub(crate) fn new(directory: Option<&Path>) -> Result<Self, StartError> {
        directory.map(|it| it.read_dir().map_err(StartError::cannot("read --provider-dir", it))).transpose()?;
        let program = std::env::current_exe().ok();
        let own = program.iter().flat_map(|program| ["../lib/lastrites", "."].map(|name| program.with_file_name(name)));
        Ok(Self {
            directories: directory.map(Path::to_owned).into_iter().chain(own).collect(),
            opened: Mutex::default(),
        })
    }

    /// One for each version and platform. A release's zip is preferred to the bare program. Does blocking I/O.
    pub(crate) fn list(&self) -> Vec<Listed> {
        let paths = self.directories.iter().filter_map(|directory| fs::read_dir(directory).ok()).flatten().flatten();
        let mut listed: Vec<_> = paths.filter_map(|entry| Listed::at(entry.path())).collect();
        listed.sort_by_key(|it| (it.file_name(), it.path.ends_with(PROGRAM)));
        listed.dedup_by_key(|it| it.file_name());
        listed
    }

    /// Does blocking I/O.
    pub(crate) fn open(&self, Listed { path, .. }: &Listed) -> io::Result<Arc<Archive>> {
        let (mut opened, file) = (lock(&self.opened), File::open(path)?);
        let stamp = file.metadata().and_then(|metadata| Ok((metadata.modified()?, metadata.len())))?;
        if let Some((_, archive)) = opened.get(path).filter(|(known, _)| *known == stamp) {
            return Ok(archive.clone());
        }
        let archive = Arc::new(Archive::of(if path.ends_with(PROGRAM) { compress(file)? } else { file })?);
        opened.insert(path.clone(), (stamp, archive.clone()));
        Ok(archive)
    }
}

impl Listed {
    fn at(path: PathBuf) -> Option<Self> {
        let (version, platform) = match path.file_name()?.to_str()?.strip_prefix(PROGRAM)? {
            "" => (RELEASE, if ARCH == "aarch64" { "linux_arm64" } else { "linux_amd64" }),
            rest => rest.strip_prefix('_')?.strip_suffix(".zip")?.split_once('_')?,
        };
        // Terraform refuses the whole mirror if it cannot parse one version or platform.
        let is_valid = semver::Version::parse(version).is_ok()
            && platform.split('_').count() == 2
            && platform.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        (is_valid && path.is_file()).then(|| Self {
            version: version.to_owned(),
            platform: platform.to_owned(),
            path: path.clone(),
        })
    }

    pub(crate) fn file_name(&self) -> String {
        format!("{PROGRAM}_{}_{}.zip", self.version, self.platform)
    }
}

impl Archive {
    fn of(mut file: File) -> io::Result<Self> {
        let (mut digest, mut chunk) = (Context::new(&SHA256), vec![0; 64 << 10]);
        file.rewind()?;
        while let count @ 1.. = file.read(&mut chunk)? {
            digest.update(&chunk[..count]);
        }
        Ok(Self { bytes: file.stream_position()?, file, sha256: hex::encode(digest.finish()) })
    }
}

/// The same program always gives the same bytes, on every controller.
fn compress(mut program: File) -> io::Result<File> {
    let mut zip = ZipWriter::new(tempfile::tempfile()?);
    let options = SimpleFileOptions::default().last_modified_time(DateTime::default()).unix_permissions(0o755);
    zip.start_file(format!("{PROGRAM}_v{RELEASE}"), options.compression_level(Some(1)))?;
    io::copy(&mut program, &mut zip)?;
    Ok(zip.finish()?)
}
