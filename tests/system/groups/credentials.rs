//! The standard credential chain. The fake checks every signature with botocore.

use lastrites_tests::{Host, until};
use serde_json::json;

use super::fake::{Fake, SECRET};

fn with_key(host: Host, _: &str) -> Host {
    host.env("AWS_ACCESS_KEY_ID", "KEYOFTHEENVIRONMENT").env("AWS_SECRET_ACCESS_KEY", SECRET)
}

fn with_profile(host: Host, url: &str) -> Host {
    let profile = format!("[prod]\naws_access_key_id = KEYOFAPROFILE\naws_secret_access_key = {SECRET}\n");
    let file = host.site.write("credentials", profile);
    with_key(host, url).env("AWS_SHARED_CREDENTIALS_FILE", file)
}

fn with_web_identity(host: Host, _: &str) -> Host {
    let file = host.site.write("token", "a-signed-token");
    host.env("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/controller").env("AWS_WEB_IDENTITY_TOKEN_FILE", file)
}

fn with_instance_role(host: Host, url: &str) -> Host {
    host.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", url).env("AWS_EC2_METADATA_DISABLED", "false")
}

#[test]
fn each_source_of_credentials_is_found() {
    for (fake, key) in [
        (Fake::with_credentials(with_key, "", &[]), "KEYOFTHEENVIRONMENT"),
        (Fake::with_credentials(with_profile, "profile = 'prod'", &[]), "KEYOFAPROFILE"),
        (Fake::with_credentials(with_web_identity, "", &[]), "KEYOFAWEBIDENTITY"),
        (Fake::with_credentials(with_instance_role, "", &[]), "KEYOFANINSTANCE"),
        (Fake::new("", &[]), "KEYOFACONTAINER"),
    ] {
        fake.add_group("");
        assert!(fake.count(key) > 0, "{key}");
    }
}

#[test]
fn a_token_that_expires_early_is_replaced() {
    let mut fake = Fake::new("", &[]);
    fake.add_group("");
    fake.call(json!(["expire_tokens"]));
    until("a call is refused", || fake.count("ExpiredToken") > 0);
    fake.fleet.cli.ok("group remove web");
    fake.fleet.controller.stop().never_says(SECRET);
}

#[test]
fn a_mistyped_profile_does_not_fall_back_to_other_credentials() {
    let fake = Fake::with_credentials(with_profile, "profile = 'prdo'", &[]);
    fake.fleet.cli.fails("group add web --connection aws", 1, "cloud-failed").mentions("prdo");
    assert_eq!(fake.count("calls"), 0);
}
