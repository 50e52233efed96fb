//! A small HTTP or HTTPS server that records each request and responds as the test specifies.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};

pub(crate) const UNPOISONED: &str = "no thread has panicked";

#[derive(Debug, Clone)]
pub struct Request {
    /// The method and the request target, exactly as received.
    pub line: String,
    headers: Vec<String>,
    pub body: String,
}

/// The status with any additional header lines, and the body. `None` closes the connection without a response.
pub type Reply = Option<(String, String)>;

pub struct MockServer {
    requests: Arc<Mutex<Vec<Request>>>,
    tls: Arc<Mutex<Option<Arc<ServerConfig>>>>,
}

pub fn status(code: u16) -> Reply {
    Some((format!("{code} X"), String::new()))
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }
}

impl MockServer {
    /// `reply` also receives the number of earlier requests.
    pub fn start(address: SocketAddr, reply: impl Fn(&Request, usize) -> Reply + Send + 'static) -> Self {
        let (listener, requests) =
            (TcpListener::bind(address).expect("the address is free"), Arc::<Mutex<Vec<_>>>::default());
        let seen = requests.clone();
        let respond = move |request: Request| {
            let before = seen.lock().expect(UNPOISONED).len();
            seen.lock().expect(UNPOISONED).push(request.clone());
            reply(&request, before)
        };
        let service = Self { requests, tls: Arc::default() };
        let tls = service.tls.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let tls = tls.lock().expect(UNPOISONED).clone();
                match tls {
                    Some(tls) => exchange(
                        StreamOwned::new(ServerConnection::new(tls).expect("the configuration is valid"), socket),
                        &respond,
                    ),
                    None => exchange(socket, &respond),
                };
            }
        });
        service
    }

    /// Takes effect from the next connection.
    pub fn use_tls(&self, config: ServerConfig) {
        *self.tls.lock().expect(UNPOISONED) = Some(Arc::new(config));
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().expect(UNPOISONED).clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.line).collect()
    }
}

fn exchange(stream: impl Read + Write, respond: &impl Fn(Request) -> Reply) -> Option<()> {
    let mut stream = BufReader::new(stream);
    let mut head = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let line = head.next()?.trim_end_matches(" HTTP/1.1").to_owned();
    let mut request = Request { line, headers: head.collect(), body: String::new() };
    let length = request.header("content-length").map_or(0, |length| length.parse().expect("a length is a number"));
    stream.by_ref().take(length).read_to_string(&mut request.body).ok()?;
    let (head, body) = respond(request)?;
    write!(stream.get_mut(), "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
        .ok()
}
