//! Snapshots of the full wording of the key messages. Other tests assert behaviour, not wording.
//!
//! After an intended change, update the snapshots with `INSTA_UPDATE=always` and review the diff.

use insta::assert_snapshot;
use lastrites_tests::{Cli, Finished, Fleet, Site, step};

/// The exit code, stdout and stderr, with placeholders for everything that differs between test runs.
fn transcript(site: &Site, finished: &Finished) -> String {
    let Finished { status, stdout, stderr, .. } = finished;
    let text = format!("exit code: {}\n\nstdout:\n{stdout}\nstderr:\n{stderr}", status.code().unwrap());
    let text = text.replace(&site.dir().display().to_string(), "[DIR]");

    // Ids are numbered in order of appearance, so that the snapshot shows which node or run a message means.
    let mut ids = Vec::new();
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && !"-.:".contains(c);
    let normalize = |piece: &str| {
        let word = piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
        placeholder(word, &mut ids).map_or_else(|| piece.to_owned(), |name| piece.replacen(word, &name, 1))
    };
    text.split_inclusive(is_separator).map(normalize).collect()
}

fn placeholder(word: &str, ids: &mut Vec<String>) -> Option<String> {
    let is_number = |text: &str| text.parse::<f64>().is_ok();
    if let Some((kind, hex)) = word.split_once('-')
        && hex.len() == 16
        && hex.bytes().all(|byte| byte.is_ascii_hexdigit())
    {
        if !ids.iter().any(|id| id == word) {
            ids.push(word.to_owned());
        }
        let index = ids.iter().filter(|id| id.starts_with(kind)).position(|id| id == word)?;
        Some(format!("[{}_{}]", kind.to_uppercase(), index + 1))
    } else if word.parse::<std::net::SocketAddr>().is_ok() {
        Some("[ADDRESS]".to_owned())
    } else if word.ends_with('Z') && word.get(..4).is_some_and(is_number) {
        Some("[TIME]".to_owned())
    } else {
        word.strip_suffix("ms").or(word.strip_suffix('s')).is_some_and(is_number).then(|| "[DURATION]".to_owned())
    }
}

// The steps whose progress is in a snapshot print something, because the CLI may omit the start of a silent step that
// ends quickly.

#[test]
fn successful_teardown() {
    let fleet = Fleet::new(&[step("stop", "echo stopped"), step("deregister", "echo deregistered").on_controller()]);
    let _agent = fleet.join("web-1");
    assert_snapshot!(transcript(&fleet.site, &fleet.cli.run("teardown web-1")));
}

#[test]
fn failed_step() {
    let fleet = Fleet::new(&[step("unmount", "echo target is busy; exit 32"), step("last", "true")]);
    let _agent = fleet.join("web-1");
    assert_snapshot!(transcript(&fleet.site, &fleet.cli.run("teardown web-1")));
}

#[test]
fn unreachable_node() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    fleet.kill_agent(&mut fleet.join("web-1"));
    assert_snapshot!(transcript(&fleet.site, &fleet.cli.run("teardown web-1 --wait 2s")));
}

#[test]
fn unknown_outcome() {
    let fleet = Fleet::new(&[step("stop", "echo stopping; gate hold")]);
    let _agent = fleet.join("web-1");
    let mut caller = fleet.cli.spawn("teardown web-1");
    caller.wait_for("stopping");
    fleet.site.gate("hold").kill_step();
    assert_snapshot!(transcript(&fleet.site, &caller.wait()));
}

#[test]
fn conflict() {
    let fleet = Fleet::new(&[step("stop", "true")]);
    let (current, mut candidate) = (fleet.join("web-1"), fleet.agent("web-2"));
    candidate.instance_id.clone_from(&current.instance_id);
    fleet.connect(&mut candidate);
    assert_snapshot!(transcript(&fleet.site, &fleet.cli.run(&format!("teardown {}", candidate.id))));
}

#[test]
fn blocked_under_max_parallel() {
    let fleet = Fleet::new(&[]);
    fleet.set("web", "max_parallel = 1", &[step("drain", "gate hold; false")]);
    let _agents = [fleet.join("web-1"), fleet.join("web-2")];
    fleet.cli.ok("teardown web-1 --detach");
    fleet.site.gate("hold").wait();
    let mut caller = fleet.cli.spawn("teardown web-2");
    caller.wait_for("max_parallel");
    fleet.site.gate("hold").open();
    assert_snapshot!(transcript(&fleet.site, &caller.wait()));
}

#[test]
fn unknown_node() {
    let fleet = Fleet::new(&[]);
    assert_snapshot!(transcript(&fleet.site, &fleet.cli.run("teardown web-9")));
}

#[test]
fn unreachable_controller() {
    let mut fleet = Fleet::new(&[]);
    fleet.controller.stop();
    assert_snapshot!(transcript(&fleet.site, &fleet.cli.run("node list")));
}

#[test]
fn refused_key() {
    let fleet = Fleet::new(&[]);
    assert_snapshot!(transcript(&fleet.site, &fleet.cli.env("LASTRITES_API_KEY", "lrk1_wrong").run("node list")));
}

#[test]
fn runbook_with_errors() {
    let site = Site::new();
    let steps = "[[step]]\nname = 'stop'\nrun = 'true'\non = 'host'\n\n[[step]]\nname = 'stop'\nrun = 'true'\n";
    site.write("web.toml", format!("max_paralel = 1\n\n{steps}"));
    assert_snapshot!(transcript(&site, &Cli::new(&site.host()).run("runbook check web.toml")));
}
