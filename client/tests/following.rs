//! The client against a server that answers from a script, and so can break off anywhere.

#![cfg(test)]

use std::net::Ipv4Addr;
use std::sync::Arc;

use lastrites_client::{Batch, BatchRequest, Client, Config, Event, Outcome};
use lastrites_model::api::{Code, RehearsalRequest, TeardownRequest};
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;

const NODE: &str = "node-0000000000000001";
const RUN: &str = "run-0000000000000001";
/// The request arrives, and the connection closes.
const NO_ANSWER: String = String::new();

/// Gives one answer on each connection. The receiver gets the body of each request.
async fn serve(answers: Vec<String>, trusted: bool) -> (Client, mpsc::UnboundedReceiver<Value>) {
    let identity = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (own, listener) = (identity(), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap());
    let ca = if trusted { own.cert.pem() } else { identity().cert.pem() };
    let file = tempfile::NamedTempFile::new().unwrap();
    let address = listener.local_addr().unwrap();
    std::fs::write(&file, format!("url = 'https://{address}'\napi_key = 'key'\nca_pem = '''{ca}'''")).unwrap();
    let client = Client::new(Config::local(file.path()).unwrap()).unwrap();

    let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der()).into();
    let provider = rustls::crypto::CryptoProvider::get_default().unwrap().clone();
    let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let tls = tls.with_no_client_auth().with_single_cert(vec![own.cert.into()], key);
    let acceptor = TlsAcceptor::from(Arc::new(tls.unwrap()));
    let (received, requests) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        for answer in answers {
            let Ok(stream) = acceptor.accept(listener.accept().await.unwrap().0).await else { return };
            let (mut stream, mut head) = (BufReader::new(stream), String::new());
            while stream.read_line(&mut head).await.unwrap() > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            stream.read_exact(&mut body).await.unwrap();
            received.send(serde_json::from_slice(&body).unwrap_or(Value::Null)).unwrap();
            stream.write_all(answer.as_bytes()).await.unwrap();
            stream.shutdown().await.unwrap();
        }
    });
    (client, requests)
}

fn answer(status: u16, lines: &[Value]) -> String {
    let body: String = lines.iter().map(|line| format!("{line}\n")).collect();
    format!("HTTP/1.1 {status} X\r\nconnection: close\r\nlocation: /elsewhere\r\n\r\n{body}")
}

fn refusal(status: u16, code: &str, exit_code: u8) -> String {
    answer(status, &[json!({ "error": { "code": code, "exit_code": exit_code, "message": "no" } })])
}

fn run(state: &str, exit_code: Option<u8>) -> Value {
    json!({
        "type": "run", "id": RUN, "kind": "teardown", "node_id": NODE, "node_name": "web-1", "runbook": "web",
        "runbook_version": 1, "reason": "unknown", "state": state, "exit_code": exit_code, "steps": [],
        "requested_by": "admin", "created_at": "2030-01-01T00:00:00Z",
    })
}

fn accepted(run: Value) -> String {
    answer(200, &[json!({ "run": run, "output_after": 0 })])
}

fn output(seq: u64) -> Value {
    json!({ "type": "output", "run_id": RUN, "seq": seq, "step": "a", "attempt": 1, "data": "" })
}

/// What came of an order after first contact, the `seq` of each output, and the requests.
async fn run_batch(order: BatchRequest, answers: &[String]) -> (Outcome, Vec<u64>, Vec<Value>) {
    let (client, mut received) = serve([&[answer(200, &[json!({ "items": [] })])], answers].concat(), true).await;
    client.runbooks().await.unwrap();
    let mut seen = Vec::new();
    let mut tell = |_, event: Event<'_>| {
        if let Event::Output(output) = event {
            seen.push(output.seq);
        }
    };
    let mut batch = Batch::new(&client, order, vec![NODE.parse().unwrap()]);
    let stopped_by = batch.run(false, &mut tell).await.err();
    let outcome = batch.finish(stopped_by, &mut tell).remove(0);
    (outcome, seen, std::iter::from_fn(|| received.try_recv().ok()).skip(1).collect())
}

async fn teardown(answers: &[String]) -> (Outcome, Vec<u64>, Vec<Value>) {
    run_batch(BatchRequest::Teardown(TeardownRequest::default()), answers).await
}

