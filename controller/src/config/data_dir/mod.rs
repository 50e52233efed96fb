//! The data directory: its lock, the controller's keys, and the first admin's client configuration.

mod restore_target;

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use lastrites_model::api::FleetId;
use lastrites_protocol::{Secret, random_bytes};
use russh::keys::PrivateKey;
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;

use self::restore_target::RESTORE_MARKER;
pub(crate) use self::restore_target::{Receipt, RestoreTarget};
use crate::error::StartError;
use crate::network::tls::CertificateAuthority;
use crate::store::Database;
use crate::store::secrets::SealingKey;

const DATABASE: &str = "lastrites.db";
/// The database's name from just before a move to PostgreSQL commits.
const DATABASE_SET_ASIDE: &str = "lastrites.db.moving";
/// The database's name after the move is known to have committed.
const DATABASE_RETIRED: &str = "lastrites.db.moved";
const HOST_KEY: &str = "ssh_host_key";
const CA_KEY: &str = "ca.key";
const CA_CERTIFICATE: &str = "ca.pem";
const SEALING_KEY: &str = "secrets.key";
const ADMIN: &str = "admin.toml";
/// The file with the id of the fleet that the keys belong to.
const FLEET: &str = "fleet";
/// The files that a backup contains in addition to the database records.
const BACKUP_FILES: [&str; 6] = [FLEET, HOST_KEY, CA_KEY, CA_CERTIFICATE, SEALING_KEY, ADMIN];
const TEMPORARY_SUFFIX: &str = ".new";

/// A controller that was just killed may still hold the lock for a moment.
const LOCK_ATTEMPTS: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct DataDir {
    path: PathBuf,
    /// The open directory, which is locked until this is dropped.
    handle: File,
}

impl DataDir {
    pub(crate) async fn open(path: &Path) -> Result<Self, StartError> {
        let dir = Self::lock_at(path).await?;
        if dir.has(RESTORE_MARKER) {
            let why = "a restore into this directory was interrupted: run `lastrites restore` again";
            return Err(StartError::cannot("use the data directory", &dir.path)(why));
        }
        Ok(dir)
    }

