//! A TCP relay that stands for the network: it can fall silent, come back, and drop connections.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

pub struct Relay {
    address: SocketAddr,
    state: watch::Sender<State>,
    _stop: tokio::sync::oneshot::Sender<()>,
}

/// Connections are numbered as they come.
#[derive(Default)]
struct State {
    accepted: usize,
    /// Those with a lower number pass nothing on, not even their end.
    frozen_below: usize,
    /// What goes this way passes all the same.
    spared: Option<Way>,
    /// Those with a lower number are closed.
    cut_below: usize,
    /// New connections are closed at once.
    refuses: bool,
    /// Reads that wait in frozen connections.
    held: usize,
}

impl State {
    fn holds(&self, number: usize, way: Way) -> bool {
        number < self.frozen_below && self.spared != Some(way)
    }
}

/// As the side that dialled sees it.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Out,
    Back,
}

impl Relay {
    pub fn new(address: SocketAddr, target: SocketAddr) -> Self {
        let socket = std::net::TcpListener::bind(address).expect("the address is the test's own");
        socket.set_nonblocking(true).expect("it is a socket");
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

    /// How many connections it has taken.
    pub fn accepted(&self) -> usize {
        self.state.borrow().accepted
    }

    /// A silent partition: nothing passes, on old connections or new ones, and nothing is closed.
    pub fn freeze(&self) {
        self.state.send_modify(|state| (state.frozen_below, state.spared) = (usize::MAX, None));
    }

    /// The target hears all, and nothing that it says gets back.
    pub fn freeze_answers(&self) {
        self.state.send_modify(|state| (state.frozen_below, state.spared) = (usize::MAX, Some(Way::Out)));
    }

    /// The target hears nothing, and all that it says gets back.
    pub fn freeze_all_but_answers(&self) {
        self.state.send_modify(|state| (state.frozen_below, state.spared) = (usize::MAX, Some(Way::Back)));
    }

    /// As when a NAT forgets its table: the connections so far fall silent, and new ones work.
    pub fn forget(&self) {
        self.state.send_modify(|state| (state.frozen_below, state.spared) = (state.accepted, None));
    }

    /// What was held back arrives.
    pub fn thaw(&self) {
        self.state.send_modify(|state| state.frozen_below = 0);
    }

    /// The connections so far go on, and no new one gets through until [`Self::admit`].
    pub fn refuse(&self) {
        self.state.send_modify(|state| state.refuses = true);
    }

    pub fn admit(&self) {
        self.state.send_modify(|state| state.refuses = false);
    }

    /// Closes the connections so far. What was held back is lost.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cut_below = state.accepted);
    }

    /// Returns once one side has sent something that is being held back.
    #[track_caller]
    pub fn wait_for_held(&self) {
        crate::until("the relay holds something back", || self.state.borrow().held > 0);
    }
}

async fn accept(socket: std::net::TcpListener, target: SocketAddr, state: watch::Sender<State>) {
    let listener = TcpListener::from_std(socket).expect("it is a socket");
    while let Ok((near, _)) = listener.accept().await {
        if state.borrow().refuses {
            continue;
        }
        let number = state.borrow().accepted;
        state.send_modify(|state| state.accepted += 1);
        tokio::spawn(carry(near, target, number, state.clone()));
    }
}

async fn carry(mut near: TcpStream, target: SocketAddr, number: usize, state: watch::Sender<State>) -> Option<()> {
    let mut far = TcpStream::connect(target).await.ok()?;
    near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    let mut changes = state.subscribe();
    // What `wait_for` returns holds a lock, which a pump needs in order to be dropped.
    let cut = async { drop(changes.wait_for(|state| number < state.cut_below).await) };
    tokio::select! {
        // A thaw that follows a cut must let nothing through.
        biased;
        () = cut => None,
        ended = pump(from_near, to_far, Way::Out, number, &state) => ended,
        ended = pump(from_far, to_near, Way::Back, number, &state) => ended,
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    way: Way,
    number: usize,
    state: &watch::Sender<State>,
) -> Option<()> {
    let (mut buffer, mut changes) = (vec![0; 64 << 10], state.subscribe());
    loop {
        let length = from.read(&mut buffer).await.unwrap_or(0);
        if state.borrow().holds(number, way) {
            let _held = Held::new(state);
            changes.wait_for(|state| !state.holds(number, way)).await.ok()?;
        }
        if length == 0 {
            return None;
        }
        to.write_all(&buffer[..length]).await.ok()?;
    }
}

/// Counts a read as held back for as long as it lives.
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
