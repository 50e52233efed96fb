//! The built-in `unmount`, on a machine with a private mount namespace.

mod devices;
mod directories;

use lastrites_tests::{Agent, Finished, Process};

use crate::run_checks::cancel_running_run;
use crate::testbed::Testbed;

struct Node {
    testbed: Testbed,
    agent: Agent,
}

impl Node {
    /// Runs `script` on the machine first. In it, `tmp DIRECTORY` mounts a tmpfs. The runbooks are `web` (long
    /// timeout), `brief` (short timeout) and `lazy`. Each unmounts the path in the var `path`.
    #[track_caller]
    fn new(script: &str) -> Self {
        let testbed = Testbed::new(&[]);
        for (name, lazy, timeout) in [("web", false, "100s"), ("brief", false, "3s"), ("lazy", true, "100s")] {
            let with = format!("{{ path = '{{{{ vars.path }}}}', lazy = {lazy} }}");
            let step = format!("[[step]]\nname = 'unmount'\nuses = 'unmount'\nwith = {with}\ntimeout = '{timeout}'");
            testbed.fleet.set_file(name, "unmount.toml", step);
        }
        testbed.node.sh(&format!("tmp() {{ mkdir -p \"$1\"; mount --types tmpfs tmpfs \"$1\"; }}\n{script}"));
        Self { agent: testbed.join(), testbed }
    }

    /// `path` is relative to the site.
    fn start(&self, runbook: &str, path: &str) -> Process {
        let path = self.testbed.fleet.site.path(path);
        self.testbed
            .fleet
            .cli
            .spawn(&format!("run start web-1 --runbook {runbook} --var 'path={}' --json", path.display()))
    }

    #[track_caller]
    fn unmount(&self, runbook: &str, path: &str) -> Finished {
        self.start(runbook, path).wait()
    }

    /// Starts the step, waits until it names `obstacle`, and cancels it to prove that it was still waiting.
    #[track_caller]
    fn assert_blocked_by(&self, path: &str, obstacle: &str) -> Finished {
        let mut run = self.start("web", path);
        run.wait_for(obstacle);
        cancel_running_run(&self.testbed.fleet.cli, &mut run)
    }

    /// A path inside the site, in quotes as messages show it. The quotes tell it from a longer path.
    fn quoted(&self, path: &str) -> String {
        format!("{:?}", self.testbed.fleet.site.path(path))
    }

    /// The mount points inside the site, as the kernel writes them.
    fn mounted(&self) -> Vec<String> {
        let (table, site) = (self.testbed.node.sh("cat /proc/self/mountinfo"), self.testbed.fleet.site.dir());
        let site = format!("{}/", site.display());
        table.lines().filter_map(|line| Some(line.split(' ').nth(4)?.strip_prefix(&site)?.to_owned())).collect()
    }

    /// Starts a process that runs `script` and then sleeps with its resources open. `wrapper` comes before `sh`.
    #[track_caller]
    fn hold(&self, wrapper: &[&str], script: &str) -> Process {
        let script = format!("{script}; echo holding; exec sleep 600");
        let mut process = self.testbed.node.host.under(wrapper).spawn("sh", ["-ec", &script]);
        process.wait_for("holding");
        process
    }
}
