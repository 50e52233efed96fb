//! Test certificates in the forms that common tools produce, and server TLS settings that use them.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use lastrites_protocol::tls_provider;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair, PKCS_ECDSA_P256_SHA256,
    PublicKeyData, SigningKey,
};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::verify_tls13_signature_with_raw_key;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, DigitallySignedStruct, Error, ServerConfig, SignatureScheme, SupportedProtocolVersion};

/// A certificate and its private key.
pub(crate) struct TestCert {
    der: CertificateDer<'static>,
    key: KeyPair,
}

/// Accepts only the client that has one particular certificate.
#[derive(Debug)]
struct OneClient {
    certificate: CertificateDer<'static>,
    public_key: Vec<u8>,
}

impl TestCert {
    /// Has `CA:TRUE` unless `change` removes it, like the certificates of a Chef server and `openssl req -x509`.
    pub(crate) fn self_signed(name: &str, change: impl FnOnce(&mut CertificateParams)) -> Self {
        let (mut params, key) = (authority(name), new_key());
        change(&mut params);
        Self { der: params.self_signed(&key).unwrap().into(), key }
    }

    /// Issues a leaf certificate for `name`. `issuer` must be the name of this CA.
    pub(crate) fn issue(&self, issuer: &str, name: &str) -> Self {
        let (params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), new_key());
        Self { der: params.signed_by(&key, &Issuer::new(authority(issuer), &self.key)).unwrap().into(), key }
    }

    /// A self-signed X.509 version 1 certificate, as `openssl x509 -req` produces. rcgen cannot produce one.
    pub(crate) fn of_version_1(name: &str) -> Self {
        let (key, sequence) = (new_key(), |parts: &[&[u8]]| der(0x30, &parts.concat()));
        let ecdsa_with_sha256 = sequence(&[&der(6, &[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2])]);
        let common_name = sequence(&[&der(0x31, &sequence(&[&der(6, &[0x55, 4, 3]), &der(0x0c, name.as_bytes())]))]);
        let validity = sequence(&[&der(0x17, b"200101000000Z"), &der(0x18, b"29990101000000Z")]);
        let (serial, public_key) = (der(2, &[1]), key.subject_public_key_info());
        let signed = sequence(&[&serial, &ecdsa_with_sha256, &common_name, &validity, &common_name, &public_key]);
        let signature = der(3, &[&[0][..], &key.sign(&signed).unwrap()].concat());
        Self { der: sequence(&[&signed, &ecdsa_with_sha256, &signature]).into(), key }
    }

    /// The same certificate with a different private key, as an impostor would have it.
    pub(crate) fn without_its_key(&self) -> Self {
        Self { der: self.der.clone(), key: new_key() }
    }

    pub(crate) fn pem(&self) -> String {
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(&self.der))
    }

    pub(crate) fn key_pem(&self) -> String {
        self.key.serialize_pem()
    }

    /// With `client`, the server requires that client certificate. This works only with TLS 1.3.
    pub(crate) fn server(&self, version: &'static SupportedProtocolVersion, client: Option<&Self>) -> ServerConfig {
        let key = PrivateKeyDer::try_from(self.key.serialize_der()).unwrap();
        let key = CertifiedKey::new(vec![self.der.clone()], tls_provider().key_provider.load_private_key(key).unwrap());
        let builder = ServerConfig::builder_with_provider(Arc::new(tls_provider())).with_protocol_versions(&[version]);
        let builder = match client {
            Some(Self { der, key }) => builder.unwrap().with_client_cert_verifier(Arc::new(OneClient {
                certificate: der.clone(),
                public_key: key.subject_public_key_info(),
            })),
            None => builder.unwrap().with_no_client_auth(),
        };
        builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
    }
}

impl ClientCertVerifier for OneClient {
    fn root_hint_subjects(&self) -> &[rustls::DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        (*presented == self.certificate)
            .then(ClientCertVerified::assertion)
            .ok_or(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = tls_provider().signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(message, &self.public_key[..].into(), signed, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ECDSA_NISTP256_SHA256]
    }
}

fn authority(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap()
}

fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, short @ ..0x80] => vec![short],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [&[tag][..], &length, content].concat()
}
