//! A certificate that the operator provides for one name. It is read again when its files change.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use lastrites_model::read_text;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;

use crate::lock::lock;

#[derive(Debug, Clone)]
pub(crate) struct CertificateFiles {
    /// The DNS name for which it is served.
    pub(crate) name: String,
    pub(crate) chain: PathBuf,
    pub(crate) key: PathBuf,
}

/// When each file was last modified.
type Modified = [Option<SystemTime>; 2];

#[derive(Debug)]
pub(super) struct ReloadingCertificate {
    pub(super) files: CertificateFiles,
    current: Mutex<(Modified, Arc<CertifiedKey>)>,
}

impl CertificateFiles {
    fn modified(&self) -> Modified {
        [&self.chain, &self.key].map(|path| fs::metadata(path).and_then(|it| it.modified()).ok())
    }

    fn load(&self) -> Result<Arc<CertifiedKey>, String> {
        let (chain_file, key_file) = (self.chain.display(), self.key.display());
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(&self.chain)?.as_bytes()).collect();
        let chain = chain.map_err(|error| format!("{chain_file} is damaged: {error}"))?;
        let leaf = chain.first().and_then(|leaf| ParsedCertificate::try_from(leaf).ok());
        let leaf = leaf.ok_or_else(|| format!("{chain_file} contains no certificate in PEM"))?;
        let name = ServerName::try_from(self.name.as_str()).map_err(|error| error.to_string())?;
        rustls::client::verify_server_name(&leaf, &name)
            .map_err(|_| format!("the first certificate in {chain_file} is not for {}", self.name))?;
        let key = PrivateKeyDer::from_pem_slice(read(&self.key)?.as_bytes())
            .map_err(|_| format!("{key_file} contains no private key in PEM without a passphrase"))?;
        let provider = CryptoProvider::get_default().ok_or("no TLS provider is installed")?;
        let certified = CertifiedKey::from_der(chain, key, provider);
        certified.map(Arc::new).map_err(|error| format!("{key_file} is not a usable key for {chain_file}: {error}"))
    }
}

impl ReloadingCertificate {
    pub(super) fn new(files: CertificateFiles) -> Result<Self, String> {
        Ok(Self { current: Mutex::new((files.modified(), files.load()?)), files })
    }

    /// Keeps the previous certificate while the files are unusable, as between the two writes of a renewal.
    pub(super) fn current(&self) -> Arc<CertifiedKey> {
        let (mut current, modified) = (lock(&self.current), self.files.modified());
        if current.0 != modified {
            match self.files.load() {
                Ok(renewed) => *current = (modified, renewed),
                Err(why) => tracing::warn!("cannot use the console's new certificate: {why}"),
            }
        }
        current.1.clone()
    }
}

fn read(path: &Path) -> Result<String, String> {
    let text = File::open(path).and_then(|file| read_text(file, 1));
    text.map_err(|error| format!("cannot read {}: {error}", path.display()))
}
