//! Reaches the controller through an HTTP proxy, with CONNECT.

use std::time::Duration;
use std::{env, io};

use lastrites_protocol::{Address, HttpProxy};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{no_proxy, tcp};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const ANSWER_LIMIT: usize = 16 << 10;

#[derive(Debug, Clone)]
pub struct Proxy {
    /// A bad URL is an error only for an address that needs the proxy. The error never quotes it,
    /// since it may hold a password.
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

    pub(super) fn serves(&self, address: &Address) -> bool {
        !no_proxy::exempts(&self.no_proxy, address)
    }

    /// The proxy resolves the target's name, which this host may be unable to do.
    pub(super) async fn tunnel(&self, target: &Address) -> io::Result<TcpStream> {
        let server =
            self.server.as_ref().map_err(|why| io::Error::other(format!("HTTPS_PROXY is not valid: {why}")))?;
        let tunnel = async {
            let mut socket = tcp::connect(&server.address).await?;
            tcp::within(ANSWER_TIMEOUT, request_tunnel(server, &mut socket, target)).await?;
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

    // A byte at a time, since what follows the answer belongs to SSH.
    let mut answer = Vec::new();
    while !answer.ends_with(b"\n\r\n") && !answer.ends_with(b"\n\n") {
        if answer.len() == ANSWER_LIMIT {
            return Err(io::Error::other("its answer has no end"));
        }
        answer.push(socket.read_u8().await?);
    }
    let answer = String::from_utf8_lossy(&answer);
    let status = answer.lines().next().unwrap_or_default();
    let code = status.strip_prefix("HTTP/").and_then(|rest| rest.split(' ').nth(1));
    match code.and_then(|code| code.parse().ok()) {
        Some(200..300) => Ok(()),
        _ => Err(io::Error::other(format!("it answered {:?}", format!("{status:.100}")))),
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use tokio::net::TcpListener;

    use super::*;

    /// What the proxy was asked, and what came out of the tunnel.
    async fn through_proxy(login: &str, answer: &str) -> (String, io::Result<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{login}{}/", listener.local_addr().unwrap());
        let proxy = Proxy { server: url.parse(), no_proxy: String::new() };
        let serve = async {
            let (mut socket, _) = listener.accept().await.unwrap();
            let mut request = String::new();
            while !request.ends_with("\r\n\r\n") {
                request.push(socket.read_u8().await.unwrap().into());
            }
            socket.write_all(answer.as_bytes()).await.unwrap();
            request
        };
        let dial = async {
            let mut socket = proxy.tunnel(&"controller.invalid:7422".parse().unwrap()).await?;
            let mut text = String::new();
            socket.read_to_string(&mut text).await.map(|_| text)
        };
        tokio::join!(serve, dial)
    }

    #[tokio::test]
    async fn the_tunnel_logs_in_and_loses_no_byte_that_follows_the_answer() {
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
