//! Connects to the controller through an HTTP proxy, with `CONNECT`.

use std::time::Duration;
use std::{env, io};

use lastrites_protocol::{Address, HttpProxy};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{no_proxy, tcp};

const RESPONSE_TIMEOUT: Duration = Duration::from_secs(20);
const RESPONSE_LIMIT: usize = 16 << 10;

#[derive(Debug, Clone)]
pub struct Proxy {
    /// An invalid URL is an error only for an address that needs the proxy. The error never quotes the URL, because
    /// it may contain a password.
    server: Result<HttpProxy, &'static str>,
    no_proxy: String,
}

impl Proxy {
    pub fn from_env() -> Option<Self> {
        let first_set = |names: [&str; 2]| {
            names.into_iter().filter_map(|name| env::var(name).ok()).find(|it| !it.trim().is_empty())
        };
        let url = first_set(["HTTPS_PROXY", "https_proxy"])?;
        let no_proxy = first_set(["NO_PROXY", "no_proxy"]).unwrap_or_default();
        Some(Self { server: url.trim().parse(), no_proxy })
    }

    pub(super) fn applies_to(&self, address: &Address) -> bool {
        !no_proxy::exempts(&self.no_proxy, address)
    }

    /// The proxy resolves the target's name, which this host may be unable to do.
    pub(super) async fn tunnel(&self, target: &Address) -> io::Result<TcpStream> {
        let server =
            self.server.as_ref().map_err(|reason| io::Error::other(format!("HTTPS_PROXY is not valid: {reason}")))?;
        let tunnel = async {
            let mut socket = tcp::connect(&server.address).await?;
            tcp::with_timeout(RESPONSE_TIMEOUT, request_tunnel(server, &mut socket, target)).await?;
            Ok(socket)
        };
        tunnel
            .await
            .map_err(|error: io::Error| io::Error::other(format!("through the proxy {}: {error}", server.address)))
    }
}

async fn request_tunnel(proxy: &HttpProxy, socket: &mut TcpStream, target: &Address) -> io::Result<()> {
    let mut request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n");
    if let Some(login) = proxy.basic_auth() {
        request += &format!("Proxy-Authorization: Basic {}\r\n", login.expose());
    }
    socket.write_all((request + "\r\n").as_bytes()).await?;

    // Read one byte at a time, because the bytes after the response belong to SSH.
    let mut response = Vec::new();
    while !response.ends_with(b"\n\r\n") && !response.ends_with(b"\n\n") {
        if response.len() == RESPONSE_LIMIT {
            return Err(io::Error::other("its response headers are too long"));
        }
        response.push(socket.read_u8().await?);
    }
    let response = String::from_utf8_lossy(&response);
    let status = response.lines().next().unwrap_or_default();
    let code = status.strip_prefix("HTTP/").and_then(|rest| rest.split(' ').nth(1));
    match code.and_then(|code| code.parse().ok()) {
        Some(200..300) => Ok(()),
        _ => Err(io::Error::other(format!(
            "it responded with {:?}: check the proxy login, and that it allows CONNECT to this port",
            format!("{status:.100}")
        ))),
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use tokio::net::TcpListener;

    use super::*;

    /// Returns the request that the proxy received, and the data that the client read from the tunnel.
    async fn through_proxy(login: &str, response: &str) -> (String, io::Result<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{login}{}/", listener.local_addr().unwrap());
        let proxy = Proxy { server: url.parse(), no_proxy: String::new() };
        let serve = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            let mut request = String::new();
            while !request.ends_with("\r\n\r\n") {
                request.push(socket.read_u8().await.unwrap().into());
            }
            socket.write_all(response.as_bytes()).await.unwrap();
            request
        };
        let connect = async {
            let mut socket = proxy.tunnel(&"controller.invalid:7422".parse().unwrap()).await?;
            let mut text = String::new();
            socket.read_to_string(&mut text).await.map(|_| text)
        };
        tokio::join!(serve, connect)
    }

    #[tokio::test]
    async fn the_tunnel_logs_in_and_loses_no_byte_that_follows_the_response() {
        let (request, text) = through_proxy("me:p%40ss%@", "HTTP/1.0 200 OK\r\nA: b\r\n\r\nSSH-").await;
        assert!(request.starts_with("CONNECT controller.invalid:7422 HTTP/1.1\r\n"), "{request}");
        let login = format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode("me:p@ss%"));
        assert!(request.contains(&login), "{request}");
        assert_eq!(text.unwrap(), "SSH-");
    }

    #[tokio::test]
    async fn a_refusal_names_the_status_and_not_the_password() {
        let (_, text) = through_proxy("me:hunter2@", "HTTP/1.1 407 Who?\r\n\r\n").await;
        let error = text.unwrap_err().to_string();
        assert!(error.contains("407") && !error.contains("hunter2"), "{error}");
    }
}
