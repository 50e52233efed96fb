//! Signing in and out, and the guards against forged requests.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use lastrites_tests::{Console, Controller, Fleet, Form, Site, eventually, example, step, text, until};

use super::{admin, cli_with_key, console_with_key, refusals};
use crate::https::{Https, admin_key};

fn sign_in(field: &str, value: &str) -> Form {
    Form::new("/ui/sign-in").with(field, value)
}

fn is_signed_out(console: &Console) -> bool {
    console.get("/nodes").header("location").starts_with("/ui/sign-in")
}

#[test]
fn lastrites_ui_opens_a_link_that_signs_in_once() {
    let fleet = Fleet::new(&[]);
    let browser = fleet.site.write("browser", "#!/bin/sh\necho \"$1\" >opened.new; mv opened.new opened");
    fs::set_permissions(&browser, PermissionsExt::from_mode(0o755)).unwrap();
    let printed = fleet.cli.env("BROWSER", browser).sh(&example("console", "lastrites ui")).exits(0).stdout;
    let opened = eventually("the browser starts", || Some(fleet.site.read("opened")).filter(|url| !url.is_empty()));
    assert_eq!(opened, printed);

    let (console, code) = (Console::new(&fleet.controller), opened.trim_end().split_once('#').unwrap().1);
    assert!(is_signed_out(&console));
    Https::new(&fleet.controller).with_key(Some(code)).get("/v1/nodes").fails_with(401, "unauthorized");
    console.with_cookie_of(&console.submit(&sign_in("code", code))).get("/nodes").has_status(200);
    assert_eq!(console.submit(&sign_in("code", code)).has_status(401).header("set-cookie"), "");
}

#[test]
fn an_api_key_signs_in_with_a_protected_cookie_and_only_to_the_console() {
    let fleet = Fleet::new(&[]);
    let (console, key) = (Console::new(&fleet.controller), admin_key(&fleet.controller));
    console.submit(&sign_in("api_key", "lrk1_wrong")).has_status(401).never_shows("lrk1_wrong");
    assert_eq!(refusals(&fleet), 1);

    let form = sign_in("api_key", &format!(" {key}\n"));
    let response = console.submit(&form);
    let cookie = response.header("set-cookie");
    assert!(
        ["__Host-", "HttpOnly", "Secure", "SameSite=Lax", "Max-Age=43200"].iter().all(|it| cookie.contains(it)),
        "{cookie}"
    );
    assert!(!cookie.contains(&key));
    let page = console.with_cookie_of(&response).get("").has_status(200);
    assert!(page.header("content-security-policy").starts_with("default-src 'none'; script-src 'self';"));
    assert_eq!(page.header("cache-control"), "no-store");

    let wanted = "/ui/ns/default/nodes?q=a%20b";
    assert_eq!(console.submit(&form.with("next", wanted)).redirect(), wanted);
    for elsewhere in ["https://example.com/ui/ns/", "//example.com", "/\\example.com", "/ui/ns/\r\nx: y"] {
        assert_eq!(console.submit(&form.with("next", elsewhere)).redirect(), "/ui");
    }
}

#[test]
fn a_session_survives_a_restart_and_ends_when_its_user_signs_out() {
    let mut fleet = Fleet::new(&[]);
    let (console, other) = (admin(&fleet), admin(&fleet));
    fleet.controller.restart();
    console.submit(&Form { action: "/ui/sign-out".to_owned(), ..console.form("/keys") }).has_status(303);
    assert!(is_signed_out(&console) && !is_signed_out(&other));
}

#[test]
fn a_session_and_a_link_end_with_their_key_even_if_its_name_is_used_again() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let (agent, cli) = (fleet.join("web-1"), cli_with_key(&fleet, "ana --role operator"));
    let (console, link) = (Console::signed_in(&fleet.controller, &cli), text(&cli.json("ui")["url"]));
    let form = console.form(&format!("/confirm?do=tear-down&id={}", agent.id)).with("name", "web-1");
    for command in ["key revoke ana", "key create ana --role admin"] {
        fleet.cli.ok(command);
        assert!(is_signed_out(&console));
        console.submit(&form).has_status(401);
        console.submit(&sign_in("code", link.split_once('#').unwrap().1)).has_status(401);
    }
    assert!(fleet.cli.list("run").is_empty());
}

#[test]
fn a_session_expires() {
    let mut controller = Controller::new(&Site::new().host());
    controller.config = "[console]\nsession = '1s'".to_owned();
    let fleet = Fleet::start(controller, &[]);
    let console = admin(&fleet);
    until("the session has expired", || is_signed_out(&console));
}

#[test]
fn a_restore_ends_every_session() {
    let mut fleet = Fleet::new(&[]);
    let console = admin(&fleet);
    let storage = |controller: &Controller| controller.store().arguments();
    fleet
        .cli
        .run_args(["backup".to_owned(), "backup".to_owned()].into_iter().chain(storage(&fleet.controller)))
        .exits(0);
    fleet.controller.stop();
    let mut restored = Controller::new(&fleet.site.host());
    restored.listen = fleet.controller.listen;
    fleet.cli.run_args(["restore".to_owned(), "backup".to_owned()].into_iter().chain(storage(&restored))).exits(0);
    restored.start();
    assert!(is_signed_out(&console));
    admin(&fleet).get("").shows("confirm-restore");
}

#[test]
fn a_form_from_another_origin_or_session_is_refused() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let (agent, console) = (fleet.join("web-1"), admin(&fleet));
    let path = format!("/confirm?do=tear-down&id={}", agent.id);
    let form = console.form(&path).with("name", "web-1");
    console.submit(&form.with("csrf", "")).has_status(403);
    console.submit(&console_with_key(&fleet, "eve --role operator").form(&path).with("name", "web-1")).has_status(403);
    let own = format!("https://{}", fleet.controller.listen);
    for header in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "null"),
        ("origin", &format!("{own}0")),
    ] {
        console.submit_with_headers(&form, &[header]).has_status(403);
        console.submit_with_headers(&sign_in("api_key", &admin_key(&fleet.controller)), &[header]).has_status(403);
    }
    assert!(fleet.cli.list("run").is_empty());
    assert_eq!(refusals(&fleet), 10);
    console.submit_with_headers(&form, &[("origin", &own)]).has_status(303);
    fleet.cli.wait_for_node(&agent.id, "state", "torn-down");
}
