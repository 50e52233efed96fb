//! The SSH keys, one of which must have signed each step.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use lastrites_protocol::StepBody;
use russh::keys::PublicKey;
use russh::keys::ssh_key::SshSig;

const FILE_LIMIT: u64 = 1 << 20;

pub(crate) struct Signers(Vec<PublicKey>);

impl Signers {
    /// One public key a line. There is at least one.
    pub(crate) fn read(path: &Path) -> Result<Self, String> {
        let wrong = |why: String| format!("cannot use the trusted signers in {}: {why}", path.display());
        let mut text = String::new();
        let read = File::open(path).and_then(|file| file.take(FILE_LIMIT).read_to_string(&mut text));
        read.map_err(|error| wrong(error.to_string()))?;
        let lines = (1..).zip(text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()));
        let keys = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(|(number, line)| {
            let key = PublicKey::from_openssh(line).ok().filter(|key| key.key_data().is_ed25519());
            key.ok_or_else(|| wrong(format!("line {number} is no public key like \"ssh-ed25519 AAAA…\"")))
        });
        let keys: Vec<_> = keys.collect::<Result<_, _>>()?;
        if keys.is_empty() { Err(wrong("it has no key".to_owned())) } else { Ok(Self(keys)) }
    }

    /// As a file that reads back the same.
    pub(crate) fn to_text(&self) -> String {
        self.0.iter().filter_map(|key| key.to_openssh().ok()).map(|line| line + "\n").collect()
    }

    pub(crate) fn admit(&self, body: &StepBody) -> Result<(), &'static str> {
        let unsigned = "this node runs only signed steps: set its runbook with --sign-key";
        let signature =
            SshSig::from_pem(body.signature.as_ref().ok_or(unsigned)?).map_err(|_| "its signature is damaged")?;
        let signer = self.0.iter().find(|key| key.key_data() == signature.public_key());
        let signer = signer.ok_or("it is signed by a key that this node does not trust")?;
        let verified = signer.verify(StepBody::SIGNATURE_NAMESPACE, &body.signed_bytes(), &signature);
        verified.map_err(|_| "it was altered after it was signed")
    }
}
