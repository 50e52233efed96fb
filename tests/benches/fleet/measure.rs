//! Timing commands, and reading a process's memory and CPU use.

use std::ffi::OsStr;
use std::fs;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use lastrites_tests::{Cli, Host, cli_binary};
use nix::unistd::Pid;

/// Several measurements of one thing.
#[derive(Clone, Default)]
pub(crate) struct Sample(Vec<f64>);

impl Sample {
    pub(crate) fn push(&mut self, value: f64) {
        self.0.push(value);
        self.0.sort_by(f64::total_cmp);
    }

    pub(crate) fn median(&self) -> f64 {
        self.at(0.5)
    }

    pub(crate) fn max(&self) -> f64 {
        self.at(1.0)
    }

    fn at(&self, share: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * share).round() as usize]
    }

    /// The median, then the 10th and 90th percentiles. For up to five values, those are the minimum and maximum.
    pub(crate) fn show(&self, unit: &str) -> String {
        let digits = if self.median() < 100.0 { 1 } else { 0 };
        format!("{:.digits$} {unit} ({:.digits$} to {:.digits$})", self.median(), self.at(0.1), self.at(0.9))
    }
}

/// Interleaves the measurements, so that a change in the machine's load affects them all equally. The first iteration
/// is a warm-up.
pub(crate) fn interleaved<const N: usize>(iterations: usize, measurements: [&dyn Fn() -> f64; N]) -> [Sample; N] {
    let mut samples = [(); N].map(|()| Sample::default());
    for iteration in 0..=iterations {
        for (sample, measure) in samples.iter_mut().zip(measurements) {
            // Let background work from the previous measurement finish, such as a server's cleanup.
            sleep(Duration::from_millis(20));
            let value = measure();
            if iteration > 0 {
                sample.push(value);
            }
        }
    }
    samples
}

/// Polls for a condition that may take minutes.
pub(crate) fn patiently(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(900), "gave up waiting until {what}");
        sleep(Duration::from_millis(100));
    }
}

/// Milliseconds from a command's start to its exit. It must exit 0. Its stdout is discarded.
pub(crate) fn time(host: &Host, program: impl AsRef<OsStr>, arguments: &str) -> f64 {
    let mut command = host.command(program);
    let log = host.site.path("timed.stderr");
    command.args(arguments.split(' ')).stdout(Stdio::null()).stderr(fs::File::create(&log).expect("it is writable"));
    let start = Instant::now();
    let status = command.status().expect("it starts");
    let taken = start.elapsed();
    assert!(status.success(), "{command:?} ended with {status}:\n{:.4000}", host.site.read(log));
    taken.as_secs_f64() * 1e3
}

pub(crate) fn time_cli(cli: &Cli, arguments: &str) -> f64 {
    time(&cli.host, cli_binary(), arguments)
}

/// Times the teardown of a node that is in service, and returns it to service.
pub(crate) fn time_teardown(cli: &Cli, node: &str) -> f64 {
    let taken = time_cli(cli, &format!("teardown {node}"));
    cli.ok(&format!("node revive {node}"));
    taken
}

/// `VmRSS`, or `VmHWM` for its peak, in bytes.
pub(crate) fn memory(pid: Pid, field: &str) -> f64 {
    parse_memory(&fs::read_to_string(format!("/proc/{pid}/status")).expect("it runs"), field)
}

/// Parses a line such as `VmRSS: 12 kB` into bytes.
pub(crate) fn parse_memory(status: &str, field: &str) -> f64 {
    let number = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok());
    1024.0 * number.unwrap_or_else(|| -> f64 { panic!("there is no {field}") })
}

/// The percentage of one core that the processes use together during `period`.
pub(crate) fn cpu_percent(pids: &[Pid], period: Duration) -> f64 {
    let clock = |pid: &Pid| nix::time::clock_getcpuclockid(*pid).and_then(nix::time::clock_gettime).expect("it runs");
    let used = || pids.iter().map(clock).map(Duration::from).sum::<Duration>();
    let before = used();
    sleep(period);
    100.0 * (used() - before).as_secs_f64() / period.as_secs_f64()
}
