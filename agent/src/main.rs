//! The `lastrites-agent` command: arguments, signals and printing.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use clap::{Args, Parser, Subcommand};
use lastrites_agent::link::Proxy;
use lastrites_agent::{Error, Location, Options, SUPERVISE, Status, read_vars, supervise};
use lastrites_protocol::{Token, Vars};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

const BAD_USAGE: u8 = 2;
const NOT_CONNECTED: u8 = 4;
/// More than any token, so that a wrong path such as /dev/zero fails quickly.
const TOKEN_FILE_LIMIT: u64 = 64 << 10;
const VARS_POLL: Duration = Duration::from_millis(100);

/// Keeps a link to a lastrites controller, and runs this host's teardown when it is told to.
#[derive(Parser)]
#[command(name = "lastrites-agent", version)]
struct Arguments {
    /// Where the agent keeps its key, token and journal
    #[arg(long, global = true, value_name = "DIR", default_value = "/var/lib/lastrites")]
    state_dir: PathBuf,
    /// Print one JSON document on stdout
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Join the controller and stay connected. The first start needs a token, from LASTRITES_TOKEN
    /// or --token-file
    Run(Run),
    /// Show whether the agent is connected, and if not, why. Exits 0 only if it is
    Status,
    /// Print this node's vars as JSON
    Vars {
        /// Wait until this var is set
        #[arg(long, value_name = "KEY")]
        wait: Option<String>,
        /// How long to wait for it
        #[arg(long, default_value = "10m", requires = "wait", value_parser = humantime::parse_duration)]
        timeout: Duration,
    },
    #[command(name = SUPERVISE, hide = true)]
    Supervise,
}

#[derive(Args)]
struct Run {
    /// The name to join under [default: the host name]
    #[arg(long)]
    name: Option<String>,
    /// The cloud's id for this host [default: cloud-init's, or else the machine id]
    #[arg(long, value_name = "ID")]
    instance_id: Option<String>,
    /// Read the token from this file, in place of LASTRITES_TOKEN
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() && env::args_os().any(|word| word == "--json") => {
            let text = error.to_string();
            return fail(text.trim_start_matches("error: ").trim_end(), BAD_USAGE, true);
        }
        Err(error) => error.exit(),
    };
    let location = Location::from_env(arguments.state_dir);
    // True until the one JSON document has been printed.
    let mut json = arguments.json;
    let result = match arguments.command {
        Command::Run(run) => run_agent(run, location, &mut json).map(|()| 0),
        Command::Status => Status::read(&location).map(|status| {
            if json {
                print_json(&status)
            } else {
                print(&status)
            }
            if status.connected { 0 } else { NOT_CONNECTED }
        }),
        Command::Vars { wait, timeout } => vars(&location, wait, timeout).map(|vars| {
            print_json(&vars);
            0
        }),
        Command::Supervise => supervise().map(|()| 0),
    };
    result.map_or_else(|error| fail(&error.to_string(), error.exit_code(), json), ExitCode::from)
}

fn run_agent(run: Run, location: Location, json: &mut bool) -> Result<(), Error> {
    // A log that cannot be written, on a full disk for one, must not stop the agent.
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
    let options = Options {
        location,
        name: run.name,
        instance_id: run.instance_id,
        token: token(run.token_file.as_deref())?,
        proxy: Proxy::from_env(),
    };
    let on_connect = |status: &Status| {
        if std::mem::take(json) {
            print_json(status);
        }
    };
    let runtime =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()).map_err(Error::io("start the runtime"))?;
    let result = runtime.block_on(async {
        let listen = |kind| signal(kind).map_err(Error::io("listen for signals"));
        let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        tokio::select! {
            Err(error) = lastrites_agent::run(options, on_connect) => Err(error),
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    });
    // Dropping it would wait for a name look-up that hangs.
    runtime.shutdown_background();
    result
}

fn token(file: Option<&Path>) -> Result<Option<Token>, Error> {
    let bytes = match file {
        Some(path) => {
            let mut bytes = Vec::new();
            File::open(path)
                .and_then(|file| file.take(TOKEN_FILE_LIMIT).read_to_end(&mut bytes))
                .map_err(Error::io(format!("read the token file {}", path.display())))?;
            Some(bytes)
        }
        None => env::var_os("LASTRITES_TOKEN").filter(|text| !text.is_empty()).map(|text| text.into_encoded_bytes()),
    };
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).parse()).transpose()?)
}

fn vars(location: &Location, wait: Option<String>, timeout: Duration) -> Result<Vars, Error> {
    let Some(key) = wait else { return read_vars(location) };
    let start = Instant::now();
    loop {
        match read_vars(location) {
            Ok(vars) if vars.contains_key(&key) => return Ok(vars),
            // A boot script may well ask before the agent has first started.
            Ok(_) | Err(Error::NoVars | Error::NoStateFolder(_)) => {}
            Err(error) => return Err(error),
        }
        let Some(left) = timeout.checked_sub(start.elapsed()) else {
            return Err(Error::VarTimeout(key));
        };
        thread::sleep(left.min(VARS_POLL));
    }
}

fn fail(message: &str, code: u8, json: bool) -> ExitCode {
    if json {
        print_json(&serde_json::json!({ "error": { "message": message } }));
    }
    let _ = writeln!(io::stderr(), "error: {message}");
    code.into()
}

fn print_json(document: &impl Serialize) {
    print(&serde_json::to_string(document).expect("plain data is always JSON"));
}

/// `println!` would panic if the reader has gone.
fn print(line: &impl fmt::Display) {
    let _ = writeln!(io::stdout(), "{line}");
}
