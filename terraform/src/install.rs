//! Copies the provider into a local filesystem mirror, where `terraform init` finds it without a registry.

use std::env::{
    self,
    consts::{ARCH, OS},
};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use lastrites_model::api::Problem;
use serde::Serialize;
use tempfile::NamedTempFile;

/// The provider's source address in `required_providers`. No registry exists under `.local`.
pub const SOURCE: &str = "terraform.local/lastrites/lastrites";
const PROGRAM: &str = "terraform-provider-lastrites";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The mirror that Terraform searches in a configuration's own directory.
const VENDORED: &str = "terraform.d/plugins";

pub struct Installed {
    /// An absolute path, like `path`.
    pub mirror: PathBuf,
    pub path: PathBuf,
    pub version: &'static str,
    /// In Terraform's notation, such as `linux_amd64`.
    pub platform: String,
    pub result: Change,
    /// Reasons why `init` may not search the mirror, each with its fix.
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    Added,
    Unchanged,
    /// Another build of this version was installed, and lock files have the checksum of that build.
    Replaced,
    /// Other versions are installed, and lock files still pin them.
    Upgraded,
}

/// Installs the provider that came with the running program, in `dir` or else in the user's default mirror.
pub fn install(dir: Option<&Path>) -> Result<Installed, Problem> {
    let program = read_provider()?;
    let implied = implied_mirror();
    let mirror = dir.or(implied.as_deref()).ok_or_else(|| {
        Problem::invalid("HOME is not set, so there is no default directory to install the provider in")
            .hint(format!("In the configuration's directory, run this command with `--dir {VENDORED}`."))
    })?;
    let cannot = |error: io::Error| {
        Problem::invalid(format!("cannot install the provider in {}: {error}", mirror.display()))
            .hint("Choose another directory with `--dir DIR`.")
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
    // A checkout or an archive may have dropped the executable bit.
    if change != Change::Unchanged || !is_runnable(&path) {
        fs::create_dir_all(release.join(&platform))
            .and_then(|()| write_executable(&program, &release, &path))
            .map_err(cannot)?;
    }
    let is_searched = Some(&mirror) == implied.as_ref() || mirror.ends_with(VENDORED);
    let warnings = search_warnings(&mirror, is_searched);
    Ok(Installed { mirror, path, version: VERSION, platform, result: change, warnings })
}

fn read_provider() -> Result<Vec<u8>, Problem> {
    let own = env::current_exe().map_err(|error| {
        Problem::invalid(format!("cannot find this program's path: {error}")).hint("Check that /proc is mounted.")
    })?;
    // The deb and the rpm install the provider at the second path.
    let paths = [own.with_file_name(PROGRAM), own.with_file_name("../lib/lastrites").join(PROGRAM)];
    let found = paths.iter().find(|file| file.is_file()).ok_or_else(|| {
        Problem::invalid(format!("{PROGRAM} is not beside {}", own.display()))
            .hint("Install the package lastrites-terraform in the same way as lastrites. `cargo build` builds both.")
    })?;
    fs::read(found).map_err(|error| {
        Problem::invalid(format!("cannot read {}: {error}", found.display())).hint("Check the file's permissions.")
    })
}

/// The temporary file is outside the provider's own directory, because a lock file's checksum covers everything in that
/// directory.
fn write_executable(program: &[u8], staging: &Path, path: &Path) -> io::Result<()> {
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
    format!("{}_{arch}", if OS == "macos" { "darwin" } else { OS })
}

fn implied_mirror() -> Option<PathBuf> {
    let home = variable("HOME")?;
    // If ~/.terraform.d exists, OpenTofu reads it instead of its XDG directories. Creating it would hide the user's
    // credentials and mirrors. Both programs also search the XDG directory below.
    let has_xdg = |name| variable(name).is_some_and(|directory| directory.join("opentofu").is_dir());
    if !home.join(".terraform.d").exists() && (has_xdg("XDG_CONFIG_HOME") || has_xdg("XDG_DATA_HOME")) {
        let data = variable("XDG_DATA_HOME").unwrap_or_else(|| home.join(".local/share"));
        return Some(data.join("terraform/plugins"));
    }
    Some(home.join(".terraform.d/plugins"))
}

/// With a `provider_installation` block, `init` searches only what the block lists.
fn search_warnings(mirror: &Path, is_searched: bool) -> Vec<String> {
    let directory = mirror.to_string_lossy();
    let blocks: Vec<_> = (cli_configs().into_iter())
        .filter_map(|file| Some((uncommented(&fs::read_to_string(&file).ok()?), file)))
        .filter(|(text, _)| text.contains("provider_installation"))
        .collect();
    if blocks.is_empty() && !is_searched {
        return vec![format!(
            "Terraform does not search {directory} by default. Run `terraform init` with -plugin-dir={directory}, \
             which must then contain every provider, or list it as a filesystem_mirror in the CLI configuration."
        )];
    }
    let lists_it = |text: &str| ["\"", "/\""].iter().any(|end| text.contains(&format!("\"{directory}{end}")));
    let hiding = blocks.iter().filter(|(text, _)| !lists_it(text)).map(|(_, file)| {
        format!(
            "{} has a provider_installation block, so `init` will not look in {directory}. Add this to the block:\n  \
             filesystem_mirror {{\n    path    = {directory:?}\n    include = [\"{SOURCE}\"]\n  }}\n\
             and `exclude = [\"{SOURCE}\"]` to its other methods.",
            file.display()
        )
    });
    hiding.collect()
}

/// The files from which Terraform or OpenTofu may read its CLI configuration.
fn cli_configs() -> Vec<PathBuf> {
    if let Some(only) = variable("TF_CLI_CONFIG_FILE").or_else(|| variable("TERRAFORM_CONFIG")) {
        return vec![only];
    }
    let Some(home) = variable("HOME") else { return Vec::new() };
    let xdg = variable("XDG_CONFIG_HOME").map(|directory| directory.join("opentofu"));
    let mut files = vec![home.join(".terraformrc"), home.join(".tofurc")];
    files.extend(xdg.iter().map(|directory| directory.join("tofurc")));
    let is_config = |file: &PathBuf| [".tfrc", ".tfrc.json"].iter().any(|end| file.to_string_lossy().ends_with(end));
    for directory in xdg.into_iter().chain([home.join(".terraform.d")]) {
        files.extend(entries(&directory).filter(is_config));
    }
    files
}

fn uncommented(text: &str) -> String {
    text.lines().filter(|line| !["#", "//"].iter().any(|prefix| line.trim_start().starts_with(prefix))).collect()
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_runnable(file: &Path) -> bool {
    file.metadata().is_ok_and(|it| it.permissions().mode() & 0o100 != 0)
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