    async fn lock_at(path: &Path) -> Result<Self, StartError> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(StartError::cannot("create", path))?;
        let path = path.canonicalize().map_err(StartError::cannot("open", path))?;
        let handle = File::open(&path).map_err(StartError::cannot("open", &path))?;
        let dir = Self { path, handle };
        dir.lock().await?;
        dir.make_private().map_err(StartError::cannot("use the data directory", &dir.path))?;
        Ok(dir)
    }

    async fn lock(&self) -> Result<(), StartError> {
        for _ in 0..LOCK_ATTEMPTS {
            match self.handle.try_lock() {
                Ok(()) => return Ok(()),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_PAUSE).await,
                Err(TryLockError::Error(error)) => return Err(StartError::cannot("lock", &self.path)(error)),
            }
        }
        let path = self.path.display();
        Err(StartError(format!("another controller is already using the data directory {path}: stop it first")))
    }

    fn make_private(&self) -> io::Result<()> {
        if self.handle.metadata()?.permissions().mode() & 0o077 == 0 {
            return Ok(());
        }
        // Setting mode 0700 on a shared directory such as /var/lib or /tmp would break the host.
        let shared = self.handle.metadata()?.permissions().mode() & 0o1000 != 0;
        let mut entries = fs::read_dir(&self.path)?.flatten();
        let has_other_directories = entries.any(|entry| entry.path().is_dir() && entry.file_name() != "lost+found");
        if shared || (has_other_directories && !self.has(FLEET)) {
            return Err(io::Error::other(
                "it is shared, and must have mode 0700: give the controller its own directory",
            ));
        }
        self.handle.set_permissions(Permissions::from_mode(0o700))
    }

    pub(crate) fn host_key(&self) -> Result<PrivateKey, StartError> {
        let text = self.read_or_create(HOST_KEY, || {
            let key = PrivateKey::from(Ed25519Keypair::from_seed(&random_bytes()));
            key.to_openssh(LineEnding::LF).map(|text| text.to_string()).map_err(|error| error.to_string())
        })?;
        PrivateKey::from_openssh(text).map_err(StartError::cannot("use", &self.path.join(HOST_KEY)))
    }

    pub(crate) fn authority(&self) -> Result<CertificateAuthority, StartError> {
        let key = self.read_or_create(CA_KEY, || CertificateAuthority::new_key().map_err(|error| error.to_string()))?;
        let certificate = self.read_or_create(CA_CERTIFICATE, || {
            CertificateAuthority::new_certificate(&key).map_err(|error| error.to_string())
        })?;
        CertificateAuthority::load(&key, certificate).map_err(StartError::cannot("use", &self.path.join(CA_KEY)))
    }

    /// Returns the key that encrypts secrets, and its raw bytes.
    pub(crate) fn sealing_key(&self) -> Result<(SealingKey, Vec<u8>), StartError> {
        let text = self.read_or_create(SEALING_KEY, || Ok(STANDARD.encode(random_bytes::<32>()) + "\n"))?;
        let key = STANDARD.decode(text.trim()).ok().and_then(|bytes| Some((SealingKey::new(&bytes)?, bytes)));
        key.ok_or("it does not contain 32 bytes in base64: restore it from a backup")
            .map_err(StartError::cannot("use", &self.path.join(SEALING_KEY)))
    }

    /// Creates the SQLite file if needed. Call this after the keys are loaded: if the database exists, a missing
    /// key counts as lost and is not generated.
    pub(crate) fn database(&self, url: Option<&Secret<String>>) -> Result<Database, StartError> {
        let path = self.path.join(DATABASE);
        if let Some(url) = url {
            return Database::postgres(url);
        }
        if self.has(FLEET) && !self.has(DATABASE) {
            let why = "it is missing, and a new database would have no nodes: give --database-url, or restore it";
            return Err(StartError::cannot("open", &path)(why));
        }
        private_file().create(true).open(&path).map_err(StartError::cannot("open", &path))?;
        Ok(Database::Sqlite(path))
    }

    /// Renames the SQLite file, so that no controller can serve it while another serves its PostgreSQL copy.
    pub(crate) fn set_database_aside(&self) -> Result<(), StartError> {
        self.rename(DATABASE, DATABASE_SET_ASIDE).map(drop)
    }

    /// Gives the SQLite file its final name. Call this when the copy is known to be complete.
    pub(crate) fn retire_database(&self) -> Result<PathBuf, StartError> {
        self.rename(DATABASE_SET_ASIDE, DATABASE_RETIRED)
    }

    fn rename(&self, from: &str, to: &str) -> Result<PathBuf, StartError> {
        let (from, to) = (self.path.join(from), self.path.join(to));
        fs::rename(&from, &to).and_then(|()| self.handle.sync_all()).map_err(StartError::cannot("rename", &from))?;
        Ok(to)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Identifies this directory's lock in this boot. A controller that holds the lock knows that every earlier
    /// controller with the same lock id is dead.
    pub(crate) fn lock_id(&self) -> Result<String, StartError> {
        let lock_id = || {
            let (boot, metadata) = (fs::read_to_string("/proc/sys/kernel/random/boot_id")?, self.handle.metadata()?);
            io::Result::Ok(format!("{} {} {}", boot.trim(), metadata.dev(), metadata.ino()))
        };
        lock_id().map_err(StartError::cannot("identify", &self.path))
    }

    pub(crate) fn fleet_id(&self) -> Result<Option<FleetId>, StartError> {
        read_fleet_id(&self.path)
    }

    pub(crate) fn write_fleet(&self, id: &FleetId) -> Result<(), StartError> {
        self.write(FLEET, &format!("{id}\n"))
    }

    pub(crate) fn admin_file(&self) -> PathBuf {
        self.path.join(ADMIN)
    }

    pub(crate) fn write_admin_file(&self, url: &str, key: &Secret<String>, ca_pem: &str) -> Result<(), StartError> {
        let text = format!(
            "# Whoever can read this file is root on every node. Point LASTRITES_CONFIG at it.\n\
             url = \"{url}\"\napi_key = \"{}\"\nca_pem = \"\"\"\n{ca_pem}\"\"\"\n",
            key.expose()
        );
        self.write(ADMIN, &text)
    }

    fn has(&self, name: &str) -> bool {
        self.path.join(name).exists()
    }

    fn read_or_create(&self, name: &str, make: impl FnOnce() -> Result<String, String>) -> Result<String, StartError> {
        let path = self.path.join(name);
        if !self.has(name) {
            if self.has(DATABASE) || self.has(FLEET) {
                let why = "it is missing, and a new key would lock out agents or clients, or lose secrets: restore it";
                return Err(StartError::cannot("read", &path)(why));
            }
            self.write(name, &make().map_err(StartError::cannot("create", &path))?)?;
        }
        fs::read_to_string(&path).map_err(StartError::cannot("read", &path))
    }

    /// The name is fixed, so that crashes leave at most one temporary file, which a restore can find.
    fn temporary_path(&self, name: &str) -> PathBuf {
        self.path.join(format!("{name}{TEMPORARY_SUFFIX}"))
    }

    /// Writes the file atomically, and syncs it to disk.
    fn write(&self, name: &str, text: &str) -> Result<(), StartError> {
        let path = self.path.join(name);
        let write = || {
            let open = |path: &Path| private_file().create(true).truncate(true).open(path);
            let mut builder = tempfile::Builder::new();
            let mut file = builder.prefix(name).suffix(TEMPORARY_SUFFIX).rand_bytes(0).make_in(&self.path, open)?;
            file.as_file_mut().write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            self.handle.sync_all()
        };
        write().map_err(StartError::cannot("write", &path))
    }
}

