//! A step with a lot of output, compared with the same script over `ssh`.

use lastrites_tests::cli_binary;

use crate::measure::{interleaved, memory, parse_memory, time, time_teardown};
use crate::sshd::Sshd;
use crate::table::{Table, at_most, times_as_long};
use crate::{EMPTY_SCRIPT, fleet_with, join};

const LINE: &str =
    "2030-01-01T00:00:00Z INFO a line of a log, as a step might print it while it waits for a drain ...\n";
const MEGABYTE: usize = 1_000_000;

pub(crate) fn measure(table: &mut Table) {
    let mut fleet = fleet_with(EMPTY_SCRIPT);
    let mut agent = join(&fleet, "web-1", &fleet.cli.token("--runbook web"));
    let log = fleet.site.write("log", LINE.repeat(100 * MEGABYTE / LINE.len())).display().to_string();
    let mut sshd = Sshd::start(&fleet.site);
    sshd.open_master("web-1");

    for (what, bytes) in
        [("**100 MB of output**, of which we keep 8 MiB", 100 * MEGABYTE), ("8 MB, all kept", 8 * MEGABYTE)]
    {
        let clock = fleet.site.path("clock").display().to_string();
        let script = format!("date +%s%N >{clock}; head -c {bytes} {log}; date +%s%N >>{clock}");
        fleet.set_file("web", "teardown.sh", script);
        let ssh = || {
            time(&fleet.site.host(), "ssh", &format!("-F master web-1 sh {}", fleet.site.path("teardown.sh").display()))
        };
        let ours = || time_teardown(&fleet.cli, &agent.id);
        let step = |command: &dyn Fn() -> f64| {
            command();
            let times: Vec<u64> = fleet.site.read(&clock).lines().flat_map(str::parse).collect();
            (times[1] - times[0]) as f64 / 1e6
        };
        let [step, their_step, whole, their_whole] = interleaved(15, [&|| step(&ours), &|| step(&ssh), &ours, &ssh]);
        table.figure(&format!("{what}: the step, by its own clock"), step.show("ms"));
        let verdict = times_as_long(step.median(), their_step.median(), 1.0);
        let verdict = if bytes == 100 * MEGABYTE { verdict } else { "no target".to_owned() };
        table.figure_with_verdict("The same under `ssh` over a ControlMaster", their_step.show("ms"), verdict);
        table.figure_with_verdict(
            "The whole command: ours, and `ssh`",
            format!("{}, and {}", whole.show("ms"), their_whole.show("ms")),
            times_as_long(whole.median(), their_whole.median(), 2.0),
        );
    }

    let [less, more] = [1, 10].map(|times| {
        let script = format!("cat {}; grep VmHWM /proc/$PPID/status", vec![log.as_str(); times].join(" "));
        fleet.set_file("web", "teardown.sh", script);
        let measured = fleet.cli.host.under(["time", "--format=VmHWM: %M kB"]);
        let run = measured.spawn(cli_binary(), ["teardown", &agent.id]).wait().exits(0);
        fleet.cli.ok(&format!("node revive {}", agent.id));
        let daemons = [agent.process().pid(), fleet.controller.process().pid()].map(|pid| memory(pid, "VmHWM"));
        (daemons.iter().sum::<f64>() + parse_memory(&run.stdout, "VmHWM") + parse_memory(&run.stderr, "VmHWM")) / 1e6
    });
    table.figure_with_verdict(
        "Peak memory of command, controller, agent and supervisor together",
        format!("{less:.0} MB, and {more:.0} MB for 1,000 MB of output"),
        at_most(more / less, 1.1, " times as much"),
    );
}
