//! An HTTPS server that sends scripted responses, and the JSON to build them from.

use std::net::Ipv4Addr;
use std::sync::Arc;

use lastrites_client::{Batch, BatchRequest, Client, Config, Event, Outcome};
use lastrites_model::api::TeardownRequest;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;

pub(crate) const NODE: &str = "node-0000000000000001";
pub(crate) const RUN: &str = "run-0000000000000001";
/// The server receives the request, and closes the connection.
pub(crate) const NO_RESPONSE: String = String::new();

/// Sends one response on each connection. The receiver gets the body of each request.
pub(crate) async fn serve(responses: Vec<String>, trusted: bool) -> (Client, mpsc::UnboundedReceiver<Value>) {
    let new_identity = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (identity, listener) = (new_identity(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap());
    let ca = if trusted { identity.cert.pem() } else { new_identity().cert.pem() };
    let file = tempfile::NamedTempFile::new().unwrap();
    let address = listener.local_addr().unwrap();
    std::fs::write(&file, format!("url = 'https://{address}'\napi_key = 'key'\nca_pem = '''{ca}'''")).unwrap();
    let client = Client::new(Config::local(file.path()).unwrap()).unwrap();

    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der()).into();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let tls = tls.with_no_client_auth().with_single_cert(vec![identity.cert.into()], key);
    let acceptor = TlsAcceptor::from(Arc::new(tls.unwrap()));
    let (received, requests) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        for response in responses {
            let Ok(stream) = acceptor.accept(listener.accept().await.unwrap().0).await else { return };
            let (mut stream, mut head) = (BufReader::new(stream), String::new());
            while stream.read_line(&mut head).await.unwrap() > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            stream.read_exact(&mut body).await.unwrap();
            received.send(serde_json::from_slice(&body).unwrap_or(Value::Null)).unwrap();
            stream.write_all(response.as_bytes()).await.unwrap();
            stream.shutdown().await.unwrap();
        }
    });
    (client, requests)
}

pub(crate) fn response(status: u16, lines: &[Value]) -> String {
    let body: String = lines.iter().map(|line| format!("{line}\n")).collect();
    format!("HTTP/1.1 {status} X\r\nconnection: close\r\nlocation: /elsewhere\r\n\r\n{body}")
}

pub(crate) fn error_response(status: u16, code: &str, exit_code: u8) -> String {
    response(status, &[json!({ "error": { "code": code, "exit_code": exit_code, "message": "no" } })])
}

pub(crate) fn run(state: &str, exit_code: Option<u8>) -> Value {
    json!({
        "type": "run", "id": RUN, "kind": "teardown", "node_id": NODE, "node_name": "web-1", "runbook": "web",
        "runbook_version": 1, "reason": "unknown", "state": state, "exit_code": exit_code, "steps": [],
        "requested_by": "admin", "created_at": "2030-01-01T00:00:00Z",
    })
}

pub(crate) fn accepted(run: Value) -> String {
    response(200, &[json!({ "run": run, "output_after": 0 })])
}

pub(crate) fn output(seq: u64) -> Value {
    json!({ "type": "output", "run_id": RUN, "seq": seq, "step": "a", "attempt": 1, "data": "" })
}

/// Runs a batch of one node, after a first successful call. Returns the outcome, the `seq` of each output, and
/// the request bodies.
pub(crate) async fn run_batch(request: BatchRequest, responses: &[String]) -> (Outcome, Vec<u64>, Vec<Value>) {
    let (client, mut received) = serve([&[response(200, &[json!({ "items": [] })])], responses].concat(), true).await;
    client.runbooks().await.unwrap();
    let mut seen = Vec::new();
    let mut on_event = |_, event: Event<'_>| {
        if let Event::Output(output) = event {
            seen.push(output.seq);
        }
    };
    let mut batch = Batch::new(&client, request, vec![NODE.parse().unwrap()]);
    let stopped_by = batch.run(false, &mut on_event).await.err();
    let outcome = batch.finish(stopped_by, &mut on_event).remove(0);
    (outcome, seen, std::iter::from_fn(|| received.try_recv().ok()).skip(1).collect())
}

pub(crate) async fn teardown(responses: &[String]) -> (Outcome, Vec<u64>, Vec<Value>) {
    run_batch(BatchRequest::Teardown(TeardownRequest::default()), responses).await
}
