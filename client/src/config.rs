//! Loads the controller's address, the API key, the CA and the namespace from a file and the environment.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use lastrites_model::Secret;
use lastrites_model::api::{NamespaceName, Problem};
use reqwest::Url;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use toml::de::DeTable;

use crate::id_token::TokenSource;

const CONFIG: &str = "LASTRITES_CONFIG";
const URL: &str = "LASTRITES_URL";
const API_KEY: &str = "LASTRITES_API_KEY";
const CA_FILE: &str = "LASTRITES_CA_FILE";
const NAMESPACE: &str = "LASTRITES_NAMESPACE";
const FILE_LIMIT_MIB: usize = 1;

#[derive(Debug, Clone)]
pub struct Config {
    /// Has no trailing slash.
    pub(crate) url: String,
    pub(crate) credential: Credential,
    /// None means that the system's CAs are trusted.
    pub(crate) ca: Option<Vec<CertificateDer<'static>>>,
    /// None means the namespace that the API key belongs to.
    pub(crate) namespace: Option<NamespaceName>,
    pub(crate) use_proxy: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Credential {
    ApiKey(Secret<String>),
    IdToken(TokenSource),
}

/// Settings that override the environment and the file, such as those of a provider block.
#[derive(Debug, Clone, Default)]
pub struct ConfigOverrides {
    pub url: Option<String>,
    pub api_key: Option<Secret<String>>,
    pub ca_pem: Option<String>,
    pub namespace: Option<String>,
}

/// The settings from one source. They are not validated yet, so that an overridden setting cannot cause an error.
#[derive(Default)]
struct Layer {
    url: Option<Setting<String>>,
    api_key: Option<Setting<String>>,
    ca: Option<Setting<Ca>>,
    namespace: Option<Setting<String>>,
}

struct Setting<T> {
    value: T,
    /// The variable, or the key and its file. Used in error messages.
    origin: String,
}

enum Ca {
    Pem(String),
    File(PathBuf),
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

impl Config {
    /// The environment variables that override the file.
    pub const ENV_OVERRIDES: [&str; 4] = [URL, API_KEY, CA_FILE, NAMESPACE];
    pub const NAMESPACE_VARIABLE: &str = NAMESPACE;

    /// Reads the file that `LASTRITES_CONFIG` names, or else the default file. Environment variables override it, and
    /// `overrides` take precedence over both.
    pub fn load_with_overrides(overrides: ConfigOverrides) -> Result<Self, Problem> {
        let setting = |name: &str, value| Setting { value, origin: format!("`{name}`") };
        let overrides = Layer {
            url: overrides.url.map(|url| setting("url", url)),
            api_key: overrides.api_key.map(|key| setting("api_key", key.expose().clone())),
            ca: overrides.ca_pem.map(|pem| Setting { value: Ca::Pem(pem), origin: "`ca_pem`".to_owned() }),
            namespace: overrides.namespace.map(|namespace| setting("namespace", namespace)),
        };
        let env = |name: &str| std::env::var_os(name);
        if overrides.url.is_some() && overrides.api_key.is_some() && overrides.ca.is_some() {
            return overrides.over(Layer { namespace: namespace_variable(&env), ..Layer::default() }).check(&env);
        }
        overrides.over(Layer::from_environment(&env)?).check(&env)
    }

    /// The text of a configuration file that has this configuration's URL and CA, and no other of its settings.
    pub(crate) fn file_for(&self, api_key: &Secret<String>, namespace: &NamespaceName) -> Secret<String> {
        let line = |name: &str, value: &str| format!("{name} = {}\n", toml::Value::from(value));
        // Encode the certificates again, because the file that they came from may also contain a private key.
        let encode = |der: &CertificateDer<'_>| {
            let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
            pem::encode_config(&pem::Pem::new("CERTIFICATE", der.to_vec()), config)
        };
        let mut text = line("url", &self.url) + &line("api_key", api_key.expose());
        text.extend((!namespace.is_default()).then(|| line("namespace", namespace.as_str())));
        text.extend(self.ca.as_ref().map(|ca| line("ca_pem", &ca.iter().map(encode).collect::<String>())));
        Secret::new(text)
    }

