//! A TCP relay that simulates network faults: it can slow, stall, resume and close connections.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

pub struct Relay {
    address: SocketAddr,
    state: watch::Sender<State>,
    _stop: tokio::sync::oneshot::Sender<()>,
}

/// Connections are numbered in the order in which they are accepted.
#[derive(Default)]
struct State {
    accepted: usize,
    /// Connections with a lower number forward nothing, not even a close.
    frozen_below: usize,
    /// Frozen connections still forward data in this direction.
    unfrozen: Option<Direction>,
    /// Connections with a lower number are closed.
    cut_below: usize,
    /// New connections are closed immediately.
    refuses: bool,
    /// The number of reads that are waiting in frozen connections.
    held: usize,
    throttle: Option<Throttle>,
}

/// One queue for the data of all connections.
struct Throttle {
    per_byte: Duration,
    busy_until: Instant,
}

impl Throttle {
    /// Returns when these bytes will have passed.
    fn enqueue(&mut self, bytes: usize) -> Instant {
        self.busy_until = self.busy_until.max(Instant::now()) + self.per_byte.mul_f64(bytes as f64);
        self.busy_until
    }
}

impl State {
    fn is_frozen(&self, number: usize, direction: Direction) -> bool {
        number < self.frozen_below && self.unfrozen != Some(direction)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    ToTarget,
    FromTarget,
}

impl Relay {
    pub fn new(address: SocketAddr, target: SocketAddr) -> Self {
        let socket = std::net::TcpListener::bind(address).expect("the site has reserved the address");
        socket.set_nonblocking(true).expect("the socket is open");
        let state = watch::Sender::new(State::default());
        let (stop, stopped) = tokio::sync::oneshot::channel();
        let shared = state.clone();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
            runtime.spawn(accept(socket, target, shared));
            let _ = runtime.block_on(stopped);
        });
        Self { address, state, _stop: stop }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The number of connections accepted so far.
    pub fn accepted(&self) -> usize {
        self.state.borrow().accepted
    }

    /// A silent partition: no connection, old or new, forwards anything, and none is closed.
    pub fn freeze(&self) {
        self.state.send_modify(|state| (state.frozen_below, state.unfrozen) = (usize::MAX, None));
    }

    /// Forwards data to the target, but holds back everything that the target sends.
    pub fn freeze_responses(&self) {
        self.state.send_modify(|state| (state.frozen_below, state.unfrozen) = (usize::MAX, Some(Direction::ToTarget)));
    }

    /// Holds back data for the target, but forwards everything that the target sends.
    pub fn freeze_requests(&self) {
        self.state
            .send_modify(|state| (state.frozen_below, state.unfrozen) = (usize::MAX, Some(Direction::FromTarget)));
    }

    /// Freezes the existing connections and lets new ones work, like a NAT that has lost its table.
    pub fn freeze_existing(&self) {
        self.state.send_modify(|state| (state.frozen_below, state.unfrozen) = (state.accepted, None));
    }

    /// Ends a freeze, and delivers the data that was held back.
    pub fn thaw(&self) {
        self.state.send_modify(|state| state.frozen_below = 0);
    }

    /// Keeps the existing connections, and refuses new ones until [`Self::admit`].
    pub fn refuse(&self) {
        self.state.send_modify(|state| state.refuses = true);
    }

    pub fn admit(&self) {
        self.state.send_modify(|state| state.refuses = false);
    }

    /// Limits all connections together, like a slow link between two sites.
    pub fn throttle(&self, bytes_per_second: u32) {
        let throttle = Throttle { per_byte: Duration::from_secs(1) / bytes_per_second, busy_until: Instant::now() };
        self.state.send_modify(|state| state.throttle = Some(throttle));
    }

    /// Closes the existing connections. Data that was held back is lost.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cut_below = state.accepted);
    }

    /// Waits until the relay is holding back data from either side.
    #[track_caller]
    pub fn wait_for_held(&self) {
        crate::until("the relay holds something back", || self.state.borrow().held > 0);
    }
}

async fn accept(socket: std::net::TcpListener, target: SocketAddr, state: watch::Sender<State>) {
    let listener = TcpListener::from_std(socket).expect("the socket is open");
    while let Ok((client, _)) = listener.accept().await {
        if state.borrow().refuses {
            continue;
        }
        let number = state.borrow().accepted;
        state.send_modify(|state| state.accepted += 1);
        tokio::spawn(relay_connection(client, target, number, state.clone()));
    }
}

async fn relay_connection(
    mut client: TcpStream,
    target: SocketAddr,
    number: usize,
    state: watch::Sender<State>,
) -> Option<()> {
    let mut server = TcpStream::connect(target).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let mut changes = state.subscribe();
    // The value that `wait_for` returns holds a lock, and dropping `forward` needs that lock.
    let cut = async { drop(changes.wait_for(|state| number < state.cut_below).await) };
    tokio::select! {
        // A thaw after a cut must not deliver anything.
        biased;
        () = cut => None,
        ended = forward(from_client, to_server, Direction::ToTarget, number, &state) => ended,
        ended = forward(from_server, to_client, Direction::FromTarget, number, &state) => ended,
    }
}

async fn forward(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    direction: Direction,
    number: usize,
    state: &watch::Sender<State>,
) -> Option<()> {
    let (mut buffer, mut changes) = (vec![0; 64 << 10], state.subscribe());
    loop {
        let length = from.read(&mut buffer).await.unwrap_or(0);
        if state.borrow().is_frozen(number, direction) {
            let _held = Held::new(state);
            changes.wait_for(|state| !state.is_frozen(number, direction)).await.ok()?;
        }
        if length == 0 {
            return None;
        }
        let mut due = None;
        // This wakes no other connection.
        state.send_if_modified(|state| {
            due = state.throttle.as_mut().map(|throttle| throttle.enqueue(length));
            false
        });
        if let Some(due) = due {
            sleep_until(due).await;
        }
        to.write_all(&buffer[..length]).await.ok()?;
    }
}

/// Counts one read as held back until it is dropped.
struct Held<'a>(&'a watch::Sender<State>);

impl<'a> Held<'a> {
    fn new(state: &'a watch::Sender<State>) -> Self {
        state.send_modify(|state| state.held += 1);
        Self(state)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|state| state.held -= 1);
    }
}
