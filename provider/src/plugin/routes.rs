//! Routes each gRPC request to the method that handles it.

use futures_util::FutureExt;
use futures_util::future::Map;
use hyper::body::Incoming;
use hyper::{Request, Response};
use prost::Message;
use tokio::sync::Notify;
use tonic::Status;
use tonic::body::Body;
use tonic::server::{Grpc, UnaryService};
use tonic_prost::ProstCodec;

use super::Plugin;
use super::service::Service;

/// A request contains a runbook up to three times. The limit is high so that an oversized runbook gets its own error.
const MESSAGE_LIMIT: usize = 256 << 20;

pub(super) async fn dispatch<P: Plugin>(
    service: &Service<P>,
    shutdown: &Notify,
    request: Request<Incoming>,
) -> Response<Body> {
    let path = request.uri().path().to_owned();
    match path.strip_prefix("/tfplugin6.Provider/").unwrap_or(&path) {
        "GetProviderSchema" => unary(request, |()| async { service.schema() }).await,
        "ValidateProviderConfig" => unary(request, |it| async move { service.validate_provider(&it) }).await,
        "ValidateResourceConfig" => unary(request, |it| async move { service.validate_resource(&it) }).await,
        "ValidateDataResourceConfig" => unary(request, |it| async move { service.validate_data_source(&it) }).await,
        "ConfigureProvider" => unary(request, |it| async move { service.configure(&it) }).await,
        "UpgradeResourceState" => unary(request, |it| async move { service.upgrade(&it) }).await,
        "ReadResource" => unary(request, |it| service.read(it)).await,
        "PlanResourceChange" => unary(request, |it| service.plan(it)).await,
        "ApplyResourceChange" => unary(request, |it| service.apply(it)).await,
        "ImportResourceState" => unary(request, |it| service.import(it)).await,
        "ReadDataSource" => unary(request, |it| service.read_data_source(it)).await,
        "StopProvider" => unary(request, |()| async { service.stop() }).await,
        "GetFunctions" | "GetResourceIdentitySchemas" => unary(request, |()| async {}).await,
        // Terraform only waits for the exit, and does not need the response.
        "/plugin.GRPCController/Shutdown" => unary(request, |()| async { shutdown.notify_one() }).await,
        // This includes go-plugin's streams for a broker and for stdio, which are optional.
        _ => Status::unimplemented(format!("the lastrites provider does not implement {path}")).into_http(),
    }
}

async fn unary<In, Out, F>(request: Request<Incoming>, method: impl Fn(In) -> F) -> Response<Body>
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    F: Future<Output = Out>,
{
    Grpc::new(ProstCodec::default()).max_decoding_message_size(MESSAGE_LIMIT).unary(Method(method), request).await
}

struct Method<M>(M);

impl<In, M: Fn(In) -> F, F: Future> UnaryService<In> for Method<M> {
    type Response = F::Output;
    type Future = Map<F, fn(F::Output) -> Result<tonic::Response<F::Output>, Status>>;

    fn call(&mut self, request: tonic::Request<In>) -> Self::Future {
        (self.0)(request.into_inner()).map(|response| Ok(tonic::Response::new(response)))
    }
}
