//! The data folder: its lock, the keys in it, and the first admin's configuration.

mod restoration;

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

use self::restoration::UNFINISHED;
pub(crate) use self::restoration::{Receipt, Restoration};
use crate::StartError;
use crate::store::Database;
use crate::store::secrets::SealingKey;
use crate::tls::Authority;

const DATABASE: &str = "lastrites.db";
/// Its name from just before a move to PostgreSQL commits, and once that is known to have.
const DATABASE_SET_ASIDE: &str = "lastrites.db.moving";
const DATABASE_RETIRED: &str = "lastrites.db.moved";
const HOST_KEY: &str = "ssh_host_key";
const CA_KEY: &str = "ca.key";
const CA_CERTIFICATE: &str = "ca.pem";
const SEALING_KEY: &str = "secrets.key";
const ADMIN: &str = "admin.toml";
/// The id of the fleet that the keys belong to.
const FLEET: &str = "fleet";
/// What a backup has besides the records.
const FILES: [&str; 6] = [FLEET, HOST_KEY, CA_KEY, CA_CERTIFICATE, SEALING_KEY, ADMIN];

/// A controller that was just killed may hold the lock for a moment more.
const LOCK_TRIES: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct DataDir {
    path: PathBuf,
    /// The folder itself, locked for as long as this lives.
    folder: File,
}

impl DataDir {
    pub(crate) async fn open(path: &Path) -> Result<Self, StartError> {
        let dir = Self::lock_at(path).await?;
        if dir.has(UNFINISHED) {
            let why = "a restore into it was interrupted: run `lastrites restore` again";
            return Err(StartError::cannot("use the data folder", &dir.path)(why));
        }
        Ok(dir)
    }

    async fn lock_at(path: &Path) -> Result<Self, StartError> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(StartError::cannot("create", path))?;
        let path = path.canonicalize().map_err(StartError::cannot("open", path))?;
        let folder = File::open(&path).map_err(StartError::cannot("open", &path))?;
        let dir = Self { path, folder };
        dir.lock().await?;
        dir.make_private().map_err(StartError::cannot("use the data folder", &dir.path))?;
        Ok(dir)
    }

    async fn lock(&self) -> Result<(), StartError> {
        for _ in 0..LOCK_TRIES {
            match self.folder.try_lock() {
                Ok(()) => return Ok(()),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_PAUSE).await,
                Err(TryLockError::Error(error)) => return Err(StartError::cannot("lock", &self.path)(error)),
            }
        }
        Err(StartError(format!("another controller is already using the data folder {}", self.path.display())))
    }

    fn make_private(&self) -> io::Result<()> {
        if self.folder.metadata()?.permissions().mode() & 0o077 == 0 {
            return Ok(());
        }
        // Closing a folder such as /var/lib or /tmp to other users would break the machine.
        let shared = self.folder.metadata()?.permissions().mode() & 0o1000 != 0;
        let mut entries = fs::read_dir(&self.path)?.flatten();
        let foreign = entries.any(|entry| entry.path().is_dir() && entry.file_name() != "lost+found");
        if shared || (foreign && !self.has(FLEET)) {
            return Err(io::Error::other("it holds other things, and must have mode 0700: name a folder of its own"));
        }
        self.folder.set_permissions(Permissions::from_mode(0o700))
    }

    pub(crate) fn host_key(&self) -> Result<PrivateKey, StartError> {
        let text = self.read_or_create(HOST_KEY, || {
            let key = PrivateKey::from(Ed25519Keypair::from_seed(&random_bytes()));
            key.to_openssh(LineEnding::LF).map(|text| text.to_string()).map_err(|error| error.to_string())
        })?;
        PrivateKey::from_openssh(text).map_err(StartError::cannot("use", &self.path.join(HOST_KEY)))
    }

    pub(crate) fn authority(&self) -> Result<Authority, StartError> {
        let key = self.read_or_create(CA_KEY, || Authority::new_key().map_err(|error| error.to_string()))?;
        let certificate = self
            .read_or_create(CA_CERTIFICATE, || Authority::new_certificate(&key).map_err(|error| error.to_string()))?;
        Authority::load(&key, certificate).map_err(StartError::cannot("use", &self.path.join(CA_KEY)))
    }

    /// With its bytes.
    pub(crate) fn sealing_key(&self) -> Result<(SealingKey, Vec<u8>), StartError> {
        let text = self.read_or_create(SEALING_KEY, || Ok(STANDARD.encode(random_bytes::<32>()) + "\n"))?;
        let key = STANDARD.decode(text.trim()).ok().and_then(|bytes| Some((SealingKey::new(&bytes)?, bytes)));
        key.ok_or("it does not hold 32 bytes in base64")
            .map_err(StartError::cannot("use", &self.path.join(SEALING_KEY)))
    }

    /// Call it after the keys: that the database exists is the sign that they once did.
    pub(crate) fn database(&self, url: Option<&Secret<String>>) -> Result<Database, StartError> {
        let path = self.path.join(DATABASE);
        if let Some(url) = url {
            return Database::postgres(url);
        }
        if self.has(FLEET) && !self.has(DATABASE) {
            let why = "it is missing, and an empty one would know no node: give --database-url, or restore it";
            return Err(StartError::cannot("open", &path)(why));
        }
        private().create(true).open(&path).map_err(StartError::cannot("open", &path))?;
        Ok(Database::Sqlite(path))
    }

    /// So that it can never be served beside the copy that has taken its place.
    pub(crate) fn set_database_aside(&self) -> Result<(), StartError> {
        self.rename(DATABASE, DATABASE_SET_ASIDE).map(drop)
    }

    /// Once the copy is known to be whole.
    pub(crate) fn retire_database(&self) -> Result<PathBuf, StartError> {
        self.rename(DATABASE_SET_ASIDE, DATABASE_RETIRED)
    }

    fn rename(&self, from: &str, to: &str) -> Result<PathBuf, StartError> {
        let (from, to) = (self.path.join(from), self.path.join(to));
        fs::rename(&from, &to).and_then(|()| self.folder.sync_all()).map_err(StartError::cannot("rename", &from))?;
        Ok(to)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Whoever holds this lock in this boot knows that its last holder is dead.
    pub(crate) fn seat(&self) -> Result<String, StartError> {
        let seat = || {
            let (boot, folder) = (fs::read_to_string("/proc/sys/kernel/random/boot_id")?, self.folder.metadata()?);
            io::Result::Ok(format!("{} {} {}", boot.trim(), folder.dev(), folder.ino()))
        };
        seat().map_err(StartError::cannot("identify", &self.path))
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
                let why = "it is missing, and a new one would lock out agents, clients or secrets: restore it";
                return Err(StartError::cannot("read", &path)(why));
            }
            self.write(name, &make().map_err(StartError::cannot("create", &path))?)?;
        }
        fs::read_to_string(&path).map_err(StartError::cannot("read", &path))
    }

    fn draft_of(&self, name: &str) -> PathBuf {
        self.path.join(format!("{name}.new"))
    }

    /// The file is whole and on disk, or not there.
    fn write(&self, name: &str, text: &str) -> Result<(), StartError> {
        let (draft, path) = (self.draft_of(name), self.path.join(name));
        let write = || {
            let mut file = private().create(true).truncate(true).open(&draft)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            self.folder.sync_all()
        };
        write().map_err(StartError::cannot("write", &path))
    }
}

