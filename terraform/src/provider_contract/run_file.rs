//! The file in which the provider tells the gate of each run that it starts, so that the gate can show the run.
//! Terraform gives a provider no way to print. Each line is the controller's response to the request, as JSON.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use lastrites_model::api::Accepted;

pub fn append(path: &Path, accepted: &Accepted) -> io::Result<()> {
    let mut line = serde_json::to_vec(accepted)?;
    line.push(b'\n');
    OpenOptions::new().append(true).open(path)?.write_all(&line)
}

pub(crate) struct Reader {
    file: BufReader<File>,
    /// A line that the provider has only partly written.
    line: Vec<u8>,
}

impl Reader {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { file: BufReader::new(File::open(path)?), line: Vec::new() })
    }

    /// The runs that were appended since the last call.
    pub(crate) fn new_runs(&mut self) -> Vec<Accepted> {
        let mut runs = Vec::new();
        while self.file.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            runs.extend(serde_json::from_slice::<Accepted>(&std::mem::take(&mut self.line)).ok());
        }
        runs
    }
}
