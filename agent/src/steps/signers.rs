//! Verifies the signature of a step against the node's trusted SSH keys.

use std::path::Path;

use lastrites_protocol::{StepBody, limited};
use russh::keys::PublicKey;
use russh::keys::ssh_key::SshSig;

const FILE_LIMIT: usize = 1 << 20;

pub(crate) struct Signers(Vec<PublicKey>);

impl Signers {
    /// Reads a file with one public key per line. A file without keys is an error.
    pub(crate) fn read(path: &Path) -> Result<Self, String> {
        let invalid = |reason: String| format!("cannot use the trusted signers in {}: {reason}", path.display());
        let bytes = limited::read_file(path, FILE_LIMIT).map_err(|error| invalid(error.to_string()))?;
        let text = String::from_utf8(bytes).map_err(|_| invalid("it is not UTF-8 text".to_owned()))?;
        let lines = (1..).zip(text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()));
        let keys = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(|(number, line)| {
            let key = PublicKey::from_openssh(line).ok().filter(|key| key.key_data().is_ed25519());
            key.ok_or_else(|| invalid(format!("line {number} is not a public key like \"ssh-ed25519 AAAA…\"")))
        });
        let keys: Vec<_> = keys.collect::<Result<_, _>>()?;
        if keys.is_empty() {
            return Err(invalid("it has no key: add an ssh-ed25519 public key".to_owned()));
        }
        Ok(Self(keys))
    }

    /// The keys in the format that [`Self::read`] accepts.
    pub(crate) fn to_text(&self) -> String {
        self.0.iter().filter_map(|key| key.to_openssh().ok()).map(|line| line + "\n").collect()
    }

    /// Checks that one of the keys has signed the step.
    pub(crate) fn verify(&self, body: &StepBody) -> Result<(), &'static str> {
        let unsigned = "this node runs only signed steps: set its runbook with --sign-key";
        let signature = SshSig::from_pem(body.signature.as_ref().ok_or(unsigned)?)
            .map_err(|_| "the step's signature is damaged: set the runbook again with --sign-key")?;
        let signer = self.0.iter().find(|key| key.key_data() == signature.public_key());
        let signer = signer
            .ok_or("the step is signed by a key that this node does not trust: sign the runbook with a trusted key")?;
        let verified = signer.verify(StepBody::SIGNATURE_NAMESPACE, &body.signed_bytes(), &signature);
        verified.map_err(|_| {
            "the step was altered after it was signed: find out what changed it, then set the runbook again with --sign-key"
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use russh::keys::PrivateKey;
    use russh::keys::ssh_key::private::Ed25519Keypair;

    use super::*;

    #[test]
    fn a_file_over_the_limit_is_refused_and_not_truncated() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&[1; 32])).public_key().to_openssh().unwrap();
        let read = |size: usize| {
            fs::write(&file, key.clone() + &"\n".repeat(size - key.len())).unwrap();
            Signers::read(file.path()).map(|signers| signers.0.len())
        };
        assert_eq!(read(FILE_LIMIT), Ok(1));
        assert!(read(FILE_LIMIT + 1).unwrap_err().contains("1 MiB"));
    }
}