pub(crate) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

/// Makes nothing, and takes no lock.
pub(crate) fn existing_database(folder: &Path, url: Option<&Secret<String>>) -> Result<Database, StartError> {
    let path = folder.join(if url.is_some() { FLEET } else { DATABASE });
    let found = path.canonicalize().map_err(StartError::cannot("find a controller's", &path))?;
    url.map_or(Ok(Database::Sqlite(found)), Database::postgres)
}

/// That of a move to PostgreSQL which was interrupted. Takes no lock.
pub(crate) fn database_set_aside(folder: &Path) -> Option<Database> {
    let path = folder.join(DATABASE_SET_ASIDE).canonicalize().ok();
    path.filter(|_| !folder.join(DATABASE).exists()).map(Database::Sqlite)
}

/// None until a controller has started there, or on the folder that it is a copy of. Takes no lock.
pub(crate) fn fleet(folder: &Path) -> Result<Option<FleetId>, StartError> {
    let path = folder.join(FLEET);
    let text = path.exists().then(|| fs::read_to_string(&path)).transpose();
    let text = text.map_err(StartError::cannot("read", &path))?;
    text.map(|text| text.trim().parse()).transpose().map_err(StartError::cannot("use", &path))
}

/// The names and texts of those that a backup needs. Takes no lock.
pub(crate) fn files(folder: &Path) -> Result<Vec<(String, String)>, StartError> {
    // Once it is copied to where it is used, an admin may well delete it here.
    let wanted = FILES.into_iter().filter(|name| *name != ADMIN || folder.join(name).exists());
    let read = |name: &str| {
        let path = folder.join(name);
        Ok((name.to_owned(), fs::read_to_string(&path).map_err(StartError::cannot("read", &path))?))
    };
    wanted.map(read).collect()
}
