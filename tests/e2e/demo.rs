//! `lastrites demo`.

use std::fs;

use lastrites_tests::{Cli, Site, eventually, text};
use nix::sys::signal::Signal;

use crate::records::column;

#[test]
fn the_demo_tears_a_node_down_and_leaves_nothing_behind() {
    let site = Site::new();
    // The demo lists the sample servers that are still running.
    Cli::new(&site.host()).ok("demo").says("torn-down").says("web-2, web-3").never_says("web-1, web-2");
    assert_eq!(fs::read_dir(site.path("tmp")).unwrap().count(), 0);
}

#[test]
fn the_demo_ignores_a_configured_controller_or_proxy() {
    let site = Site::new();
    let unused = site.address();
    let cli = Cli::new(&site.host())
        .env("LASTRITES_URL", format!("https://{unused}"))
        .env("LASTRITES_TOKEN", "another fleet's")
        .env("HTTPS_PROXY", format!("http://{unused}"));
    let teardown = &cli.json("demo")["teardown"][0];
    assert_eq!((&teardown["exit_code"], &teardown["run"]["state"]), (&0.into(), &"succeeded".into()));
}

#[test]
fn a_demo_with_keep_accepts_commands_until_it_is_interrupted() {
    let site = Site::new();
    let mut demo = Cli::new(&site.host()).spawn("demo --keep --json");
    let document: serde_json::Value = eventually("the demo is up", || serde_json::from_str(&demo.stdout()).ok());
    let cli = Cli::new(&site.host()).env("LASTRITES_CONFIG", text(&document["admin_config"]));

    cli.ok("rehearse web-2");
    cli.ok("teardown --selector role=web --yes");
    assert_eq!(column(&cli.json("node list --selector role=web"), "state"), ["torn-down"; 3]);
    assert!(text(&document["sign_in_url"]).contains("/ui/sign-in"));
    cli.run("status").exits(1).says("db-3");
    cli.ok("teardown db-3");

    demo.signal(Signal::SIGINT);
    demo.wait().exits(0);
    assert_eq!(fs::read_dir(site.path("tmp")).unwrap().count(), 0);
}
