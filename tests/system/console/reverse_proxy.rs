//! The manual's configuration of nginx.

use std::net::TcpStream;

use lastrites_tests::{Controller, Fleet, Site, example, step, until};

use super::browser::{Browser, ENTER};

#[test]
fn a_teardown_is_requested_and_followed_through_nginx() {
    let site = Site::new();
    let (mut controller, proxy) = (Controller::new(&site.host()), site.address());
    let url = format!("https://console.example.com:{}", proxy.port());
    controller.config = format!("[console]\nurl = '{url}'");
    let mut fleet = Fleet::start(controller, &[step("stop", "gate hold; echo stopped")]);
    let certificate =
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=console.example.com -keyout console.key -out console.pem";
    fleet.cli.sh(certificate).exits(0);
    site.write("ca.pem", site.read(fleet.controller.data_dir.join("ca.pem")));
    let server = example("console", "proxy_pass")
        .replace("listen 443", &format!("listen {proxy}"))
        .replace("127.0.0.1:7422", &fleet.controller.listen.to_string())
        .replace("/etc/nginx/", "");
    let config =
        format!("daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {server} }}");
    let (directory, file) = (site.dir().display().to_string(), site.write("nginx.conf", config).display().to_string());
    let _nginx = site.host().spawn("/usr/sbin/nginx", ["-e", "stderr", "-p", &directory, "-c", &file]);
    until("nginx listens", || TcpStream::connect(proxy).is_ok());

    let (agent, browser) = (fleet.join("web-1"), Browser::start(&site, proxy.ip()));
    browser.sign_in(&fleet.cli);
    browser.open(&url);
    browser.click("Nodes");
    browser.click("web-1");
    browser.click("Tear down…");
    browser.fill("name", &format!("web-1{ENTER}"));
    browser.wait_for("Running");
    assert_eq!((browser.evaluate("location.origin"), browser.console_log()), (url.into(), vec![]));

    site.gate("hold").wait();
    fleet.controller.kill();
    browser.wait_for("not responding");
    fleet.controller.start();
    site.gate("hold").open();
    browser.wait_for("stopped");
    assert_eq!(agent.ran(), ["stop"]);
}
