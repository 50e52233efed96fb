//! TLS to a proxy in front of the controller. The SSH link inside it is what authenticates the controller.

use std::io;
use std::sync::Arc;

use lastrites_protocol::{Address, tls_provider};
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

/// Reads the system's CAs for every connection, so that a new CA needs no restart, and an idle link keeps none.
pub(super) async fn connect(socket: TcpStream, address: &Address) -> io::Result<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(io::Error::other("this host has no CA certificates: install them, or check SSL_CERT_FILE"));
    }
    let builder = ClientConfig::builder_with_provider(tls_provider().into()).with_safe_default_protocol_versions();
    let mut config = builder.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    let name = ServerName::try_from(address.host().to_owned()).map_err(io::Error::other)?;
    TlsConnector::from(Arc::new(config)).connect(name, socket).await.map_err(explain)
}

fn explain(error: io::Error) -> io::Error {
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    io::Error::other(match cause {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "this host does not trust the CA of its certificate: add that CA to the system's".to_owned()
        }
        _ => format!("TLS failed: {error}"),
    })
}
