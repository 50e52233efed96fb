//! A TCP proxy to PostgreSQL that makes one connection hang at a chosen statement. Like a real proxy, it still answers
//! TCP keepalives, and does not tell either end that the other has disconnected.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use lastrites_tests::{Postgres, Site};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};

/// The message that ends each statement with parameters.
const SYNC: &[u8] = b"S\0\0\0\x04";

pub(super) struct Proxy {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    _runtime: Runtime,
}

/// What is lost of the statement at which the connection hangs.
#[derive(Clone, Copy, Debug)]
pub(super) enum Lost {
    Statement,
    LastBytes,
    Response,
}

#[derive(Default)]
struct State {
    trigger: Option<(VecDeque<&'static str>, Lost)>,
    /// How often the server could not be reached.
    refused: usize,
    /// For each connection: whether it has sent `LISTEN`, and whether it hangs.
    connections: Vec<(bool, Arc<AtomicBool>)>,
}

impl Proxy {
    pub(super) fn new(site: &Site, server: &Postgres) -> Self {
        let (address, target, state) = (site.address(), server.address(), Arc::<Mutex<State>>::default());
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (listener, shared) = (runtime.block_on(TcpListener::bind(address)).unwrap(), state.clone());
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(forward(client, target, shared.clone()));
            }
        });
        Self { address, state, _runtime: runtime }
    }

    pub(super) fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.address)
    }

    /// Waits for `texts` to be sent to the server in this order, and hangs the connection that sends the last.
    pub(super) fn hang_at(&self, texts: &[&'static str], lost: Lost) {
        self.state.lock().unwrap().trigger = Some((texts.iter().copied().collect(), lost));
    }

    pub(super) fn has_hung(&self) -> bool {
        self.state.lock().unwrap().trigger.is_none()
    }

    pub(super) fn refused(&self) -> usize {
        self.state.lock().unwrap().refused
    }

    /// Hangs the connections that have sent `LISTEN`, and returns how many there were.
    pub(super) fn hang_listeners(&self) -> usize {
        let state = self.state.lock().unwrap();
        state.connections.iter().filter(|(listens, hangs)| *listens && !hangs.swap(true, SeqCst)).count()
    }

    /// Hangs every existing connection. New connections work.
    pub(super) fn hang_all(&self) {
        self.state.lock().unwrap().connections.iter().for_each(|(_, hangs)| hangs.store(true, SeqCst));
    }
}

impl State {
    /// Returns how many of the bytes to forward.
    fn inspect(&mut self, connection: usize, bytes: &[u8]) -> usize {
        let has = |text: &str| bytes.windows(text.len()).any(|window| window == text.as_bytes());
        let (listens, hangs) = &mut self.connections[connection];
        *listens |= has("LISTEN");
        let Some((texts, lost)) = &mut self.trigger else { return bytes.len() };
        texts.pop_front_if(|text| has(text));
        if !texts.is_empty() {
            return bytes.len();
        }
        hangs.store(true, SeqCst);
        let passed = match lost {
            Lost::Statement => 0,
            Lost::LastBytes => bytes.strip_suffix(SYNC).unwrap().len(),
            Lost::Response => bytes.len(),
        };
        self.trigger = None;
        passed
    }
}

async fn forward(mut client: TcpStream, target: SocketAddr, state: Arc<Mutex<State>>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(target).await.inspect_err(|_| state.lock().unwrap().refused += 1)?;
    let hangs = Arc::<AtomicBool>::default();
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let number = {
        let connections = &mut state.lock().unwrap().connections;
        connections.push((false, hangs.clone()));
        connections.len() - 1
    };
    let (mut request, mut response) = (vec![0; 64 << 10], vec![0; 64 << 10]);
    loop {
        let (is_request, length) = tokio::select! {
            read = client.read(&mut request) => (true, read.unwrap_or(0)),
            read = server.read(&mut response) => (false, read.unwrap_or(0)),
        };
        match (hangs.load(SeqCst), length, is_request) {
            (true, ..) => return std::future::pending().await,
            (false, 0, _) => return Ok(()),
            (false, _, false) => client.write_all(&response[..length]).await?,
            (false, _, true) => {
                let passed = state.lock().unwrap().inspect(number, &request[..length]);
                server.write_all(&request[..passed]).await?;
            }
        }
    }
}
