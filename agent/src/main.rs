//! The `lastrites-agent` command: parses arguments, handles signals and prints results.

mod arguments;

use std::io::{self, Write};
use std::path::Path;
use std::pin::Pin;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use clap::Parser;
use lastrites_agent::install::{self, InstallOptions, Installed, STATE_DIR};
use lastrites_agent::link::Proxy;
use lastrites_agent::{Error, Location, RunOptions, SHIM, Status, read_vars, run_shim, shut_down, supervise};
use lastrites_protocol::metadata::NoticesFrom;
use lastrites_protocol::upgrade::instead_of_private_key;
use lastrites_protocol::{Token, Vars, limited};
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use crate::arguments::{Arguments, Command, JoinArgs, parse_shutdown_timeout};

const BAD_USAGE: u8 = 2;
const NOT_CONNECTED: u8 = 4;
/// Larger than any token. The limit makes a wrong path such as /dev/zero fail quickly.
const TOKEN_FILE_LIMIT: usize = 64 << 10;
const VARS_POLL_INTERVAL: Duration = Duration::from_millis(100);

fn main() -> ExitCode {
    lastrites_script::restrict_nss_lookups();
    if env::args_os().next().is_some_and(|name| Path::new(&name).ends_with(SHIM)) {
        return fail(&format!("cannot run {SHIM}: {}", run_shim()), BAD_USAGE, false);
    }
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            let (text, json) = (error.to_string(), env::args_os().any(|argument| argument == "--json"));
            let for_json = (error.use_stderr() && json).then(|| text.trim_start_matches("error: ").trim_end());
            return fail(instead_of_private_key(&text).or(for_json).unwrap_or_else(|| error.exit()), BAD_USAGE, json);
        }
    };
    let location = Location::from_env(arguments.state_dir);
    // True until the command has printed its one JSON document.
    let mut json = arguments.json;
    let result = match arguments.command {
        Command::Run(join_args) => run_agent(join_args, location, &mut json).map(|()| 0),
        Command::Install(_) | Command::Uninstall if location.state_dir != Path::new(STATE_DIR) => {
            return fail(
                &format!("the service always keeps its state in {STATE_DIR}: remove --state-dir"),
                BAD_USAGE,
                json,
            );
        }
        Command::Install(join_args) => install_agent(join_args, json).map(|()| 0),
        Command::Uninstall => install::uninstall().map(|packaged| {
            match (json, packaged) {
                (true, _) => print_json(&serde_json::json!({ "packaged": packaged })),
                (false, true) => {
                    print(&"The agent is stopped and its identity is removed. To remove the remaining files, remove its package.")
                }
                (false, false) => print(&"The agent is uninstalled."),
            }
            0
        }),
        Command::Shutdown { timeout, trusted_signers } => {
            let work = shut_down(location, Proxy::from_env(), trusted_signers, parse_shutdown_timeout(&timeout));
            let unless_stopped = async |stop: StopSignal| {
                tokio::select! {
                    result = work => result,
                    () = stop => Ok(()),
                }
            };
            run_as_service(unless_stopped).map(|()| 0)
        }
        Command::Status => Status::read(&location).map(|status| {
            if json {
                print_json(&status)
            } else {
                print(&status)
            }
            if status.connected { 0 } else { NOT_CONNECTED }
        }),
        Command::Vars { wait, timeout } => wait_for_vars(&location, wait, timeout).map(|vars| {
            print_json(&vars);
            0
        }),
        Command::Supervise => supervise().map(|()| 0),
    };
    result.map_or_else(|error| fail(&error.to_string(), error.exit_code(), json), ExitCode::from)
}

fn run_agent(
    JoinArgs { name, instance_id, token_file, trusted_signers, release_keys, notices, metadata_url }: JoinArgs,
    location: Location,
    json: &mut bool,
) -> Result<(), Error> {
    let options = RunOptions {
        location,
        name,
        instance_id,
        token: read_token(token_file.as_deref())?,
        proxy: Proxy::from_env(),
        trusted_signers,
        release_keys,
        notices: notices.unwrap_or(NoticesFrom::Off),
        metadata_url,
    };
    let on_connect = |status: &Status| {
        if std::mem::take(json) {
            print_json(status);
        }
    };
    run_as_service(async |stop| lastrites_agent::run(options, stop, on_connect).await)
}

fn install_agent(
    JoinArgs { name, instance_id, token_file, trusted_signers, release_keys, notices, metadata_url }: JoinArgs,
    json: bool,
) -> Result<(), Error> {
    let installed = install::install(InstallOptions {
        token: read_token(token_file.as_deref())?,
        name,
        instance_id,
        trusted_signers,
        release_keys,
        notices,
        metadata_url,
    })?;
    let Installed { binary, changed, .. } = &installed;
    let state = if *changed { "is installed and started" } else { "was already installed" };
    if json {
        print_json(&installed);
    } else {
        print(&format_args!("The agent {state}. `{} status` shows whether it has joined.", binary.display()));
    }
    Ok(())
}

/// Completes when the process receives SIGTERM or SIGINT.
type StopSignal = Pin<Box<dyn Future<Output = ()>>>;

/// Runs `work` with logging, an async runtime and signal handlers.
fn run_as_service(work: impl AsyncFnOnce(StopSignal) -> Result<(), Error>) -> Result<(), Error> {
    // A failure to write the log, for example on a full disk, must not stop the agent.
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
    let runtime =
        (tokio::runtime::Builder::new_current_thread().enable_all().build()).map_err(Error::io("start the runtime"))?;
    let result = runtime.block_on(async {
        let listen = |kind| signal(kind).map_err(Error::io("listen for signals"));
        let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        let stop = async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        work(Box::pin(stop)).await
    });
    // Dropping the runtime would wait for any DNS lookup that hangs.
    runtime.shutdown_background();
    result
}

fn read_token(file: Option<&Path>) -> Result<Option<Token>, Error> {
    let bytes = match file {
        Some(path) => {
            let bytes = limited::read_file(path, TOKEN_FILE_LIMIT)
                .map_err(Error::io(format!("read the token file {}", path.display())))?;
            Some(bytes)
        }
        None => env::var_os("LASTRITES_TOKEN").filter(|text| !text.is_empty()).map(|text| text.into_encoded_bytes()),
    };
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).parse()).transpose()?)
}

fn wait_for_vars(location: &Location, wait: Option<String>, timeout: Duration) -> Result<Vars, Error> {
    let Some(key) = wait else { return read_vars(location) };
    let start = Instant::now();
    loop {
        match read_vars(location) {
            Ok(vars) if vars.contains_key(&key) => return Ok(vars),
            // A boot script may run this before the agent's first start.
            Ok(_) | Err(Error::NoVars | Error::NoStateDir(_)) => {}
            Err(error) => return Err(error),
        }
        let Some(remaining) = timeout.checked_sub(start.elapsed()) else {
            return Err(Error::VarTimeout(key));
        };
        thread::sleep(remaining.min(VARS_POLL_INTERVAL));
    }
}

fn fail(message: &str, code: u8, json: bool) -> ExitCode {
    if json {
        print_json(&serde_json::json!({ "error": { "exit_code": code, "message": message } }));
    }
    let _ = writeln!(io::stderr(), "error: {message}");
    code.into()
}

fn print_json(document: &impl Serialize) {
    print(&serde_json::to_string(document).expect("plain data is always JSON"));
}

/// Unlike `println!`, this does not panic if the reader has closed the pipe.
fn print(line: &impl fmt::Display) {
    let _ = writeln!(io::stdout(), "{line}");
}
