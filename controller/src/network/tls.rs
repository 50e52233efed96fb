//! The controller's CA, and the server certificate, which is renewed automatically.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use lastrites_protocol::tls_provider;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    date_time_ymd,
};
use rustls::crypto::ring;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{NamedGroup, ServerConfig};

use super::certificate_files::{CertificateFiles, ReloadingCertificate};
use crate::error::StartError;
use crate::lock::lock;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const LIFETIME: Duration = DAY.saturating_mul(90);
const RENEW_AFTER: Duration = DAY.saturating_mul(30);

#[derive(Debug)]
pub(crate) struct CertificateAuthority {
    issuer: Issuer<'static, KeyPair>,
    pem: String,
}

impl CertificateAuthority {
    pub(crate) fn new_key() -> Result<String, rcgen::Error> {
        Ok(new_key_pair()?.serialize_pem())
    }

    pub(crate) fn new_certificate(key_pem: &str) -> Result<String, rcgen::Error> {
        Ok(Self::params().self_signed(&KeyPair::from_pem(key_pem)?)?.pem())
    }

    pub(crate) fn load(key_pem: &str, pem: String) -> Result<Self, rcgen::Error> {
        Ok(Self { issuer: Issuer::new(Self::params(), KeyPair::from_pem(key_pem)?), pem })
    }

    pub(crate) fn pem(&self) -> &str {
        &self.pem
    }

    /// The name must never change: server certificates name it as their issuer, and clients already have the CA
    /// certificate. The CA is valid for a very long time, because it is embedded in user data.
    fn params() -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "lastrites CA");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        (params.not_before, params.not_after) = (date_time_ymd(1970, 1, 1), date_time_ymd(2200, 1, 1));
        params
    }

    fn issue(&self, names: &[String], now: SystemTime) -> Result<Arc<CertifiedKey>, Box<dyn std::error::Error>> {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, "lastrites controller");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        // A new host must be able to download its agent before it has set its clock.
        params.not_before = date_time_ymd(1970, 1, 1);
        params.not_after = params.not_before + now.duration_since(UNIX_EPOCH)? + LIFETIME;
        let key = new_key_pair()?;
        let certificate = params.signed_by(&key, &self.issuer)?;
        let key = ring::sign::any_supported_type(&PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        Ok(Arc::new(CertifiedKey::new(vec![certificate.der().clone()], key)))
    }
}

/// The server certificate. Its private key is never written to disk.
#[derive(Debug)]
struct RenewingCertificate {
    authority: CertificateAuthority,
    names: Vec<String>,
    current: Mutex<(SystemTime, Arc<CertifiedKey>)>,
}

impl RenewingCertificate {
    fn new(
        authority: CertificateAuthority,
        names: Vec<String>,
        now: SystemTime,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let current = Mutex::new((now, authority.issue(&names, now)?));
        Ok(Self { authority, names, current })
    }

    fn at(&self, now: SystemTime) -> Arc<CertifiedKey> {
        let mut current = lock(&self.current);
        if !now.duration_since(current.0).is_ok_and(|age| age < RENEW_AFTER) {
            match self.authority.issue(&self.names, now) {
                Ok(renewed) => *current = (now, renewed),
                Err(error) => tracing::error!(%error, "cannot renew the server certificate"),
            }
        }
        current.1.clone()
    }
}

#[derive(Debug)]
struct Certificates {
    own: RenewingCertificate,
    console: Option<ReloadingCertificate>,
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let console = self.console.as_ref().filter(|console| hello.server_name() == Some(&console.files.name));
        Some(console.map_or_else(|| self.own.at(SystemTime::now()), ReloadingCertificate::current))
    }
}

/// Uses P-256. With rcgen's default, P-384, verifying the two signatures takes a third of a short command's time.
fn new_key_pair() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Installs the process's default provider, which the clients of built-in steps use.
pub(crate) fn install_provider() {
    // This fails only if a provider is already installed.
    let _ = tls_provider().install_default();
}

/// `names` are the host names and IP addresses that clients may use.
pub(crate) fn server_config(
    authority: CertificateAuthority,
    names: Vec<String>,
    console: Option<CertificateFiles>,
) -> Result<ServerConfig, StartError> {
    let console = console.map(|files| match names.iter().any(|name| name.eq_ignore_ascii_case(&files.name)) {
        true => Err(format!(
            "new hosts and clients trust only the controller's own CA for {}: give the console's `url` another name",
            files.name
        )),
        false => ReloadingCertificate::new(files),
    });
    let console =
        console.transpose().map_err(|why| StartError(format!("cannot use the console's certificate: {why}")))?;
    let build = || -> Result<_, Box<dyn std::error::Error>> {
        // rustls would choose P-384 whatever the order, which costs most clients a second round trip. It adds nothing
        // to a P-256 certificate.
        let mut provider = tls_provider();
        provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(Certificates {
                own: RenewingCertificate::new(authority, names, SystemTime::now())?,
                console,
            }));
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(config)
    };
    build().map_err(|error| StartError(format!("cannot make the server certificate: {error}")))
}

#[cfg(test)]
mod tests {
    use rustls::RootCertStore;
    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, UnixTime};

    use super::*;

    #[test]
    fn the_server_certificate_renews_itself_under_the_same_ca() {
        let key = CertificateAuthority::new_key().unwrap();
        let authority = CertificateAuthority::load(&key, CertificateAuthority::new_certificate(&key).unwrap()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap()).unwrap();
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), tls_provider().into());
        let verifier = verifier.build().unwrap();
        let is_valid = |certified: &CertifiedKey, at: SystemTime| {
            let at = UnixTime::since_unix_epoch(at.duration_since(UNIX_EPOCH).unwrap());
            verifier.verify_server_cert(&certified.cert[0], &[], &"a.example".try_into().unwrap(), &[], at).is_ok()
        };

        let (now, later) = (SystemTime::now(), SystemTime::now() + DAY * 3650);
        let certificate = RenewingCertificate::new(authority, vec!["a.example".into()], now).unwrap();
        let first = certificate.at(now);
        assert!(is_valid(&first, now) && !is_valid(&first, later));
        assert!(is_valid(&first, UNIX_EPOCH), "a host whose clock was never set must accept it");
        assert!(is_valid(&certificate.at(later), later));
    }
}
