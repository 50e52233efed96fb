//! Where the controller is and how to trust it, from a file and the environment.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use lastrites_model::Secret;
use lastrites_model::api::Problem;
use reqwest::Url;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use toml::de::DeTable;

const CONFIG: &str = "LASTRITES_CONFIG";
const URL: &str = "LASTRITES_URL";
const API_KEY: &str = "LASTRITES_API_KEY";
const CA_FILE: &str = "LASTRITES_CA_FILE";
const FILE_LIMIT_MIB: usize = 1;

#[derive(Debug, Clone)]
pub struct Config {
    /// With no slash at its end.
    pub(crate) url: String,
    pub(crate) api_key: Secret<String>,
    /// None to trust the system's authorities.
    pub(crate) ca: Option<Vec<CertificateDer<'static>>>,
    pub(crate) use_proxy: bool,
}

/// Settings that win over the environment and any file, such as those of a provider block.
#[derive(Debug, Clone, Default)]
pub struct Explicit {
    pub url: Option<String>,
    pub api_key: Option<Secret<String>>,
    pub ca_pem: Option<String>,
}

/// What one source says, unchecked, so that a setting which is overridden cannot fail.
#[derive(Default)]
struct Settings {
    url: Option<Given<String>>,
    api_key: Option<Given<String>>,
    ca: Option<Given<Ca>>,
}

struct Given<T> {
    value: T,
    /// The variable, or the key and its file.
    by: String,
}

enum Ca {
    Pem(String),
    File(PathBuf),
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

impl Config {
    /// The variables that override a file.
    pub const OVERRIDES: [&str; 3] = [URL, API_KEY, CA_FILE];

    /// Reads `LASTRITES_CONFIG` or the user's own file, and lays the environment over it.
    pub fn load() -> Result<Self, Problem> {
        Self::load_under(Explicit::default())
    }

    /// As [`Self::load`], with `explicit` laid over it all.
    pub fn load_under(explicit: Explicit) -> Result<Self, Problem> {
        let given = |name: &str, value| Given { value, by: format!("`{name}`") };
        let explicit = Settings {
            url: explicit.url.map(|url| given("url", url)),
            api_key: explicit.api_key.map(|key| given("api_key", key.expose().clone())),
            ca: explicit.ca_pem.map(|pem| Given { value: Ca::Pem(pem), by: "`ca_pem`".to_owned() }),
        };
        if explicit.url.is_some() && explicit.api_key.is_some() && explicit.ca.is_some() {
            return explicit.check();
        }
        explicit.over(Settings::from_environment(&|name| std::env::var_os(name))?).check()
    }

    /// Reads a controller's own `admin.toml` on its own host: no variable counts, nor any proxy.
    pub fn local(file: &Path) -> Result<Self, Problem> {
        Ok(Self { use_proxy: false, ..Settings::from_file(file)?.check()? })
    }
}

impl Settings {
    fn over(self, below: Self) -> Self {
        Self { url: self.url.or(below.url), api_key: self.api_key.or(below.api_key), ca: self.ca.or(below.ca) }
    }

