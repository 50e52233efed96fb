//! CI jobs that show an ID token instead of an API key.

use std::fs;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use lastrites_tests::{Cli, Controller, Fleet, Issuer, IssuerKey, Site, example, step, text, until};
use ring::hmac;
use serde_json::{Value, json};

const RULE: &str =
    "claims = { repository = 'acme/infra', ref = ['refs/heads/main', 'refs/tags/v*'] }\nrole = 'operator'";

struct Ci {
    fleet: Fleet,
    issuer: Issuer,
}

fn job() -> Value {
    json!({ "repository": "acme/infra", "ref": "refs/heads/main", "run_id": "8812" })
}

impl Ci {
    fn new(rules: &[&str]) -> Self {
        let site = Site::new();
        let (issuer, mut controller) = (Issuer::start(&site, IssuerKey::random()), Controller::new(&site.host()));
        let rules: String = rules.iter().map(|rule| format!("[[oidc.ci.rule]]\n{rule}\n")).collect();
        controller.config = format!(
            "[oidc.ci]\nissuer = '{}'\naudience = '{}'\nca_file = 'issuer.pem'\n{rules}",
            issuer.url,
            controller.url()
        );
        Self { fleet: Fleet::start(controller, &[step("stop", "gate hold")]), issuer }
    }

    /// The claims of [`job`], with these changes.
    fn claims(&self, seconds: i64, changes: Value) -> Value {
        let mut claims = self.issuer.claims(&self.fleet.controller.url(), seconds, job());
        changes.as_object().into_iter().flatten().for_each(|(name, value)| claims[name] = value.clone());
        claims
    }

    fn with_token(&self, token: &str) -> Cli {
        self.fleet.controller.cli_without_key().env("LASTRITES_ID_TOKEN", token)
    }

    fn with_claims(&self, changes: Value) -> Cli {
        self.with_token(&self.issuer.key.sign(&self.claims(300, changes)))
    }
}

#[test]
fn a_github_job_tears_down_past_the_end_of_its_key_and_the_audit_trail_names_it() {
    let ci = Ci::new(&[&format!("{RULE}\nttl = '1s'")]);
    let agent = ci.fleet.join("web-1");
    let (cli, runner) = ci.issuer.github_job(&ci.fleet.controller.cli_without_key(), job());
    let mut teardown = cli.spawn("teardown web-1");
    ci.fleet.site.gate("hold").wait();
    let before = runner.requests().len();
    until("the job has needed two more tokens", || runner.requests().len() >= before + 2);
    ci.fleet.site.gate("hold").open();
    teardown.wait().exits(0);
    assert_eq!(agent.ran(), ["stop"]);

    let entries = ci.fleet.cli.json(&format!("audit --node {}", agent.id));
    assert!(entries.as_array().unwrap().iter().any(|it| it["actor"] == "oidc:ci acme/infra run 8812"), "{entries}");
    cli.fails("token create --runbook web", 4, "forbidden");
    assert_eq!(ci.fleet.cli.list("key").len(), 1);
}