/// Options to write a file that only its owner can read.
pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

/// Finds the database of an existing controller. Creates nothing and takes no lock.
pub(crate) fn existing_database(directory: &Path, url: Option<&Secret<String>>) -> Result<Database, StartError> {
    let path = directory.join(if url.is_some() { FLEET } else { DATABASE });
    let found = path.canonicalize().map_err(|error| {
        StartError(format!("cannot find {}: {error}. --data-dir must be a controller's data directory", path.display()))
    })?;
    url.map_or(Ok(Database::Sqlite(found)), Database::postgres)
}

/// Finds the SQLite database of an interrupted move to PostgreSQL. Takes no lock.
pub(crate) fn database_set_aside(directory: &Path) -> Option<Database> {
    let path = directory.join(DATABASE_SET_ASIDE).canonicalize().ok();
    path.filter(|_| !directory.join(DATABASE).exists()).map(Database::Sqlite)
}

/// `None` until a controller has started in this directory, or in the one that it was copied from. Takes no lock.
pub(crate) fn read_fleet_id(directory: &Path) -> Result<Option<FleetId>, StartError> {
    let path = directory.join(FLEET);
    let text = path.exists().then(|| fs::read_to_string(&path)).transpose();
    let text = text.map_err(StartError::cannot("read", &path))?;
    text.map(|text| text.trim().parse()).transpose().map_err(StartError::cannot("use", &path))
}

/// Reads the name and content of each file that a backup needs. Takes no lock.
pub(crate) fn read_backup_files(directory: &Path) -> Result<Vec<(String, String)>, StartError> {
    // An admin may have deleted admin.toml after copying it elsewhere.
    let wanted = BACKUP_FILES.into_iter().filter(|name| *name != ADMIN || directory.join(name).exists());
    let read = |name: &str| {
        let path = directory.join(name);
        Ok((name.to_owned(), fs::read_to_string(&path).map_err(StartError::cannot("read", &path))?))
    };
    wanted.map(read).collect()
}