    /// The variables, over the file that they name or the user's own.
    fn from_environment(env: Environment<'_>) -> Result<Self, Problem> {
        let set = |name: &str| env(name).filter(|value| !value.is_empty());
        // An empty variable is most often a script's mistake. Falling back on the user's own file
        // would aim that script at a controller that it never named.
        let blanked = [CONFIG, URL].into_iter().any(|name| env(name).is_some_and(|value| value.is_empty()));
        let own_file = || {
            let folder = set("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
            let folder = folder.or_else(|| Some(Path::new(&set("HOME")?).join(".config")))?;
            Some(folder.join("lastrites/config.toml")).filter(|file| !blanked && file.exists())
        };
        let file = match set(CONFIG).map(PathBuf::from).or_else(own_file) {
            Some(file) => Self::from_file(&file)?,
            None => Self::default(),
        };
        let text = |name: &str| set(name).map(|value| Given { value: value.to_string_lossy().into(), by: name.into() });
        let ca = set(CA_FILE).map(|path| Given { value: Ca::File(path.into()), by: CA_FILE.into() });
        Ok(Self { url: text(URL), api_key: text(API_KEY), ca }.over(file))
    }

    /// No error quotes a value or a line, since any of them may be the key.
    fn from_file(path: &Path) -> Result<Self, Problem> {
        let file = path.display();
        let text = read_text(path).map_err(|why| {
            Problem::invalid(format!("cannot read the configuration {file}: {why}"))
                .hint("`lastrites serve` writes one on its first start: admin.toml in its data folder.")
        })?;
        let mistake = |at: usize, what: &str| {
            let line = 1 + text.bytes().take(at).filter(|byte| *byte == b'\n').count();
            Problem::invalid(format!("{file}:{line}: {what}"))
                .hint("The file takes `url`, `api_key`, and `ca_pem` or `ca_file`, each a string in quotes.")
        };
        let table =
            DeTable::parse(&text).map_err(|error| mistake(error.span().map_or(0, |at| at.start), error.message()))?;

        let mut settings = Self::default();
        for (key, value) in table.get_ref() {
            let (name, at): (&str, _) = (key.get_ref(), key.span().start);
            let by = format!("`{name}` in {file}");
            let string = || {
                let string = value.get_ref().as_str().map(str::to_owned);
                string.ok_or_else(|| mistake(at, &format!("`{name}` must be a string")))
            };
            match name {
                "url" => settings.url = Some(Given { value: string()?, by }),
                "api_key" => settings.api_key = Some(Given { value: string()?, by }),
                "ca_pem" | "ca_file" if settings.ca.is_some() => {
                    return Err(mistake(at, "`ca_pem` and `ca_file` exclude each other"));
                }
                "ca_pem" => settings.ca = Some(Given { value: Ca::Pem(string()?), by }),
                "ca_file" => {
                    let folder = path.parent().unwrap_or(Path::new(""));
                    settings.ca = Some(Given { value: Ca::File(folder.join(string()?)), by });
                }
                _ if name.len() <= 20 => return Err(mistake(at, &format!("unknown key `{name}`"))),
                _ => return Err(mistake(at, "unknown key")),
            }
        }
        Ok(settings)
    }

    fn check(self) -> Result<Config, Problem> {
        let url = self.url.ok_or_else(|| {
            Problem::invalid("no controller is configured").hint(format!(
                "Set {CONFIG} to the admin.toml in the controller's data folder, or set {URL}, {API_KEY} and {CA_FILE}."
            ))
        })?;
        let url = url.check(parse_url)?;
        let api_key = self.api_key.ok_or_else(|| {
            Problem::invalid(format!("no API key is configured for {url}"))
                .hint(format!("Set {API_KEY}, or `api_key` in the file that {CONFIG} names."))
        })?;
        let api_key = api_key.check(parse_api_key)?;
        Ok(Config { url, api_key, ca: self.ca.map(|ca| ca.check(read_ca)).transpose()?, use_proxy: true })
    }
}

impl<T> Given<T> {
    fn check<U>(self, check: fn(T) -> Result<U, String>) -> Result<U, Problem> {
        check(self.value).map_err(|why| Problem::invalid(format!("{}: {why}", self.by)))
    }
}

fn parse_url(text: String) -> Result<String, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| url.scheme() == "https");
    let url = url.ok_or("expected an https address, such as https://lastrites.example.com:7422")?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        return Err("the address may hold no user, password, query or fragment".to_owned());
    }
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

fn parse_api_key(text: String) -> Result<Secret<String>, String> {
    match text.trim() {
        "" => Err("the key is empty".to_owned()),
        key if key.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Secret::new(key.to_owned())),
        _ => Err("the key holds a space or another character that no key has".to_owned()),
    }
}

fn read_ca(ca: Ca) -> Result<Vec<CertificateDer<'static>>, String> {
    let pem = match ca {
        Ca::Pem(pem) => pem,
        Ca::File(path) => read_text(&path).map_err(|why| format!("cannot read {}: {why}", path.display()))?,
    };
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let sound = |certificate: &CertificateDer<'_>| RootCertStore::empty().add(certificate.clone()).is_ok();
    match certificates {
        Ok(list) if list.is_empty() => Err("it holds no certificate in PEM form".to_owned()),
        Ok(list) if list.iter().all(sound) => Ok(list),
        _ => Err("it holds a damaged certificate".to_owned()),
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    lastrites_model::read_text(File::open(path)?, FILE_LIMIT_MIB)
}

#[cfg(test)]
mod tests;
