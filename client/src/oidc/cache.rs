//! Shares an exchanged key among the processes of one CI job.
//!
//! Terraform starts the provider several times, perhaps long after the job's only ID token has expired. The file is
//! encrypted under that token, so it is of no use to a later job on the same runner.

use std::io::Write;
use std::path::PathBuf;
use std::{env, fs};

use lastrites_model::Secret;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac::{self, HMAC_SHA256};
use ring::rand::{SystemRandom, generate};
use tempfile::NamedTempFile;

pub(super) struct KeyCache {
    path: PathBuf,
    cipher: LessSafeKey,
}

impl KeyCache {
    /// `scope` is everything else that the key depends on.
    pub(super) fn new(id_token: &Secret<String>, scope: &str) -> Self {
        let secret = hmac::Key::new(HMAC_SHA256, id_token.expose().as_bytes());
        let derive = |purpose: &str| hmac::sign(&secret, format!("{purpose} {scope}").as_bytes());
        let key = UnboundKey::new(&CHACHA20_POLY1305, derive("key").as_ref()).expect("both have 32 bytes");
        let name = format!("lastrites-key-{}", hex::encode(&derive("name").as_ref()[..16]));
        Self { path: env::temp_dir().join(name), cipher: LessSafeKey::new(key) }
    }

    pub(super) fn read(&self) -> Option<Secret<String>> {
        let mut bytes = fs::read(&self.path).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let key = self.cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed).ok()?;
        Some(Secret::new(str::from_utf8(key).ok()?.to_owned()))
    }

    /// If this fails, each process exchanges the token itself, for as long as that is valid.
    pub(super) fn write(&self, key: &Secret<String>) -> Option<()> {
        let (nonce, mut sealed) =
            (generate::<[u8; NONCE_LEN]>(&SystemRandom::new()).ok()?.expose(), key.expose().clone().into_bytes());
        self.cipher.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed).ok()?;
        let mut file = NamedTempFile::new().ok()?;
        file.write_all(&[&nonce[..], &sealed].concat()).ok()?;
        file.persist(&self.path).ok().map(drop)
    }
}
