//! What the person on call does.

use lastrites_tests::{Cli, Fleet, Site, eventually, step, text, until};

use super::browser::{Browser, ENTER, PHONE, TAB};

const LOST: &str = "not responding";

fn browser_for(fleet: &Fleet) -> Browser {
    Browser::start(&fleet.site, fleet.controller.listen.ip())
}

fn new_key(fleet: &Fleet, role: &str) -> String {
    fleet.cli.ok(&format!("key create {role} --role {role}")).stdout.trim_end().to_owned()
}

#[test]
fn a_node_is_found_and_torn_down_and_its_output_appears_as_it_is_written() {
    let talk = r"printf '\033[31mfirst line\033[0m\n'; gate one; echo second line; gate two";
    let fleet = Fleet::new(&[step("drain", talk), step("deregister", "echo gone").on_controller()]);
    let (other, agent, browser) = (fleet.join("db-1"), fleet.join("web-1"), browser_for(&fleet));
    browser.sign_in(&fleet.cli);
    browser.click("Nodes");
    browser.wait_for("2 nodes");
    browser.fill("q", &format!("web{ENTER}"));
    browser.wait_for("1 node");
    assert!(text(&browser.evaluate("location.search")).contains("q=web"));
    browser.click("web-1");
    browser.click("Tear down…");
    browser.fill("name", &format!("web-{ENTER}"));
    assert_eq!(browser.evaluate("document.querySelector('main form').checkValidity()"), false);
    browser.fill("name", &format!("1{ENTER}"));

    browser.wait_for("first line");
    browser.evaluate("window.isSamePage = true");
    let color =
        |selector: &str| browser.evaluate(&format!("getComputedStyle(document.querySelector('{selector}')).color"));
    assert_ne!(color("samp span"), color("samp"));
    assert!(!browser.text().contains("second line"));
    fleet.site.gate("one").open();
    browser.wait_for("second line");
    fleet.site.gate("two").open();
    browser.wait_for("gone");
    until("the run has succeeded", || {
        text(&browser.evaluate("document.querySelector('.heading').innerText")).contains("Succeeded")
    });
    assert_eq!(browser.evaluate("window.isSamePage"), true);
    assert_eq!((agent.ran().len(), other.ran().len()), (2, 0));
    assert_eq!(browser.console_log(), [""; 0]);
}

#[test]
fn the_link_of_a_stuck_run_leads_to_a_decision_by_keyboard_on_a_phone_which_a_viewer_cannot_make() {
    let fleet = Fleet::new(&[step("stop", "gate hold"), step("last", "true")]);
    let (mut agent, browser) = (fleet.join("web-1"), browser_for(&fleet));
    browser.emulate(PHONE, "dark");
    let mut caller = fleet.cli.spawn("teardown web-1");
    let url = eventually("the link is printed", || {
        Some(caller.stderr().lines().next()?.split(' ').find(|word| word.starts_with("https://"))?.to_owned())
    });
    let gate = fleet.site.gate("hold");
    gate.wait();
    agent.kill();
    gate.kill_step();
    gate.open();
    agent.connect();
    caller.wait().exits(5);

    browser.open(&url);
    browser.fill("api_key", &format!("{}{ENTER}", new_key(&fleet, "viewer")));
    browser.wait_for("role operator");
    assert!(!browser.text().contains("Retry"));
    let run = url.rsplit('/').next().expect("it ends in the id");
    let status = browser.evaluate(&format!(
        "fetch('/ui/ns/default/confirm', {{ method: 'POST', body: new URLSearchParams([\
            ...new FormData(document.querySelector('form')), ['do', 'retry'], ['id', '{run}'], ['name', 'web-1']]) }})\
         .then(async it => `${{it.status}} ${{await it.text()}}`)"
    ));
    assert!(text(&status).starts_with("403") && text(&status).contains("needs the role operator"));
    assert_eq!((browser.console_log().len(), agent.ran().len()), (1, 1));
    browser.click("Sign out");
    browser.wait_for("Sign in");

    browser.open(&url);
    browser.fill("api_key", &format!("{}{ENTER}", new_key(&fleet, "operator")));
    let tab_to = |wanted: &str| {
        until(&format!("the focus is on {wanted}"), || {
            browser.press(TAB);
            text(&browser.evaluate("document.activeElement.name || document.activeElement.innerText")) == wanted
        });
    };
    browser.wait_for("Retry stop…");
    tab_to("Retry stop…");
    browser.press(ENTER);
    browser.wait_for("Will run again");
    tab_to("name");
    browser.press(&format!("web-1{ENTER}{ENTER}"));
    fleet.cli.wait_for_node(&agent.id, "state", "torn-down");
    browser.wait_for("Attempt 2");
    assert_eq!(agent.ran(), ["stop", "stop", "last"]);
    assert_eq!(browser.console_log(), [""; 0]);
}

#[test]
fn a_page_says_that_the_controller_is_lost_recovers_with_its_input_and_ends_with_its_key() {
    let mut fleet = Fleet::new(&[step("stop", "true")]);
    let browser = browser_for(&fleet);
    browser.sign_in(&fleet.cli.env("LASTRITES_API_KEY", new_key(&fleet, "operator")));
    browser.click("Nodes");
    browser.wait_for("0 nodes");
    browser.fill("q", "half typed");
    fleet.controller.kill();
    browser.wait_for(LOST);
    fleet.controller.start();
    let _agent = fleet.join("web-1");
    browser.wait_for("web-1");
    assert!(!browser.text().contains(LOST));
    assert_eq!(browser.evaluate("document.activeElement.value"), "half typed");

    fleet.cli.ok("key revoke operator");
    browser.wait_for("Sign in");
}

#[test]
fn selected_nodes_are_torn_down_together() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let (agents, browser) = (["db-1", "web-1", "web-2"].map(|name| fleet.join(name)), browser_for(&fleet));
    browser.sign_in(&fleet.cli);
    browser.open(&format!("https://{}/ui/ns/default/nodes?q=web", fleet.controller.listen));
    browser.evaluate("document.querySelector('[data-select-all]').click()");
    browser.click("Tear down selected");
    browser.fill("name", &format!("2 nodes{ENTER}"));
    browser.wait_for("2 of 2");
    assert_eq!(browser.accessibility_violations(), [""; 0]);
    agents[1..].iter().for_each(|agent| fleet.cli.wait_for_node(&agent.id, "state", "torn-down"));
    assert_eq!(agents.map(|agent| agent.ran().len()), [0, 1, 1]);
}

#[test]
fn the_demos_link_shows_a_fleet_whose_workers_are_replaced() {
    let site = Site::new();
    let mut demo = Cli::new(&site.host()).spawn("demo --keep --json");
    let document: serde_json::Value = eventually("the demo is up", || serde_json::from_str(&demo.stdout()).ok());
    let browser = Browser::start(&site, [127, 0, 0, 1].into());
    browser.open(&text(&document["sign_in_url"]));
    browser.wait_for("finish-jobs");
    browser.click("db-3");
    browser.click("Open the teardown");
    browser.wait_for("42 s behind");
    browser.save_screenshot("readme");
    browser.click("Nodes");
    browser.wait_for("i-worker-1-1");
    assert_eq!(browser.console_log(), [""; 0]);
    demo.terminate().exits(0);
}
