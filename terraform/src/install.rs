//! Copies the provider into a local mirror: a folder where `terraform init` finds it with no registry.

use std::env::{self, consts::ARCH};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use lastrites_model::api::Problem;
use serde::Serialize;
use tempfile::NamedTempFile;

/// What `required_providers` calls it. No registry answers under `.local`.
pub const SOURCE: &str = "terraform.local/lastrites/lastrites";
const PROGRAM: &str = "terraform-provider-lastrites";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The mirror that Terraform searches in a configuration's own folder.
const VENDORED: &str = "terraform.d/plugins";

pub struct Installed {
    /// Absolute, as is `path`.
    pub mirror: PathBuf,
    pub path: PathBuf,
    pub version: &'static str,
    /// As Terraform spells it, such as `linux_amd64`.
    pub platform: String,
    pub result: Change,
    /// Why `init` may not look there, each with its remedy.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    Added,
    Unchanged,
    /// Another build of this version was there, and lock files have its checksum.
    Replaced,
    /// Other versions are there, and lock files keep to them.
    Upgraded,
}

/// Installs the provider that came with the running program, in `dir` or else in the user's own mirror.
pub fn install(dir: Option<&Path>) -> Result<Installed, Problem> {
    let program = read_provider()?;
    let implied = implied_mirror();
    let mirror = dir.or(implied.as_deref()).ok_or_else(|| {
        Problem::invalid("HOME is not set, so there is no folder of yours that Terraform searches")
            .hint(format!("In the configuration's folder, give `--dir {VENDORED}`."))
    })?;
    let cannot = |error: io::Error| {
        Problem::invalid(format!("cannot install the provider in {}: {error}", mirror.display()))
            .hint("`--dir DIR` takes another folder.")
    };
    let mirror = path::absolute(mirror).map_err(cannot)?;
    let platform = platform();
    let versions = mirror.join(SOURCE);
    let release = versions.join(VERSION);
    let path = release.join(&platform).join(format!("{PROGRAM}_v{VERSION}"));

    let change = match fs::read(&path) {
        Ok(old) if old == program => Change::Unchanged,
        Ok(_) => Change::Replaced,
        Err(_) if entries(&versions).any(|other| other != release && other.join(&platform).is_dir()) => {
            Change::Upgraded
        }
        Err(_) => Change::Added,
    };
    // A checkout or an archive may have dropped its mode.
    if change != Change::Unchanged || !is_runnable(&path) {
        fs::create_dir_all(release.join(&platform)).and_then(|()| put(&program, &release, &path)).map_err(cannot)?;
    }
    let is_searched = Some(&mirror) == implied.as_ref() || mirror.ends_with(VENDORED);
    let warnings = doubts(&mirror, is_searched);
    Ok(Installed { mirror, path, version: VERSION, platform, result: change, warnings })
}

fn read_provider() -> Result<Vec<u8>, Problem> {
    let own = env::current_exe().map_err(|error| Problem::invalid(format!("cannot find this program: {error}")))?;
    // The second is where the deb and the rpm have it.
    let places = [own.with_file_name(PROGRAM), own.with_file_name("../lib/lastrites").join(PROGRAM)];
    let found = places.iter().find(|file| file.is_file()).ok_or_else(|| {
        Problem::invalid(format!("{PROGRAM} is not beside {}", own.display()))
            .hint("Install the package lastrites-terraform as you installed lastrites; `cargo build` builds both.")
    })?;
    fs::read(found).map_err(|error| Problem::invalid(format!("cannot read {}: {error}", found.display())))
}

/// Staged outside the file's own folder, since a lock file's checksum covers all that is in there.
fn put(program: &[u8], staging: &Path, path: &Path) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(staging)?;
    file.write_all(program)?;
    file.as_file().set_permissions(Permissions::from_mode(0o755))?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

fn platform() -> String {
    let arch = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        same => same,
    };
    format!("linux_{arch}")
}

fn implied_mirror() -> Option<PathBuf> {
    let home = variable("HOME")?;
    // Once ~/.terraform.d exists, OpenTofu reads it in place of its XDG folders, and so would lose its
    // credentials and mirrors. Both programs search the other folder too.
    let has_xdg = |name| variable(name).is_some_and(|folder| folder.join("opentofu").is_dir());
    if !home.join(".terraform.d").exists() && (has_xdg("XDG_CONFIG_HOME") || has_xdg("XDG_DATA_HOME")) {
        let data = variable("XDG_DATA_HOME").unwrap_or_else(|| home.join(".local/share"));
        return Some(data.join("terraform/plugins"));
    }
    Some(home.join(".terraform.d/plugins"))
}

/// With a `provider_installation` block, `init` searches only what the block lists.
fn doubts(mirror: &Path, is_searched: bool) -> Vec<String> {
    let folder = mirror.to_string_lossy();
    let blocks: Vec<_> = (cli_configs().into_iter())
        .filter_map(|file| Some((uncommented(&fs::read_to_string(&file).ok()?), file)))
        .filter(|(text, _)| text.contains("provider_installation"))
        .collect();
    if blocks.is_empty() && !is_searched {
        return vec![format!(
            "Terraform does not search {folder} by itself. Give `terraform init` -plugin-dir={folder}, \
             which must then hold every provider, or list it as a filesystem_mirror in the CLI configuration."
        )];
    }
    let lists_it = |text: &str| ["\"", "/\""].iter().any(|end| text.contains(&format!("\"{folder}{end}")));
    let hiding = blocks.iter().filter(|(text, _)| !lists_it(text)).map(|(_, file)| {
        format!(
            "{} has a provider_installation block, so `init` will not look in {folder}. Add this to the block:\n  \
             filesystem_mirror {{\n    path    = {folder:?}\n    include = [\"{SOURCE}\"]\n  }}\n\
             and `exclude = [\"{SOURCE}\"]` to its other methods.",
            file.display()
        )
    });
    hiding.collect()
}

/// The files that Terraform or OpenTofu may take its own settings from.
fn cli_configs() -> Vec<PathBuf> {
    if let Some(only) = variable("TF_CLI_CONFIG_FILE").or_else(|| variable("TERRAFORM_CONFIG")) {
        return vec![only];
    }
    let Some(home) = variable("HOME") else { return Vec::new() };
    let xdg = variable("XDG_CONFIG_HOME").map(|folder| folder.join("opentofu"));
    let mut files = vec![home.join(".terraformrc"), home.join(".tofurc")];
    files.extend(xdg.iter().map(|folder| folder.join("tofurc")));
    let is_config = |file: &PathBuf| [".tfrc", ".tfrc.json"].iter().any(|end| file.to_string_lossy().ends_with(end));
    for folder in xdg.into_iter().chain([home.join(".terraform.d")]) {
        files.extend(entries(&folder).filter(is_config));
    }
    files
}

fn uncommented(text: &str) -> String {
    text.lines().filter(|line| !["#", "//"].iter().any(|mark| line.trim_start().starts_with(mark))).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_runnable(file: &Path) -> bool {
    file.metadata().is_ok_and(|it| it.permissions().mode() & 0o100 != 0)
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
