//! An OpenID Connect issuer on loopback, and stand-ins for the CI services that hand out its tokens.

use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use lastrites_protocol::random_id;
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair, RSA_PKCS1_SHA256, RsaKeyPair, RsaPublicKeyComponents,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};

use crate::mock_server::UNPOISONED;
use crate::{Cli, MockServer, Site, status};

pub struct IssuerKey {
    pub id: String,
    pair: Pair,
}

enum Pair {
    Ec(EcdsaKeyPair),
    Rsa(RsaKeyPair),
}

pub struct Issuer {
    pub url: String,
    pub key: Arc<IssuerKey>,
    pub server: MockServer,
    published: Arc<Mutex<Vec<Value>>>,
    site: Site,
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

impl IssuerKey {
    pub fn random() -> Self {
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let key = EcdsaKeyPair::generate_pkcs8(algorithm, &random).expect("there is randomness");
        let pair = EcdsaKeyPair::from_pkcs8(algorithm, key.as_ref(), &random).expect("it is valid");
        Self { id: random_id("key"), pair: Pair::Ec(pair) }
    }

    /// Needs `openssl`.
    pub fn rsa(site: &Site) -> Self {
        let make = "openssl genrsa 2048 | openssl pkcs8 -topk8 -nocrypt -outform DER -out issuer.der";
        site.host().spawn("sh", ["-c", make]).wait().exits(0);
        let pair = RsaKeyPair::from_pkcs8(&std::fs::read(site.path("issuer.der")).expect("it was written"));
        Self { id: random_id("key"), pair: Pair::Rsa(pair.expect("it is valid")) }
    }

    pub fn sign(&self, claims: &Value) -> String {
        let header = json!({ "alg": self.public()["alg"], "kid": self.id, "typ": "JWT" });
        let (signed, random) =
            (format!("{}.{}", encode(header.to_string()), encode(claims.to_string())), SystemRandom::new());
        let signature = match &self.pair {
            Pair::Ec(pair) => encode(pair.sign(&random, signed.as_bytes()).expect("it signs")),
            Pair::Rsa(pair) => {
                let mut signature = vec![0; pair.public().modulus_len()];
                pair.sign(&RSA_PKCS1_SHA256, &random, signed.as_bytes(), &mut signature).expect("it signs");
                encode(signature)
            }
        };
        format!("{signed}.{signature}")
    }

    /// As a JSON Web Key.
    pub fn public(&self) -> Value {
        match &self.pair {
            Pair::Ec(pair) => {
                let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
                json!({ "kty": "EC", "crv": "P-256", "alg": "ES256", "kid": self.id, "x": encode(x), "y": encode(y) })
            }
            Pair::Rsa(pair) => {
                let RsaPublicKeyComponents::<Vec<u8>> { n, e } = pair.public().into();
                json!({ "kty": "RSA", "alg": "RS256", "use": "sig", "kid": self.id, "n": encode(n), "e": encode(e) })
            }
        }
    }
}

impl Issuer {
    /// Writes its certificate to `issuer.pem` in the site.
    pub fn start(site: &Site, key: IssuerKey) -> Self {
        let (address, published) = (site.address(), Arc::new(Mutex::new(vec![key.public()])));
        let url = format!("https://{address}/tenant");
        let (discovery, keys) =
            (json!({ "issuer": url, "jwks_uri": format!("https://{address}/keys") }), published.clone());
        let server = MockServer::start(address, move |request, _| match request.line.as_str() {
            "GET /tenant/.well-known/openid-configuration" => Some(("200 OK".into(), discovery.to_string())),
            "GET /keys" => Some(("200 OK".into(), json!({ "keys": *keys.lock().expect(UNPOISONED) }).to_string())),
            _ => status(404),
        });
        let certified = rcgen::generate_simple_self_signed([address.ip().to_string()]).expect("it is generated");
        site.write("issuer.pem", certified.cert.pem());
        let builder = ServerConfig::builder_with_provider(lastrites_protocol::tls_provider().into());
        let builder = builder.with_safe_default_protocol_versions().expect("they are supported").with_no_client_auth();
        let private = PrivateKeyDer::Pkcs8(certified.signing_key.serialize_der().into());
        server.use_tls(builder.with_single_cert(vec![certified.cert.into()], private).expect("they match"));
        Self { url, key: Arc::new(key), server, published, site: site.clone() }
    }

    pub fn publish(&self, keys: Vec<Value>) {
        *self.published.lock().expect(UNPOISONED) = keys;
    }

    /// These claims, and the usual ones unless they are among them. The token expires in `seconds`.
    pub fn claims(&self, audience: &str, seconds: i64, own: Value) -> Value {
        let now = SystemTime::UNIX_EPOCH.elapsed().expect("it is after 1970").as_secs().cast_signed();
        let mut claims =
            json!({ "iss": self.url, "aud": audience, "sub": "job", "exp": now + seconds, "jti": random_id("jwt") });
        own.as_object().into_iter().flatten().for_each(|(name, value)| claims[name] = value.clone());
        claims
    }

    /// Gives `cli` the variables of a GitHub Actions job that has these claims.
    pub fn github_job(&self, cli: &Cli, own: Value) -> (Cli, MockServer) {
        let (address, key, claims) = (self.site.address(), self.key.clone(), self.claims("", 300, own));
        let runner = MockServer::start(address, move |request, _| {
            let Some(query) = request.line.strip_prefix("GET /token?api-version=2.0&") else { return status(404) };
            if request.header("authorization") != Some("Bearer request-token") {
                return status(401);
            }
            let mut claims = claims.clone();
            claims["aud"] = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "audience")?.1.into();
            Some(("200 OK".into(), json!({ "count": 1, "value": key.sign(&claims) }).to_string()))
        });
        let cli = cli.env("ACTIONS_ID_TOKEN_REQUEST_URL", format!("http://{address}/token?api-version=2.0"));
        (cli.env("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "request-token"), runner)
    }
}
