//! Reads a file of `examples/recipes/`, and installs stand-ins for the programs that its scripts call.

use std::path::Path;
use std::{env, fs};

use crate::machine::Machine;

pub(crate) fn recipe(name: &str) -> String {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("examples/recipes");
    fs::read_to_string(directory.join(name)).expect("the recipe exists")
}

/// Installs `script` as the program `name`, first on the `PATH` of steps on this machine.
#[track_caller]
pub(crate) fn put_on_path(machine: &Machine, name: &str, script: &str) {
    let site = &machine.host.site;
    site.write(format!("{name}.sh"), format!("#!/bin/sh -e\ncd '{}'\n{script}\n", site.dir().display()));
    let path = format!("PATH={}:{}\n", site.path("bin").display(), env::var("PATH").expect("there is a PATH"));
    site.write("environment", path);
    machine.sh(&format!("install -D {name}.sh bin/{name}; cat environment >/etc/environment"));
}
