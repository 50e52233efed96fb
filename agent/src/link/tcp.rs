//! Opens a TCP connection, resolving the name anew each time.

use std::io;
use std::time::Duration;

use lastrites_protocol::Address;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

/// For each IP address, so that one which swallows packets does not hide the rest.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough for the resolver to give up on one name server and ask the next.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) async fn connect(address: &Address) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the name has no IP address");
    for ip in within(RESOLVE_TIMEOUT, lookup_host((address.host(), address.port()))).await? {
        match within(CONNECT_TIMEOUT, TcpStream::connect(ip)).await {
            // Nagle's algorithm would add 40 ms to every round trip.
            Ok(socket) => return socket.set_nodelay(true).map(|()| socket),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, work).await?
}
