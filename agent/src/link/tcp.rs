//! Opens a TCP connection. The name is resolved again for every connection.

use std::io;
use std::time::Duration;

use lastrites_protocol::Address;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

/// Applies to each IP address, so that an address that drops packets does not block the others.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough for the resolver to time out on one name server and try the next.
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(20);

pub(super) async fn connect(address: &Address) -> io::Result<TcpStream> {
    let mut last_error = io::Error::other("the name has no IP address");
    for ip in with_timeout(RESOLVE_TIMEOUT, lookup_host((address.host(), address.port()))).await? {
        match with_timeout(CONNECT_TIMEOUT, TcpStream::connect(ip)).await {
            // Nagle's algorithm would add 40 ms to every round trip.
            Ok(socket) => return socket.set_nodelay(true).map(|()| socket),
            Err(error) => last_error = error,
        }
    }
    Err(last_error)
}

pub(super) async fn with_timeout<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(limit, work).await?
}
