//! A relay to PostgreSQL on which one connection falls silent at a chosen statement. Like a proxy, it goes on
//! answering keepalives, and it tells neither end that the other has hung up.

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

pub(super) struct Wire {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    _runtime: Runtime,
}

/// How much is lost of the statement at which it falls silent.
#[derive(Clone, Copy, Debug)]
pub(super) enum Lost {
    Statement,
    LastBytes,
    Answer,
}

#[derive(Default)]
struct State {
    trap: Option<(VecDeque<&'static str>, Lost)>,
    /// How often the server could not be reached.
    refused: usize,
    /// Of each connection: whether it has asked for notifications, and whether it is silent.
    connections: Vec<(bool, Arc<AtomicBool>)>,
}

impl Wire {
    pub(super) fn new(site: &Site, server: &Postgres) -> Self {
        let (address, target, state) = (site.address(), server.address(), Arc::<Mutex<State>>::default());
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (listener, shared) = (runtime.block_on(TcpListener::bind(address)).unwrap(), state.clone());
        runtime.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(carry(near, target, shared.clone()));
            }
        });
        Self { address, state, _runtime: runtime }
    }

    pub(super) fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.address)
    }

    /// Once these texts have gone to the server in this order, at the last of them.
    pub(super) fn fall_silent_at(&self, texts: &[&'static str], lost: Lost) {
        self.state.lock().unwrap().trap = Some((texts.iter().copied().collect(), lost));
    }

    pub(super) fn has_fallen_silent(&self) -> bool {
        self.state.lock().unwrap().trap.is_none()
    }

    pub(super) fn refused(&self) -> usize {
        self.state.lock().unwrap().refused
    }

    /// Returns how many there were.
    pub(super) fn silence_listeners(&self) -> usize {
        let state = self.state.lock().unwrap();
        state.connections.iter().filter(|(listens, is_silent)| *listens && !is_silent.swap(true, SeqCst)).count()
    }

    /// New ones work.
    pub(super) fn silence_all(&self) {
        self.state.lock().unwrap().connections.iter().for_each(|(_, is_silent)| is_silent.store(true, SeqCst));
    }
}

impl State {
    /// Returns how many of the bytes pass.
    fn inspect(&mut self, connection: usize, bytes: &[u8]) -> usize {
        let has = |text: &str| bytes.windows(text.len()).any(|window| window == text.as_bytes());
        let (listens, is_silent) = &mut self.connections[connection];
        *listens |= has("LISTEN");
        let Some((texts, lost)) = &mut self.trap else { return bytes.len() };
        texts.pop_front_if(|text| has(text));
        if !texts.is_empty() {
            return bytes.len();
        }
        is_silent.store(true, SeqCst);
        let passed = match lost {
            Lost::Statement => 0,
            Lost::LastBytes => bytes.strip_suffix(SYNC).unwrap().len(),
            Lost::Answer => bytes.len(),
        };
        self.trap = None;
        passed
    }
}

async fn carry(mut near: TcpStream, target: SocketAddr, state: Arc<Mutex<State>>) -> std::io::Result<()> {
    let mut far = TcpStream::connect(target).await.inspect_err(|_| state.lock().unwrap().refused += 1)?;
    let is_silent = Arc::<AtomicBool>::default();
    near.set_nodelay(true).and(far.set_nodelay(true))?;
    let number = {
        let connections = &mut state.lock().unwrap().connections;
        connections.push((false, is_silent.clone()));
        connections.len() - 1
    };
    let (mut out, mut back) = (vec![0; 64 << 10], vec![0; 64 << 10]);
    loop {
        let (is_outward, length) = tokio::select! {
            read = near.read(&mut out) => (true, read.unwrap_or(0)),
            read = far.read(&mut back) => (false, read.unwrap_or(0)),
        };
        match (is_silent.load(SeqCst), length, is_outward) {
            (true, ..) => return std::future::pending().await,
            (false, 0, _) => return Ok(()),
            (false, _, false) => near.write_all(&back[..length]).await?,
            (false, _, true) => {
                let passed = state.lock().unwrap().inspect(number, &out[..length]);
                far.write_all(&out[..passed]).await?;
            }
        }
    }
}
