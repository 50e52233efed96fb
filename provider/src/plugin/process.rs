//! The plugin process, as HashiCorp's go-plugin expects it: listen on a socket, print the handshake line on stdout, and
//! serve until Terraform requests a shutdown.

use std::convert::Infallible;
use std::error::Error;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::parent_id;
use std::path::{self, Path};
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use super::service::Service;
use super::tls::Tls;
use super::{Catalogue, Plugin, routes};

/// This is not a secret. It only distinguishes a start by Terraform from a manual start.
const MAGIC_COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
/// The parent is polled because Linux sends its parent-death signal when the parent's thread exits, and Go ends threads
/// at any time.
const PARENT_POLL: Duration = Duration::from_millis(200);

pub(crate) fn started_by_terraform() -> bool {
    std::env::var_os("TF_PLUGIN_MAGIC_COOKIE").is_some_and(|cookie| cookie == MAGIC_COOKIE)
}

pub(crate) fn serve<P: Plugin>(catalogue: Catalogue<P>) -> Result<(), Box<dyn Error>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(listen(Arc::new(Service::new(catalogue))));
    // A DNS lookup that hangs must not delay the exit.
    runtime.shutdown_background();
    result
}

async fn listen<P: Plugin>(service: Arc<Service<P>>) -> Result<(), Box<dyn Error>> {
    let parent = parent_id();
    // Ctrl-C reaches the whole process group. Ignore it here, because Terraform responds with a request to stop.
    let _ignored = signal(SignalKind::interrupt())?;
    let mut terminated = signal(SignalKind::terminate())?;
    // Under TF_DISABLE_PLUGIN_TLS, Terraform has no certificate and expects none.
    let tls = std::env::var_os("PLUGIN_CLIENT_CERT").map(|_| Tls::new()).transpose()?;
    let socket = Socket::under(&std::env::temp_dir()).or_else(|first| {
        Socket::under(Path::new("/tmp")).map_err(|_| {
            format!(
                "cannot create a socket in TMPDIR or in /tmp: {first}. Set TMPDIR to a writable directory with a \
                 short path"
            )
        })
    })?;
    writeln!(io::stdout(), "1|6|unix|{}|grpc|{}", socket.path, tls.as_ref().map_or("", |tls| &tls.certificate))?;

    let shutdown = Arc::new(Notify::new());
    let mut poll = tokio::time::interval(PARENT_POLL);
    loop {
        // There may be more than one connection, because gRPC closes an idle one and connects again.
        let stream = tokio::select! {
            accepted = socket.listener.accept() => accepted?.0,
            () = shutdown.notified() => return Ok(()),
            _ = terminated.recv() => return Err("terminated by a signal".into()),
            _ = poll.tick() => if parent_id() == parent { continue } else { return Ok(()) },
        };
        let (service, shutdown) = (Arc::clone(&service), Arc::clone(&shutdown));
        let acceptor = tls.as_ref().map(|tls| tls.acceptor.clone());
        tokio::spawn(async move {
            let served = match acceptor {
                Some(acceptor) => {
                    async { serve_connection(acceptor.accept(stream).await?, service, shutdown).await }.await
                }
                None => serve_connection(stream, service, shutdown).await,
            };
            if let Err(error) = served {
                // Terraform copies this line into its log.
                let _ = writeln!(io::stderr(), "[DEBUG] a connection ended: {error}");
            }
        });
    }
}

async fn serve_connection<P: Plugin>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    service: Arc<Service<P>>,
    shutdown: Arc<Notify>,
) -> io::Result<()> {
    let handler = service_fn(move |request| {
        let (service, shutdown) = (Arc::clone(&service), Arc::clone(&shutdown));
        async move { Ok::<_, Infallible>(routes::dispatch(&service, &shutdown, request).await) }
    });
    let mut server = http2::Builder::new(TokioExecutor::new());
    // With any limit, a high enough -parallelism would queue the request to stop behind the teardowns.
    server.max_concurrent_streams(None).serve_connection(TokioIo::new(stream), handler).await.map_err(io::Error::other)
}

/// Dropping the socket removes its directory.
struct Socket {
    listener: UnixListener,
    path: String,
    _directory: TempDir,
}

impl Socket {
    /// Also fails if the path would be over the limit of 107 bytes for a socket.
    fn under(parent: &Path) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        let directory = builder.prefix("lastrites-").permissions(Permissions::from_mode(0o700));
        let directory = directory.tempdir_in(path::absolute(parent)?)?;
        let path = directory.path().join("plugin").into_os_string().into_string().ok();
        let path = path.filter(|path| !path.contains(['|', '\n']));
        let path = path.ok_or_else(|| io::Error::other("its path has characters that the handshake cannot contain"))?;
        Ok(Self { listener: UnixListener::bind(&path)?, path, _directory: directory })
    }
}
