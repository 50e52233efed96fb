//! A TCP proxy that makes each round trip longer, as a database in another zone does.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Serves until the process exits. It uses threads, because tokio's timers are not precise to a millisecond.
pub(crate) fn delay(address: SocketAddr, target: SocketAddr, round_trip: Duration) {
    let listener = TcpListener::bind(address).expect("the site has reserved the address");
    thread::spawn(move || listener.incoming().flatten().for_each(|client| _ = forward(client, target, round_trip)));
}

fn forward(mut client: TcpStream, target: SocketAddr, round_trip: Duration) -> io::Result<()> {
    let mut server = TcpStream::connect(target)?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut requests, mut to_server) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(length @ 1..) = requests.read(&mut buffer)
            && to_server.write_all(&buffer[..length]).is_ok()
        {}
        to_server.shutdown(Shutdown::Both)
    });
    let (responses, delayed) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(length @ 1..) = server.read(&mut buffer)
            && responses.send((Instant::now() + round_trip, buffer[..length].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, bytes) in delayed {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            client.write_all(&bytes)?;
        }
        client.shutdown(Shutdown::Both)
    });
    Ok(())
}
