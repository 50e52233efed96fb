//! Agents to upgrade to, and the key that signs them.

use std::fs;
use std::path::Path;

use lastrites_protocol::random_bytes;
use lastrites_protocol::upgrade::SIGNATURE_NAMESPACE;
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::{HashAlg, PrivateKey};

use crate::Site;

pub struct ReleaseKey(PrivateKey);

impl ReleaseKey {
    pub fn random() -> Self {
        Self(Ed25519Keypair::from_seed(&random_bytes()).into())
    }

    pub fn public(&self) -> String {
        self.0.public_key().to_openssh().expect("the key is valid")
    }

    pub fn sign(&self, program: &[u8]) -> String {
        let signature = self.0.sign(SIGNATURE_NAMESPACE, HashAlg::Sha512, program).expect("the key can sign");
        signature.to_pem(LineEnding::LF).expect("the signature is valid")
    }
}

/// A copy of an agent that has another version, of the same length.
pub fn with_version(agent: &Path, version: &str) -> Vec<u8> {
    let (own, mut bytes) = (env!("CARGO_PKG_VERSION").as_bytes(), fs::read(agent).expect("the agent is built"));
    let finder = memchr::memmem::Finder::new(own);
    for at in Vec::from_iter(finder.find_iter(&bytes)) {
        bytes[at..at + own.len()].copy_from_slice(version.as_bytes());
    }
    bytes
}

/// A static program that prints a high version, and otherwise runs this C statement.
pub fn crashing_agent(site: &Site, statement: &str) -> Vec<u8> {
    let source = format!(
        r#"#include <signal.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(int count, char **arguments) {{
            if (arguments[1][0] == '-') puts("lastrites-agent 99.0.0");
            else {{ {statement}; }}
            return 0;
        }}"#
    );
    site.write("crash.c", source);
    site.host().spawn("cc", ["-static", "-o", "crash", "crash.c"]).wait().exits(0);
    fs::read(site.path("crash")).expect("it was compiled")
}
