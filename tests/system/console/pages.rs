//! Every page, in both themes and both widths, with a node that puts markup wherever it can.

use lastrites_tests::{Agent, Fleet, Site, step, text, until, with_auto_scaling};
use serde_json::json;

use super::browser::{Browser, DESKTOP, ENTER, PHONE};

const MARKUP: &str = r#""><img src=x onerror=alert(1)>"#;

/// Checks the page that is open, and returns its faults.
fn inspect(browser: &Browser, name: &str, shows_markup: bool) -> Vec<String> {
    let mut faults = Vec::new();
    for (width, theme) in [(DESKTOP, "light"), (DESKTOP, "dark"), (PHONE, "dark"), (PHONE, "light")] {
        browser.emulate(width, theme);
        let mut found = browser.accessibility_violations();
        let is_too_wide =
            browser.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth");
        found.extend((is_too_wide == true).then(|| "it scrolls sideways".to_owned()));
        faults.extend(found.into_iter().map(|fault| format!("{name}, {width} px, {theme}: {fault}")));
        browser.save_screenshot(&format!("{name}-{width}-{theme}"));
    }
    let mut found = browser.console_log();
    found.extend(
        (browser.evaluate("document.querySelector('img[src=x], [onerror]') != null") == true)
            .then(|| "markup was parsed".to_owned()),
    );
    found.extend((shows_markup && !browser.text().contains(MARKUP)).then(|| "the node's text is missing".to_owned()));
    faults.into_iter().chain(found.into_iter().map(|fault| format!("{name}: {fault}"))).collect()
}

fn join(fleet: &Fleet, name: &str, instance_id: &str) -> Agent {
    let flags = format!("--runbook web --label role=web --label 'note={MARKUP}'");
    let mut agent = Agent::new(&fleet.site.host(), name, &fleet.cli.token(&flags));
    agent.instance_id = Some(instance_id.to_owned());
    fleet.connect(&mut agent);
    agent
}

/// The gate records a roll with this request.
fn record_roll(fleet: &Fleet, agents: &[&Agent]) {
    let host = |(index, agent): (usize, &&Agent)| json!({ "address": format!("aws_instance.web[{index}]"), "node_id": agent.id, "runbook": "web", "batch": 1 + index / 2, "companions": [] });
    let hosts = Vec::from_iter(agents.iter().enumerate().map(host));
    fleet.site.write("roll.json", json!({ "lineage": "4f1c", "hosts": hosts, "forced_replacements": [] }).to_string());
    let key = fleet.cli.ok("key create ci --role operator --ttl 90d").stdout;
    let curl = format!(
        "curl -fsSk -H 'authorization: Bearer {}' -d @roll.json https://{}/v1/rolls",
        key.trim(),
        fleet.controller.listen
    );
    fleet.cli.sh(&curl).exits(0);
}

