//! Clocks, and what `/proc` says of a process.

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

    pub(crate) fn most(&self) -> f64 {
        self.at(1.0)
    }

    fn at(&self, share: f64) -> f64 {
        self.0[((self.0.len() - 1) as f64 * share).round() as usize]
    }

    /// The median, then the 10th and the 90th percentile, which for up to five values are the least and the most.
    pub(crate) fn show(&self, unit: &str) -> String {
        let digits = if self.median() < 100.0 { 1 } else { 0 };
        format!("{:.digits$} {unit} ({:.digits$} to {:.digits$})", self.median(), self.at(0.1), self.at(0.9))
    }
}

/// Takes each measurement in turn, round after round, so that a change in the machine's mood hits them all.
/// The first round is a warm-up.
pub(crate) fn side_by_side<const N: usize>(rounds: usize, measurements: [&dyn Fn() -> f64; N]) -> [Sample; N] {
    let mut samples = [(); N].map(|()| Sample::default());
    for round in 0..=rounds {
        for (sample, measure) in samples.iter_mut().zip(measurements) {
            // What the last one left running, such as a server's clearing up, is not this one's.
            sleep(Duration::from_millis(20));
            let value = measure();
            if round > 0 {
                sample.push(value);
            }
        }
    }
    samples
}

/// Milliseconds from a command's start to its exit, which must be 0. Its stdout is thrown away.
pub(crate) fn time(host: &Host, program: impl AsRef<OsStr>, arguments: &str) -> f64 {
    let mut command = host.command(program);
    let log = host.site.path("timed.stderr");
    command.args(arguments.split(' ')).stdout(Stdio::null()).stderr(fs::File::create(&log).expect("it is writable"));
    let began = Instant::now();
    let status = command.status().expect("it starts");
    let taken = began.elapsed();
    assert!(status.success(), "{command:?} ended with {status}:\n{}", host.site.read(log));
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
    kibibytes(&fs::read_to_string(format!("/proc/{pid}/status")).expect("it runs"), field)
}

/// The bytes that a line such as `VmRSS: 12 kB` stands for.
pub(crate) fn kibibytes(status: &str, field: &str) -> f64 {
    let number = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok());
    1024.0 * number.unwrap_or_else(|| -> f64 { panic!("there is no {field}") })
}

/// The percentage of one core that a process takes over this time.
pub(crate) fn share_of_a_core(pid: Pid, period: Duration) -> f64 {
    let used = || {
        let clock = nix::time::clock_getcpuclockid(pid).and_then(nix::time::clock_gettime);
        Duration::from(clock.expect("it runs"))
    };
    let before = used();
    sleep(period);
    100.0 * (used() - before).as_secs_f64() / period.as_secs_f64()
}
