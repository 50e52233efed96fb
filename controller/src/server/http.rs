//! Serves the requests of one HTTP connection, until it ends or becomes an agent's WebSocket.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use futures_util::future::{Either, ready};
use hyper::body::{Frame, Incoming, SizeHint};
use hyper::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, UPGRADE};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, StatusCode, Version};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use lastrites_protocol::link::Socket;
use lastrites_protocol::websocket::{self, WebSocket};

use crate::lock::lock;
use crate::network::descriptors::DescriptorPermit;
use crate::network::proxies::Proxies;

/// How long an HTTP connection may be idle, or may take to send a request's headers.
const HTTP_IDLE: Duration = Duration::from_secs(120);
/// The prefixes of the routes whose response keeps a file open.
const DOWNLOADS: [&str; 2] = ["/v1/agents/", "/v1/providers/"];

pub(super) struct HttpServer {
    pub(super) router: Router,
    pub(super) proxies: Proxies,
}

/// A response body. Its connection counts as busy until this is dropped.
struct ResponseBody {
    body: Body,
    descriptor: Arc<DescriptorPermit>,
}

impl HttpServer {
    /// If the connection has become a WebSocket, returns that and the agent's address.
    pub(super) async fn serve(
        &self,
        stream: Box<dyn Socket>,
        peer: SocketAddr,
        descriptor: &Arc<DescriptorPermit>,
    ) -> io::Result<Option<(Box<dyn Socket>, SocketAddr)>> {
        let (router, upgrade) =
            (TowerToHyperService::new(self.router.clone()), Mutex::<Option<(OnUpgrade, _)>>::default());
        let service = service_fn(|mut request: Request<Incoming>| {
            let (client, descriptor) = (self.proxies.client(peer, request.headers()), descriptor.clone());
            let is_download = DOWNLOADS.iter().any(|prefix| request.uri().path().starts_with(prefix));
            let responding = if request.uri().path() == websocket::PATH {
                let response = accept_websocket(&request);
                if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                    *lock(&upgrade) = Some((hyper::upgrade::on(request), client));
                }
                Either::Left(ready(Ok(response)))
            } else {
                request.extensions_mut().insert(client);
                Either::Right(router.call(request))
            };
            async move {
                descriptor.set_busy(true);
                if is_download {
                    descriptor.add_file().await;
                }
                responding.await.map(|response| response.map(|body| ResponseBody { body, descriptor }))
            }
        });
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HTTP_IDLE)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
            .await
            .map_err(io::Error::other)?;
        let Some((upgrade, client)) = lock(&upgrade).take() else { return Ok(None) };
        let stream = TokioIo::new(upgrade.await.map_err(io::Error::other)?);
        Ok(Some((Box::new(WebSocket::accepted(stream)), client)))
    }
}

/// Needs no API key, because the SSH login inside the WebSocket identifies the node.
fn accept_websocket(request: &Request<Incoming>) -> Response {
    let is_wanted = request.headers().get(UPGRADE).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
    let headers = [(CONNECTION, "upgrade"), (UPGRADE, "websocket")];
    match request.headers().get(SEC_WEBSOCKET_KEY).filter(|_| is_wanted && request.version() == Version::HTTP_11) {
        Some(key) => {
            let accept = [(SEC_WEBSOCKET_ACCEPT, websocket::accept_header(key.as_bytes()))];
            (StatusCode::SWITCHING_PROTOCOLS, headers, accept).into_response()
        }
        None => (StatusCode::UPGRADE_REQUIRED, headers, "Agents open their WebSocket here.\n").into_response(),
    }
}

impl hyper::body::Body for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        self.descriptor.set_busy(false);
    }
}
