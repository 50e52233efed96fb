//! TLS to an outside system, from certificates and keys in PEM.

use std::error::Error;
use std::sync::Arc;

use lastrites_model::causes;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig};

use super::task::Failure;
use super::trust::{Trust, Verifier, public_key};

/// A certificate or a key, or several.
pub(in crate::built_ins) struct Pem {
    /// What messages call it: its file, or its key in a kubeconfig.
    source: String,
    text: String,
}

/// What a client proves itself with.
pub(in crate::built_ins) struct Identity {
    pub(in crate::built_ins) certificate: Pem,
    pub(in crate::built_ins) key: Pem,
}

impl Pem {
    pub(in crate::built_ins) fn new(source: impl ToString, text: &str) -> Self {
        // One that was pasted out of YAML or Terraform is indented.
        Self { source: source.to_string(), text: text.lines().flat_map(|line| [line.trim(), "\n"]).collect() }
    }

    pub(in crate::built_ins) fn text(&self) -> &str {
        &self.text
    }

    /// At least one. As in kubectl, a damaged one does not spoil a bundle.
    pub(in crate::built_ins) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let all: Vec<_> = CertificateDer::pem_slice_iter(self.text.as_bytes()).flatten().collect();
        if all.iter().any(|certificate| public_key(certificate).is_ok()) {
            Ok(all)
        } else if self.text.contains("-----BEGIN CERTIFICATE-----") {
            Err(format!("{} holds a certificate that is damaged or cut short", self.source))
        } else {
            Err(format!("{} holds no certificate in PEM", self.source))
        }
    }

    pub(in crate::built_ins) fn private_key(&self) -> Option<PrivateKeyDer<'static>> {
        PrivateKeyDer::from_pem_slice(self.text.as_bytes()).ok()
    }
}

pub(in crate::built_ins) fn client_config(trust: Trust, identity: Option<Identity>) -> Result<ClientConfig, String> {
    let provider = CryptoProvider::get_default().ok_or("cannot set up TLS: no provider is installed")?;
    let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| format!("cannot set up TLS: {error}"))?;
    let verifier = Verifier::new(trust, provider.signature_verification_algorithms);
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some(Identity { certificate, key }) = identity else { return Ok(builder.with_no_client_auth()) };

    let chain = certificate.certificates()?;
    let signer = key.private_key().and_then(|der| provider.key_provider.load_private_key(der).ok()).ok_or_else(|| {
        format!(
            "{} must hold a private key in PEM with no passphrase: RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519",
            key.source
        )
    })?;
    // rustls would compare them itself, but refuses version 1, which `openssl x509 -req` makes and servers take.
    if chain.first().and_then(|first| public_key(first).ok()) != signer.public_key() {
        return Err(format!("{} is not the key of the first certificate in {}", key.source, certificate.source));
    }
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, signer)))))
}

/// For a request that got no answer. `what` comes before its cause.
pub(in crate::built_ins) fn failure(what: String, error: &(dyn Error + 'static)) -> Failure {
    let why = format!("{what}: {}", causes(error).last().map(ToString::to_string).unwrap_or_default());
    // Waiting mends no certificate.
    match causes(error).find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::InvalidCertificate(fault)) if is_untrusted(fault) => Failure::Lasting(format!(
            "{what}: its certificate is neither a trusted one, nor a server's certificate that a trusted one has \
             signed: check the connection's certificate authority"
        )),
        Some(_) => Failure::Lasting(why),
        None => Failure::Passing(why),
    }
}

fn is_untrusted(fault: &CertificateError) -> bool {
    match fault {
        CertificateError::UnknownIssuer => true,
        // A self-signed certificate is refused for either of these before its issuer is looked for.
        CertificateError::Other(other) => matches!(
            other.0.downcast_ref(),
            Some(webpki::Error::CaUsedAsEndEntity | webpki::Error::UnsupportedCertVersion)
        ),
        _ => false,
    }
}