    /// Reads a controller's `admin.toml` on the controller's host. Ignores all environment variables, including
    /// proxies.
    pub fn local(file: &Path) -> Result<Self, Problem> {
        Ok(Self { use_proxy: false, ..Layer::from_file(file)?.check(&|_| None)? })
    }
}

impl Layer {
    fn over(self, below: Self) -> Self {
        Self {
            url: self.url.or(below.url),
            api_key: self.api_key.or(below.api_key),
            ca: self.ca.or(below.ca),
            namespace: self.namespace.or(below.namespace),
        }
    }

    /// Reads the file, and overrides it with the environment variables.
    fn from_environment(env: Environment<'_>) -> Result<Self, Problem> {
        let set = |name: &str| env(name).filter(|value| !value.is_empty());
        // An empty variable is usually a bug in a script. Falling back to the default file would point that
        // script at a controller that it never named.
        let is_blank = [CONFIG, URL].into_iter().any(|name| env(name).is_some_and(|value| value.is_empty()));
        let default_file = || {
            let directory = set("XDG_CONFIG_HOME").map(PathBuf::from).filter(|directory| directory.is_absolute());
            let directory = directory.or_else(|| Some(Path::new(&set("HOME")?).join(".config")))?;
            Some(directory.join("lastrites/config.toml")).filter(|file| !is_blank && file.exists())
        };
        let file = match set(CONFIG).map(PathBuf::from).or_else(default_file) {
            Some(file) => Self::from_file(&file)?,
            None => Self::default(),
        };
        let text =
            |name: &str| set(name).map(|value| Setting { value: value.to_string_lossy().into(), origin: name.into() });
        let ca = set(CA_FILE).map(|path| Setting { value: Ca::File(path.into()), origin: CA_FILE.into() });
        Ok(Self { url: text(URL), api_key: text(API_KEY), ca, namespace: namespace_variable(env) }.over(file))
    }

    /// Errors never quote a value or a line, because either may contain the API key.
    fn from_file(path: &Path) -> Result<Self, Problem> {
        let file = path.display();
        let text = read_text(path).map_err(|why| {
            Problem::invalid(format!("cannot read the configuration {file}: {why}"))
                .hint("`lastrites serve` writes one on its first start: admin.toml in its data directory.")
        })?;
        let error_at = |at: usize, what: &str| {
            let line = 1 + text.bytes().take(at).filter(|byte| *byte == b'\n').count();
            Problem::invalid(format!("{file}:{line}: {what}")).hint(
                "The file takes `url`, `api_key`, `namespace`, and `ca_pem` or `ca_file`, each a string in quotes.",
            )
        };
        let table =
            DeTable::parse(&text).map_err(|error| error_at(error.span().map_or(0, |at| at.start), error.message()))?;

        let mut settings = Self::default();
        for (key, value) in table.get_ref() {
            let (name, at): (&str, _) = (key.get_ref(), key.span().start);
            let origin = format!("`{name}` in {file}");
            let string = || {
                let string = value.get_ref().as_str().map(str::to_owned);
                string.ok_or_else(|| error_at(at, &format!("`{name}` must be a string")))
            };
            match name {
                "url" => settings.url = Some(Setting { value: string()?, origin }),
                "api_key" => settings.api_key = Some(Setting { value: string()?, origin }),
                "namespace" => settings.namespace = Some(Setting { value: string()?, origin }),
                "ca_pem" | "ca_file" if settings.ca.is_some() => {
                    return Err(error_at(at, "`ca_pem` and `ca_file` cannot both be set"));
                }
                "ca_pem" => settings.ca = Some(Setting { value: Ca::Pem(string()?), origin }),
                "ca_file" => {
                    let directory = path.parent().unwrap_or(Path::new(""));
                    settings.ca = Some(Setting { value: Ca::File(directory.join(string()?)), origin });
                }
                _ if name.len() <= 20 => return Err(error_at(at, &format!("unknown key `{name}`"))),
                _ => return Err(error_at(at, "unknown key")),
            }
        }
        Ok(settings)
    }

