//! Builds the TLS configuration for an external system, from certificates and keys in PEM.

use std::error::Error;
use std::sync::Arc;

use lastrites_model::{causes, last_cause};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig};

use super::trust::{Trust, Verifier, public_key};
use crate::built_ins::Failure;

/// PEM text with one or more certificates or keys.
pub(in crate::built_ins) struct Pem {
    /// The name to use in messages: a file, or a key in a kubeconfig.
    source: String,
    text: String,
}

/// A client certificate and its private key.
pub(in crate::built_ins) struct Identity {
    pub(in crate::built_ins) certificate: Pem,
    pub(in crate::built_ins) key: Pem,
}

impl Pem {
    pub(in crate::built_ins) fn new(source: impl ToString, text: &str) -> Self {
        // PEM that was copied from YAML or Terraform is indented.
        Self { source: source.to_string(), text: text.lines().flat_map(|line| [line.trim(), "\n"]).collect() }
    }

    pub(in crate::built_ins) fn text(&self) -> &str {
        &self.text
    }

    /// Returns at least one certificate. As in kubectl, a damaged certificate does not invalidate a bundle.
    pub(in crate::built_ins) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let all: Vec<_> = CertificateDer::pem_slice_iter(self.text.as_bytes()).flatten().collect();
        if all.iter().any(|certificate| public_key(certificate).is_ok()) {
            Ok(all)
        } else if self.text.contains("-----BEGIN CERTIFICATE-----") {
            Err(format!("{} contains a certificate that is damaged or truncated", self.source))
        } else {
            Err(format!("{} contains no certificate in PEM", self.source))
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
    let signer =
        key.private_key().and_then(|der| provider.key_provider.load_private_key(der).ok()).ok_or_else(|| {
            format!(
                "{} must contain a private key in PEM with no passphrase: RSA of 2048 to 4096 bits, P-256, P-384 or \
             Ed25519",
                key.source
            )
        })?;
    // Compare the keys here. rustls would refuse an X.509 version 1 certificate, which `openssl x509 -req`
    // creates and servers accept.
    if chain.first().and_then(|first| public_key(first).ok()) != signer.public_key() {
        return Err(format!("{} is not the key of the first certificate in {}", key.source, certificate.source));
    }
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, signer)))))
}

/// Classifies the error of a request that got no response. The message is `what`, followed by the cause.
pub(in crate::built_ins) fn failure(what: String, error: &(dyn Error + 'static)) -> Failure {
    let why = format!("{what}: {}", last_cause(error));
    // A retry cannot fix a certificate, so TLS errors are permanent.
    match causes(error).find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::InvalidCertificate(cause)) if is_untrusted(cause) => Failure::Permanent(format!(
            "{what}: its certificate is not trusted, and is not a server certificate signed by a trusted one: \
             check the connection's certificate authority"
        )),
        Some(_) => Failure::Permanent(why),
        None => Failure::Transient(why),
    }
}

fn is_untrusted(error: &CertificateError) -> bool {
    match error {
        CertificateError::UnknownIssuer => true,
        // A self-signed certificate gets one of these errors before its issuer is looked up.
        CertificateError::Other(other) => matches!(
            other.0.downcast_ref(),
            Some(webpki::Error::CaUsedAsEndEntity | webpki::Error::UnsupportedCertVersion)
        ),
        _ => false,
    }
}