#[test]
fn every_page_is_accessible_fits_a_phone_and_shows_a_nodes_markup_as_text() {
    let (controller, _aws) = with_auto_scaling(&Site::new(), &["i-0a1", "i-0a2"]);
    let fleet = Fleet::start(controller, &[step("stop", "true")]);
    let palette = r"for c in 30 31 32 33 34 35 36 37 90 41 42 44 47; do printf '\033[%sm%s\033[0m ' $c $c; done; echo";
    let stop =
        r#"case $LASTRITES_NODE_NAME in web-1) ;; web-2) gate hold ;; *) echo "$LASTRITES_NODE_NAME"; exit 3 ;; esac"#;
    let drain = format!("seq 20000; {palette}; echo \"$LASTRITES_NODE_NAME\"; echo {}", "long".repeat(60));
    let check = format!("check = {}", json!(format!("echo '{MARKUP}'")));
    let steps = [
        step("drain", &drain).with(&check),
        step("stop", stop).with("retries = 1"),
        step("deregister", "true").on_controller(),
    ];
    fleet.set("web", &format!("# {MARKUP}\nmax_parallel = 5"), &steps);
    fleet.cli.ok("namespace create payments");
    fleet.cli.ok("group add web --connection aws --auto-scaling-group web");
    let (hostile, mut old) = (join(&fleet, MARKUP, MARKUP), join(&fleet, "web-1", "i-0a0"));
    fleet.cli.ok(&format!("node set {} --var 'volume={MARKUP}'", hostile.id));
    fleet.cli.ok("teardown web-1 --reason replace");
    fleet.kill_agent(&mut old);
    let [web_1, web_2, twin] =
        [("web-1", "i-0a1"), ("web-2", "i-0a2"), (MARKUP, MARKUP)].map(|(name, id)| join(&fleet, name, id));
    let mut long = join(&fleet, &"w".repeat(255), &"i".repeat(255));
    fleet.kill_agent(&mut long);
    fleet.cli.ok(&format!("rehearse {} {}", web_1.id, hostile.id));
    let running = fleet.cli.ok("teardown web-2 --detach").stdout.trim_end().to_owned();
    let failed = text(&fleet.cli.run(&format!("teardown {} --json", hostile.id)).exits(1).json()[0]["run"]["id"]);
    fleet.cli.ok(&format!("notice create {} --action at-risk", hostile.id));
    record_roll(&fleet, &[&old, &hostile, &web_2, &web_1]);
    let token = text(&fleet.cli.node(&hostile.id)["token_id"]);

    let (browser, mut faults) = (Browser::start(&fleet.site, fleet.controller.listen.ip()), Vec::new());
    let base = format!("https://{}/ui/ns", fleet.controller.listen);
    browser.open(&format!("{base}/default"));
    faults.extend(inspect(&browser, "sign-in", false));
    browser.sign_in(&fleet.cli);
    for (name, path, shows_markup) in [
        ("overview", String::new(), true),
        ("findings", "/findings/conflict".to_owned(), true),
        ("nodes", "/nodes".to_owned(), true),
        ("node", format!("/nodes/{}", web_1.id), true),
        ("node-in-conflict", format!("/nodes/{}", hostile.id), true),
        ("runs", "/runs".to_owned(), true),
        ("run-failed", format!("/runs/{failed}"), true),
        ("run-in-progress", format!("/runs/{running}"), false),
        ("output", format!("/runs/{failed}/output?from=1&page=2"), true),
        ("roll", "/rolls/4f1c".to_owned(), true),
        ("confirm-skip", format!("/confirm?do=skip&id={failed}"), true),
        ("confirm-teardown", format!("/confirm?do=tear-down&id={}&id={}", long.id, twin.id), true),
        ("confirm-forget", format!("/confirm?do=forget&id={}", hostile.id), true),
        ("runbooks", "/runbooks".to_owned(), false),
        ("runbook", "/runbooks/web".to_owned(), true),
        ("diff", "/runbooks/web/diff".to_owned(), true),
        ("groups", "/groups".to_owned(), true),
        ("group", "/groups/web".to_owned(), false),
        ("tokens", "/tokens".to_owned(), true),
        ("revoke-token", format!("/tokens/{token}/revoke"), true),
        ("keys", "/keys".to_owned(), false),
        ("revoke-key", "/keys/ci/revoke".to_owned(), false),
        ("audit", "/audit".to_owned(), true),
    ] {
        browser.open(&format!("{base}/default{path}"));
        faults.extend(inspect(&browser, name, shows_markup));
    }
    browser.open(&format!("{base}/payments"));
    faults.extend(inspect(&browser, "empty", false));
    for (name, button) in [("token", "Create token"), ("key", "Create key")] {
        browser.open(&format!("{base}/default/{name}s"));
        (name == "key").then(|| browser.fill("name", "ana"));
        browser.click(button);
        browser.wait_for("Copy it now");
        faults.extend(inspect(&browser, &format!("new-{name}"), false));
    }
    browser.open(&format!("{base}/default/confirm?do=forget&id={}", twin.id));
    browser.fill("name", &format!("{MARKUP}{ENTER}"));
    until("the twin is forgotten", || fleet.cli.list("node").iter().all(|node| node["id"] != twin.id));
    browser.open(&format!("{base}/default/nodes/{}", twin.id));
    faults.extend(inspect(&browser, "error", true).into_iter().filter(|fault| !fault.contains("status of 404")));
    assert!(faults.is_empty(), "{faults:#?}");
}