    fn check(self, env: Environment<'_>) -> Result<Config, Problem> {
        let url = self.url.ok_or_else(|| {
            Problem::invalid("no controller is configured").hint(format!(
                "Set {CONFIG} to the admin.toml in the controller's data directory, or set {URL}, {API_KEY} and \
                 {CA_FILE}."
            ))
        })?;
        let url = url.check(parse_url)?;
        let credential = match self.api_key {
            Some(api_key) => Credential::ApiKey(api_key.check(parse_api_key)?),
            None => Credential::IdToken(TokenSource::find(env, &url).ok_or_else(|| {
                Problem::invalid(format!("no API key is configured for {url}")).hint(format!(
                    "Set {API_KEY}, or `api_key` in the file that {CONFIG} names. A CI job can use its ID token: \
                     on GitHub it needs `id-token: write`, on HCP Terraform \
                     TFC_WORKLOAD_IDENTITY_AUDIENCE_LASTRITES, and elsewhere LASTRITES_ID_TOKEN."
                ))
            })?),
        };
        let parse_namespace = |Setting { value, origin }: Setting<String>| match value.trim() {
            "" => Err(Problem::invalid(format!("{origin} is empty: is a variable unset?"))
                .hint("Name a namespace. To use the one that the API key belongs to, remove the setting.")),
            name => name.parse().map_err(|why| Problem::invalid(format!("{origin}: {why}"))),
        };
        let namespace = self.namespace.map(parse_namespace).transpose()?;
        Ok(Config { url, credential, ca: self.ca.map(|ca| ca.check(read_ca)).transpose()?, namespace, use_proxy: true })
    }
}

/// An empty value does not count as unset, because a broken script would then reach a node of the same name in
/// another namespace.
fn namespace_variable(env: Environment<'_>) -> Option<Setting<String>> {
    env(NAMESPACE).map(|value| Setting { value: value.to_string_lossy().into(), origin: NAMESPACE.into() })
}

impl<T> Setting<T> {
    fn check<U>(self, check: fn(T) -> Result<U, String>) -> Result<U, Problem> {
        check(self.value).map_err(|why| {
            Problem::invalid(format!("{}: {why}", self.origin))
                .hint("The admin.toml in the controller's data directory shows a valid value for each setting.")
        })
    }
}

fn parse_url(text: String) -> Result<String, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| url.scheme() == "https");
    let url = url.ok_or("expected an https address, such as https://lastrites.example.com:7422")?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        return Err("the address must contain no user, password, query or fragment".to_owned());
    }
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

fn parse_api_key(text: String) -> Result<Secret<String>, String> {
    match text.trim() {
        "" => Err("the key is empty".to_owned()),
        key if key.starts_with("eyJ") => Err("it is an ID token, which belongs in LASTRITES_ID_TOKEN".to_owned()),
        key if key.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Secret::new(key.to_owned())),
        _ => Err("the key contains a space or another invalid character".to_owned()),
    }
}

fn read_ca(ca: Ca) -> Result<Vec<CertificateDer<'static>>, String> {
    let pem = match ca {
        Ca::Pem(pem) => pem,
        Ca::File(path) => read_text(&path).map_err(|why| format!("cannot read {}: {why}", path.display()))?,
    };
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let is_valid = |certificate: &CertificateDer<'_>| RootCertStore::empty().add(certificate.clone()).is_ok();
    match certificates {
        Ok(list) if list.is_empty() => Err("it contains no certificate in PEM format".to_owned()),
        Ok(list) if list.iter().all(is_valid) => Ok(list),
        _ => Err("it contains a damaged certificate".to_owned()),
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    lastrites_model::read_text(File::open(path)?, FILE_LIMIT_MIB)
}

#[cfg(test)]
mod tests;
