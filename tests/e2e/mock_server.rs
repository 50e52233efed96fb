//! A small HTTP or HTTPS server that records each request and responds as the test specifies.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;

use lastrites_tests::Site;
use rustls::version::TLS13;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::certificates::TestCert;

#[derive(Debug, Clone)]
pub(crate) struct Request {
    /// The method and the request target, exactly as received.
    pub(crate) line: String,
    headers: Vec<String>,
    pub(crate) body: String,
}

/// The status with any additional header lines, and the body. `None` closes the connection without a response.
pub(crate) type Reply = Option<(String, String)>;

pub(crate) struct MockServer {
    requests: Arc<Mutex<Vec<Request>>>,
    tls: Arc<Mutex<Option<Arc<ServerConfig>>>>,
}

pub(crate) fn status(code: u16) -> Reply {
    Some((format!("{code} X"), String::new()))
}

impl Request {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

impl MockServer {
    /// `reply` also receives the number of earlier requests.
    pub(crate) fn start(address: SocketAddr, reply: impl Fn(&Request, usize) -> Reply + Send + 'static) -> Self {
        let (listener, requests) = (TcpListener::bind(address).unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let seen = requests.clone();
        let respond = move |request: Request| {
            let before = seen.lock().unwrap().len();
            seen.lock().unwrap().push(request.clone());
            reply(&request, before)
        };
        let service = Self { requests, tls: Arc::default() };
        let tls = service.tls.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let tls = tls.lock().unwrap().clone();
                match tls {
                    Some(tls) => exchange(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket), &respond),
                    None => exchange(socket, &respond),
                };
            }
        });
        service
    }

    /// Starts an HTTPS server, and writes its self-signed certificate to the site's `ca.pem`.
    pub(crate) fn with_tls(site: &Site, address: SocketAddr) -> Self {
        let certificate = TestCert::self_signed(&address.ip().to_string(), |it| it.is_ca = rcgen::IsCa::NoCa);
        site.write("ca.pem", certificate.pem());
        let service = Self::start(address, |_, _| status(204));
        service.use_tls(certificate.server(&TLS13, None));
        service
    }

    /// Takes effect from the next connection.
    pub(crate) fn use_tls(&self, config: ServerConfig) {
        *self.tls.lock().unwrap() = Some(Arc::new(config));
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.line).collect()
    }
}

fn exchange(stream: impl Read + Write, respond: &impl Fn(Request) -> Reply) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let mut head = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let line = head.next()?.trim_end_matches(" HTTP/1.1").to_owned();
    let mut request = Request { line, headers: head.collect(), body: String::new() };
    let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
    stream.by_ref().take(length).read_to_string(&mut request.body).ok()?;
    let (head, body) = respond(request)?;
    write!(stream.get_mut(), "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
        .ok()
}
