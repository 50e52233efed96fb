//! The pipelines that have no stored key, with an issuer on loopback in the place of each service's.

use lastrites_tests::{
    Cli, Controller, Fleet, Issuer, IssuerKey, Program, Site, Workspace, example, step, text, until, vm,
};
use serde_json::{Value, json};

use super::{play, script_of};

const AUDIENCE: &str = "https://lastrites.example.com";
const WORKSPACE: &str = "organization:acme:project:infra:workspace:prod";
const GUARD: &str = "resource \"lastrites_guard\" \"web\" { node = terraform_data.web.id }\n";

/// A guarded host that the next apply removes, and a job with no API key.
struct Pipeline {
    job: Workspace,
    host: String,
    issuer: Issuer,
    fleet: Fleet,
}

impl Pipeline {
    fn new(rules: &str, script: &str) -> Self {
        let site = Site::new();
        let (issuer, mut controller) = (Issuer::start(&site, IssuerKey::rsa(&site)), Controller::new(&site.host()));
        let own = format!("issuer = '{}'\nca_file = 'issuer.pem'", issuer.url);
        let lines: Vec<_> = rules.lines().map(|line| if line.starts_with("issuer") { &own } else { line }).collect();
        controller.config = lines.join("\n").replace(AUDIENCE, &controller.url());
        let fleet = Fleet::start(controller, &[step("stop", script)]);
        let workspace = Workspace::with_installed_provider(&fleet, Program::Terraform, "");
        workspace.apply(format!("{}{GUARD}", vm("web")));
        let host = workspace.host("web").id;
        workspace.configure("");
        let job = (workspace.under(&["env", "--unset=LASTRITES_CONFIG"]))
            .env("LASTRITES_URL", fleet.controller.url())
            .env("LASTRITES_CA_FILE", fleet.controller.data_dir.join("ca.pem"));
        job.cli.run("whoami").exits(2);
        Self { job, host, issuer, fleet }
    }

    fn token(&self, audience: &str, claims: Value) -> String {
        let audience = audience.trim().replace(AUDIENCE, &self.fleet.controller.url());
        self.issuer.key.sign(&self.issuer.claims(&audience, 300, claims))
    }

    fn with(&self, cli: Cli) -> Workspace {
        Workspace { cli, ..self.job.clone() }
    }

    #[track_caller]
    fn assert_torn_down_by(&self, actor: &str) {
        assert_eq!(self.fleet.site.ran(&self.host), ["stop"]);
        assert!(self.job.resources().is_empty());
        let audit = self.fleet.cli.json(&format!("audit --node {}", self.host));
        assert!(audit.as_array().is_some_and(|all| all.iter().any(|it| text(&it["actor"]) == actor)), "{audit:#}");
    }
}

fn github_claims() -> Value {
    json!({ "repository": "acme/infra", "ref": "refs/heads/main", "run_id": "8812" })
}

#[test]
fn the_workflow_for_github_actions_is_valid_and_applies() {
    let (pipeline, yaml) = (Pipeline::new(&example("oidc", "[oidc.github]"), ""), example("oidc", "id-token: write"));
    let site = &pipeline.fleet.site;
    site.host().spawn("actionlint", [site.write("workflow.yml", &yaml)]).wait().exits(0);
    let (cli, _runner) = pipeline.issuer.github_job(&pipeline.job.cli, github_claims());
    play(&pipeline.with(cli), &script_of(&pipeline.fleet, &yaml, "job['jobs']['apply']['steps'][-1]['run']")).exits(0);
    pipeline.assert_torn_down_by("oidc:github acme/infra run 8812");
}

#[test]
fn the_provider_outlasts_its_key() {
    let rules = example("oidc", "[oidc.github]").replace("role = ", "ttl = '2s'\nrole = ");
    let pipeline = Pipeline::new(&rules, "gate hold");
    let (cli, runner) = pipeline.issuer.github_job(&pipeline.job.cli, github_claims());
    let (mut apply, hold) = (pipeline.with(cli).spawn("apply -auto-approve"), pipeline.fleet.site.gate("hold"));
    hold.wait();
    let before = runner.requests().len();
    until("the provider has needed two more tokens", || runner.requests().len() >= before + 2);
    hold.open();
    apply.wait().exits(0);
    pipeline.assert_torn_down_by("oidc:github acme/infra run 8812");
}

#[test]
fn the_job_for_gitlab_applies() {
    let pipeline = Pipeline::new(&example("oidc", "[oidc.gitlab]"), "");
    let read = |path| script_of(&pipeline.fleet, &example("oidc", "id_tokens"), path);
    let claims = json!({ "project_path": "acme/infra", "ref": "main", "ref_protected": "true", "job_id": "77" });
    let token = pipeline.token(&read("job['apply']['id_tokens']['LASTRITES_ID_TOKEN']['aud']"), claims);
    play(&pipeline.job.env("LASTRITES_ID_TOKEN", token), &read(r"'\n'.join(job['apply']['script'])")).exits(0);
    pipeline.assert_torn_down_by("oidc:gitlab acme/infra job 77");
}

#[test]
fn the_provider_finds_the_token_of_hcp_terraform() {
    let pipeline = Pipeline::new(&example("oidc", "[oidc.hcp]"), "");
    let mut claims = json!({ "terraform_organization_name": "acme", "terraform_workspace_name": "prod", "terraform_full_workspace": WORKSPACE, "terraform_run_id": "run-1" });
    for (phase, line) in [("plan", "plan -out=saved"), ("apply", "apply saved")] {
        claims["terraform_run_phase"] = phase.into();
        pipeline.job.env("TFC_WORKLOAD_IDENTITY_TOKEN_LASTRITES", pipeline.token(AUDIENCE, claims.clone())).ok(line);
    }
    pipeline.assert_torn_down_by(&format!("oidc:hcp {WORKSPACE} run run-1"));
}

#[test]
fn the_values_for_atlantis_mount_a_token_with_which_its_workflow_applies() {
    let pipeline = Pipeline::new(&example("oidc", "[oidc.cluster]"), "");
    let read = |path: &str| script_of(&pipeline.fleet, &example("oidc", "serviceAccountToken"), path).trim().to_owned();
    let source = "job['extraVolumes'][0]['projected']['sources'][0]['serviceAccountToken']";
    let mounted = read(&format!("job['extraVolumeMounts'][0]['mountPath'] + '/' + {source}['path']"));
    assert_eq!(read("job['environment']['LASTRITES_ID_TOKEN_FILE']"), mounted);

    let subject = "system:serviceaccount:atlantis:atlantis";
    let token = pipeline.token(&read(&format!("{source}['audience']")), json!({ "sub": subject }));
    let job = pipeline.job.env("LASTRITES_ID_TOKEN_FILE", pipeline.fleet.site.write("token", token));
    job.ok("plan -input=false -out=default.tfplan");
    let path = "job['workflows']['lastrites']['apply']['steps'][-1]['run']";
    let command = script_of(&pipeline.fleet, &example("atlantis", "workflows"), path);
    play(&job.env("PLANFILE", "default.tfplan"), &command).exits(0);
    pipeline.assert_torn_down_by(&format!("oidc:cluster {subject}"));
}