#[test]
fn a_token_that_is_wrong_in_any_one_way_is_refused_and_audited() {
    let ci = Ci::new(&[RULE]);
    let (key, right) = (&ci.issuer.key, ci.claims(300, json!({})));
    let changed = |changes| key.sign(&ci.claims(300, changes));
    let encode = |value: &Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    let unsigned =
        |algorithm: &str| format!("{}.{}", encode(&json!({ "alg": algorithm, "kid": key.id })), encode(&right));
    let public_key_as_secret = hmac::Key::new(hmac::HMAC_SHA256, key.public().to_string().as_bytes());
    let mac = BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&public_key_as_secret, unsigned("HS256").as_bytes()));
    let mut forger = IssuerKey::random();
    let unknown_key = forger.sign(&right);
    forger.id.clone_from(&key.id);
    let cases = [
        (changed(json!({ "aud": "https://vault.example.com" })), "audience"),
        (changed(json!({ "aud": null })), "aud"),
        (changed(json!({ "repository": "acme/infra-fork" })), "acme/infra-fork"),
        (changed(json!({ "ref": "refs/heads/topic" })), "rule"),
        (changed(json!({ "ref": null })), "rule"),
        (changed(json!({ "ref": ["refs/heads/main"] })), "rule"),
        (changed(json!({ "iss": "https://127.0.0.1:1" })), "issuer"),
        (changed(json!({ "exp": null })), "exp"),
        (changed(json!({ "nbf": right["exp"] })), "clock"),
        (key.sign(&ci.claims(-60, json!({}))), "expired"),
        (unsigned("none") + ".", "signed"),
        (format!("{}.{mac}", unsigned("HS256")), "HS256"),
        (format!("{}.{}", unsigned("RS256"), key.sign(&right).rsplit('.').next().unwrap()), "RS256"),
        (unknown_key, "key"),
        (forger.sign(&right), "signature"),
        ("x".repeat(20_000), "signed"),
    ];
    for (token, cause) in &cases {
        ci.with_token(token).fails("node list", 4, "unauthorized").mentions(cause).never_says(token);
    }
    let entries = ci.fleet.cli.json("audit");
    assert_eq!(entries.as_array().unwrap().iter().filter(|it| it["refused"] == true).count(), cases.len());
    ci.with_token(&key.sign(&right)).ok("node list");
    ci.with_claims(json!({ "ref": "refs/tags/v1.2", "aud": ["other", right["aud"]] })).ok("node list");
}

#[test]
fn a_new_key_of_the_issuer_works_at_once_and_replaces_the_old() {
    let ci = Ci::new(&[RULE]);
    ci.with_claims(json!({})).ok("whoami");
    ci.with_claims(json!({})).ok("whoami");
    assert_eq!(ci.issuer.server.requests().len(), 2, "the keys are fetched once");
    let next = IssuerKey::random();
    ci.issuer.publish(vec![json!({ "kty": "future" }), next.public()]);
    ci.with_token(&next.sign(&ci.claims(300, json!({})))).ok("whoami");
    ci.with_claims(json!({})).fails("whoami", 4, "unauthorized");
}

#[test]
fn later_commands_of_a_job_work_after_its_only_token_has_expired_and_nobody_else_s_do() {
    let ci = Ci::new(&[RULE]);
    // Clocks may differ by 30 s.
    let cli = ci.with_token(&ci.issuer.key.sign(&ci.claims(-22, json!({}))));
    cli.ok("whoami");
    let mut machines = 0..;
    until("the token has expired", || {
        let elsewhere = ci.fleet.site.write(format!("machine-{}/empty", machines.next().unwrap()), "");
        cli.env("TMPDIR", elsewhere.parent().unwrap()).run("whoami").stderr.contains("expired")
    });
    assert_eq!(cli.json("whoami")["key"]["identity"], "acme/infra run 8812");
    let files: Vec<_> = fs::read_dir(ci.fleet.site.path("tmp")).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(files.len() == 1 && !ci.fleet.site.read(&files[0]).contains("lrk1_"));
    cli.ok("node list --namespace default");
}

#[test]
fn the_highest_role_applies_and_a_job_in_two_namespaces_must_select_one() {
    let any = "claims = { repository = 'acme/*' }\nrole = 'viewer'\nselector = { env = 'test' }";
    let team = "claims = { repository_id = 7 }\nrole = 'maintainer'\nnamespace = 'payments'";
    let ci = Ci::new(&[any, RULE, team]);
    ci.fleet.cli.ok("namespace create payments");
    let key = |changes, flags: &str| ci.with_claims(changes).json(&format!("whoami {flags}"))["key"].take();
    assert_eq!(key(json!({}), "")["role"], "operator");
    let other = key(json!({ "repository": "acme/web" }), "");
    assert_eq!((&other["role"], &other["selector"]), (&json!("viewer"), &json!({ "env": "test" })));
    ci.with_claims(json!({})).fails("whoami --namespace payments", 4, "unauthorized");
    ci.with_claims(json!({ "repository_id": "7" })).fails("whoami", 2, "invalid").mentions("--namespace");
    assert_eq!(key(json!({ "repository_id": "7" }), "--namespace payments")["role"], "maintainer");
    assert_eq!(key(json!({ "repository_id": "7" }), "--namespace default")["role"], "operator");
}

