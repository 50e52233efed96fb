//! Requesting runs and following them through lost responses and broken connections.

use lastrites_client::{Batch, BatchRequest};
use lastrites_model::api::{Code, RehearsalRequest, TeardownRequest};
use serde_json::json;

use crate::server::{
    NO_RESPONSE, NODE, RUN, accepted, error_response, output, response, run, run_batch, serve, teardown,
};

#[tokio::test]
async fn a_broken_watch_resumes_with_no_output_lost_or_repeated() {
    let cut_in_a_line = response(200, &[output(1), output(2)]) + &output(3).to_string()[..20];
    let rest = response(200, &[output(2), json!({ "type": "new" }), output(3), run("succeeded", Some(0))]);
    let (outcome, seen, requests) =
        teardown(&[accepted(run("running", None)), cut_in_a_line, response(502, &[]), rest]).await;
    assert_eq!((outcome.exit_code(), seen), (0, vec![1, 2, 3]));
    assert_eq!(requests[3]["runs"], json!([{ "run_id": RUN, "after": 2 }]));
}

#[tokio::test]
async fn a_watch_that_ends_early_is_not_a_success() {
    let ends = response(200, &[run("running", None)]);
    let (outcome, ..) = teardown(&[accepted(run("running", None)), ends, error_response(401, "unauthorized", 4)]).await;
    assert_eq!(outcome.exit_code(), 4);
    assert!(outcome.error.unwrap().hint.unwrap().contains(RUN));
}

#[tokio::test]
async fn after_a_lost_response_the_same_request_is_sent_again_and_the_output_is_fetched() {
    let done = run("succeeded", Some(0));
    let responses =
        [NO_RESPONSE, error_response(500, "internal", 4), accepted(done.clone()), response(200, &[output(1), done])];
    let (outcome, seen, requests) = teardown(&responses).await;
    assert_eq!((outcome.exit_code(), seen), (0, vec![1]));
    assert!(requests[0]["options"]["request_id"].is_string());
    assert!(requests[0] == requests[1] && requests[1] == requests[2]);
}

#[tokio::test]
async fn a_request_with_no_request_id_is_sent_once() {
    let responses = [NO_RESPONSE, accepted(run("succeeded", Some(0)))];
    let (outcome, _, requests) = run_batch(BatchRequest::Rehearsal(RehearsalRequest::default()), &responses).await;
    assert_eq!((outcome.exit_code(), requests.len()), (4, 1));
}

#[tokio::test]
async fn success_requires_both_the_state_and_the_exit_code() {
    for (state, given, expected) in [("succeeded", 0, 0), ("failed", 0, 5), ("succeeded", 1, 1), ("unreachable", 3, 3)]
    {
        assert_eq!(teardown(&[accepted(run(state, Some(given)))]).await.0.exit_code(), expected, "{state} {given}");
    }
    assert_eq!(teardown(&[error_response(409, "a-later-code", 0)]).await.0.exit_code(), 5);
}

#[tokio::test]
async fn a_wrong_ca_and_a_server_that_is_not_a_controller_are_diagnosed() {
    let cases = [
        (response(200, &[json!({ "items": [] })]), false, "not signed by the CA"),
        (response(200, &[json!({})]), true, "not a lastrites controller"),
        (response(404, &[]), true, "not a lastrites controller"),
        (response(307, &[]), true, "redirects are not followed"),
    ];
    for (response, trusted, cause) in cases {
        let (client, _requests) = serve(vec![response], trusted).await;
        let problem = client.runbooks().await.unwrap_err();
        assert!(problem.code == Code::ControllerUnreachable && problem.message.contains(cause), "{problem}");
    }
}

#[tokio::test]
async fn a_batch_can_run_in_a_spawned_task() {
    let responses = vec![error_response(404, "unknown-node", 3), accepted(run("succeeded", Some(0)))];
    let (client, _requests) = serve(responses, true).await;
    let task = tokio::spawn(async move {
        let targets = client.resolve_all(&["gone".parse().unwrap()], None).await.unwrap();
        let mut batch =
            Batch::new(&client, BatchRequest::Teardown(TeardownRequest::default()), vec![NODE.parse().unwrap()]);
        let stopped_by = batch.run(false, &mut |_, _| {}).await.err();
        (targets[0].found.is_ok(), batch.finish(stopped_by, &mut |_, _| {})[0].exit_code())
    });
    assert_eq!(task.await.unwrap(), (false, 0));
}
