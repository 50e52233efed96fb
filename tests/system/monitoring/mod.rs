//! Tests the alert rules and the dashboard's queries with Prometheus.

use std::fs;
use std::net::SocketAddr;

use lastrites_tests::{Fleet, Site, step, text, until};
use serde_json::{Value, json};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

#[test]
fn each_alert_rule_fires_in_its_case_and_not_before() {
    let (rules, cases) =
        (format!("{ROOT}/packaging/monitoring/alerts.yml"), format!("{ROOT}/tests/system/monitoring/cases.yml"));
    Site::new().host().spawn("promtool", ["test", "rules", &cases]).wait().exits(0);
    let [rules, cases] = [rules, cases].map(|path| fs::read_to_string(path).expect("the file exists"));
    for name in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(cases.contains(&format!("alertname: {name}\n")), "{name} has no case");
    }
}

#[test]
fn prometheus_scrapes_the_controller_and_every_query_of_the_dashboard_has_data() {
    let fleet = Fleet::new(&[step("stop", "").with("check = 'true'")]);
    let (site, cli) = (&fleet.site, &fleet.cli);
    let agents = [fleet.join("stays"), fleet.join("goes")];
    cli.ok("rehearse stays");
    cli.ok("teardown goes");
    cli.ok(&format!("notice create {} --action at-risk", agents[0].id));

    let (listen, ca) = (site.address(), fleet.controller.data_dir.join("ca.pem"));
    let scrape = json!({ "job_name": "lastrites", "scheme": "https", "scrape_interval": "1s",
        "tls_config": { "ca_file": ca }, "static_configs": [{ "targets": [fleet.controller.listen] }] });
    let config =
        json!({ "scrape_configs": [scrape], "rule_files": [format!("{ROOT}/packaging/monitoring/alerts.yml")] });
    site.write("prometheus.yml", config.to_string());
    let flags =
        ["--config.file=prometheus.yml", "--storage.tsdb.path=series", &format!("--web.listen-address={listen}")];
    let _server = site.host().spawn("prometheus", flags);

    let dashboard: Value =
        serde_json::from_str(include_str!("../../../packaging/monitoring/dashboard.json")).expect("it is JSON");
    let panels = dashboard["panels"].as_array().expect("it is a list");
    for target in panels.iter().flat_map(|panel| panel["targets"].as_array().expect("it is a list")) {
        let expression = text(&target["expr"]).replace("$job", "lastrites").replace("$__rate_interval", "1m");
        // The default would hide a wrong name.
        await_data(site, listen, expression.trim_end_matches(" or vector(0)"));
    }
    await_data(site, listen, "lastrites_output_dropped_bytes_total");
}

#[track_caller]
fn await_data(site: &Site, server: SocketAddr, expression: &str) {
    until(&format!("{expression} has data"), || {
        site.host()
            .spawn("promtool", ["query", "instant", &format!("http://{server}"), expression])
            .wait()
            .stdout
            .contains("=>")
    });
}