#[tokio::test]
async fn a_broken_watch_goes_on_where_it_was_with_nothing_lost_or_doubled() {
    let cut_in_a_line = answer(200, &[output(1), output(2)]) + &output(3).to_string()[..20];
    let rest = answer(200, &[output(2), json!({ "type": "new" }), output(3), run("succeeded", Some(0))]);
    let (outcome, seen, requests) =
        teardown(&[accepted(run("running", None)), cut_in_a_line, answer(502, &[]), rest]).await;
    assert_eq!((outcome.exit_code(), seen), (0, vec![1, 2, 3]));
    assert_eq!(requests[3]["runs"], json!([{ "run_id": RUN, "after": 2 }]));
}

#[tokio::test]
async fn a_watch_that_just_ends_is_no_success() {
    let ends = answer(200, &[run("running", None)]);
    let (outcome, ..) = teardown(&[accepted(run("running", None)), ends, refusal(401, "unauthorized", 4)]).await;
    assert_eq!(outcome.exit_code(), 4);
    assert!(outcome.error.unwrap().hint.unwrap().contains(RUN));
}

#[tokio::test]
async fn an_order_whose_answer_is_lost_is_sent_again_as_the_same_request_and_its_output_fetched() {
    let done = run("succeeded", Some(0));
    let answers = [NO_ANSWER, refusal(500, "internal", 4), accepted(done.clone()), answer(200, &[output(1), done])];
    let (outcome, seen, requests) = teardown(&answers).await;
    assert_eq!((outcome.exit_code(), seen), (0, vec![1]));
    assert!(requests[0]["options"]["request_id"].is_string());
    assert!(requests[0] == requests[1] && requests[1] == requests[2]);
}

#[tokio::test]
async fn an_order_with_no_request_id_is_sent_once() {
    let answers = [NO_ANSWER, accepted(run("succeeded", Some(0)))];
    let (outcome, _, requests) = run_batch(BatchRequest::Rehearsal(RehearsalRequest::default()), &answers).await;
    assert_eq!((outcome.exit_code(), requests.len()), (4, 1));
}

#[tokio::test]
async fn success_takes_both_the_state_and_the_exit_code() {
    for (state, given, expected) in [("succeeded", 0, 0), ("failed", 0, 5), ("succeeded", 1, 1), ("unreachable", 3, 3)]
    {
        assert_eq!(teardown(&[accepted(run(state, Some(given)))]).await.0.exit_code(), expected, "{state} {given}");
    }
    assert_eq!(teardown(&[refusal(409, "a-later-code", 0)]).await.0.exit_code(), 5);
}

#[tokio::test]
async fn a_wrong_ca_and_a_server_of_another_kind_are_named() {
    let cases = [
        (answer(200, &[json!({ "items": [] })]), false, "not signed by the CA"),
        (answer(200, &[json!({})]), true, "not a lastrites controller"),
        (answer(404, &[]), true, "not a lastrites controller"),
        (answer(307, &[]), true, "redirects are not followed"),
    ];
    for (answer, trusted, cause) in cases {
        let (client, _requests) = serve(vec![answer], trusted).await;
        let problem = client.runbooks().await.unwrap_err();
        assert!(problem.code == Code::ControllerUnreachable && problem.message.contains(cause), "{problem}");
    }
}

#[tokio::test]
async fn a_server_can_carry_out_an_order_in_a_task_of_its_own() {
    let answers = vec![refusal(404, "unknown-node", 3), accepted(run("succeeded", Some(0)))];
    let (client, _requests) = serve(answers, true).await;
    let task = tokio::spawn(async move {
        let targets = client.resolve_all(&["gone".parse().unwrap()], None).await.unwrap();
        let mut batch =
            Batch::new(&client, BatchRequest::Teardown(TeardownRequest::default()), vec![NODE.parse().unwrap()]);
        let stopped_by = batch.run(false, &mut |_, _| {}).await.err();
        (targets[0].found.is_ok(), batch.finish(stopped_by, &mut |_, _| {})[0].exit_code())
    });
    assert_eq!(task.await.unwrap(), (false, 0));
}
