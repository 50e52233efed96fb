//! Loading a file of `examples/recipes/`, and giving its scripts programs to find.

use std::path::Path;
use std::{env, fs};

use crate::machine::Machine;

pub(crate) fn recipe(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("examples/recipes");
    fs::read_to_string(folder.join(name)).expect("the recipe exists")
}

/// Steps on this machine find this script under `name`, and after it what the tests find.
#[track_caller]
pub(crate) fn put_on_path(machine: &Machine, name: &str, script: &str) {
    let site = &machine.host.site;
    site.write(format!("{name}.sh"), format!("#!/bin/sh -e\ncd '{}'\n{script}\n", site.folder().display()));
    let path = format!("PATH={}:{}\n", site.path("bin").display(), env::var("PATH").expect("there is a PATH"));
    site.write("environment", path);
    machine.sh(&format!("install -D {name}.sh bin/{name}; cat environment >/etc/environment"));
}