#[test]
fn a_key_outlives_a_restart_but_not_a_change_of_its_rule() {
    let mut ci = Ci::new(&[RULE]);
    let request = json!({ "id_token": ci.issuer.key.sign(&ci.claims(300, json!({}))) });
    let created = crate::https::Https::new(&ci.fleet.controller).with_key(None).call("POST", "/v1/oidc/keys", request);
    let cli = ci.fleet.cli.env("LASTRITES_API_KEY", text(&created.json()["api_key"]));
    ci.fleet.controller.restart();
    cli.ok("whoami");
    ci.fleet.controller.config = ci.fleet.controller.config.replace("heads/main", "heads/trunk");
    ci.fleet.controller.restart();
    cli.fails("whoami", 4, "unauthorized");
}

#[test]
fn a_token_is_read_from_a_file_or_hcp_terraform_unless_it_is_for_another_service_or_there_is_a_key() {
    let ci = Ci::new(&[RULE]);
    let (token, cli) = (ci.issuer.key.sign(&ci.claims(300, json!({}))), ci.fleet.controller.cli_without_key());
    cli.env("LASTRITES_ID_TOKEN_FILE", ci.fleet.site.write("token", format!("\u{feff}{token}\r\n"))).ok("whoami");
    cli.env("TFC_WORKLOAD_IDENTITY_TOKEN_LASTRITES", &token).ok("whoami");
    let untagged = cli.env("TFC_WORKLOAD_IDENTITY_TOKEN", &token);
    untagged.env("TFC_WORKLOAD_IDENTITY_AUDIENCE", ci.fleet.controller.url()).ok("whoami");
    untagged.env("TFC_WORKLOAD_IDENTITY_AUDIENCE", "vault.workload.identity").fails("whoami", 2, "invalid");
    assert_eq!(ci.fleet.cli.env("LASTRITES_ID_TOKEN", &token).json("whoami")["key"]["name"], "admin");
}

/// No token is shown, so the controller contacts no issuer.
#[test]
fn the_manuals_rules_are_accepted_and_one_that_admits_every_repository_is_refused() {
    let mut controller = Controller::new(&Site::new().host());
    let github = example("oidc", "[oidc.github]");
    let others = [example("oidc", "[oidc.gitlab]"), example("oidc", "[oidc.hcp]"), example("oidc", "[oidc.cluster]")];
    controller.config = github.clone() + &others.concat();
    controller.start();
    controller.stop();
    for (old, new, cause) in [
        (r#"repository = "acme/infra", "#, "", "rule 1"),
        (r#"{ repository = "acme/infra" }"#, r#"{ repository = "*" }"#, "rule 2"),
        (r#"{ repository = "acme/infra" }"#, "{}", "rule 2"),
        ("audience =", "private = true\naudience =", "private"),
        ("https://token", "http://token", "issuer"),
        (r#""maintainer""#, "'maintainer'\nselector = { a = 'b' }", "selector"),
    ] {
        controller.config = github.replace(old, new);
        controller.spawn().wait().exits(2).mentions_all(&["oidc.github", cause]);
    }
}

#[test]
fn a_refusal_shows_the_jobs_own_claims_and_what_to_change() {
    let ci = Ci::new(&[RULE]);
    let refused = ci.with_claims(json!({ "ref": "refs/heads/dev" })).fails("whoami", 4, "unauthorized");
    refused.mentions("refs/heads/dev").never_says("refs/heads/main");
    ci.with_claims(json!({}))
        .fails("token create --runbook web", 4, "forbidden")
        .mentions("[oidc.ci]")
        .never_says("key create");
    let issuer = format!("{}/", ci.issuer.url);
    ci.with_claims(json!({ "iss": issuer })).fails("whoami", 4, "unauthorized").mentions("slash");
    let token = ci.issuer.key.sign(&ci.claims(300, json!({})));
    ci.fleet.cli.env("LASTRITES_API_KEY", token).fails("whoami", 2, "invalid").mentions("LASTRITES_ID_TOKEN");
    let huge = ci.fleet.site.write("huge", "a".repeat(40_000));
    ci.fleet.controller.cli_without_key().env("LASTRITES_ID_TOKEN_FILE", huge).fails("whoami", 2, "invalid");
}
