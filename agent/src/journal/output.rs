//! An attempt's retained output. It is the file in the main directory, followed by the file in the spare directory if
//! a write to the disk failed.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::AttemptDir;
use crate::storage::{create_private_file, if_present};

const OUTPUT: &str = "output";

pub(crate) struct OutputWriter {
    /// `None` once no file accepts writes. Writing never resumes, so the output has no gaps.
    file: Option<File>,
    remaining_paths: std::vec::IntoIter<PathBuf>,
}

impl OutputWriter {
    pub(crate) fn append(&mut self, mut bytes: &[u8]) {
        while let Some(file) = self.file.as_mut().filter(|_| !bytes.is_empty()) {
            match file.write(bytes) {
                Ok(count @ 1..) => bytes = &bytes[count..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => self.open_next_file(),
            }
        }
    }

    fn open_next_file(&mut self) {
        self.file = self.remaining_paths.find_map(|path| create_private_file(&path).ok());
    }
}

impl AttemptDir {
    pub(crate) fn create_output(&self) -> OutputWriter {
        let paths: Vec<_> = self.dir().paths().map(|dir| dir.join(OUTPUT)).collect();
        let mut writer = OutputWriter { file: None, remaining_paths: paths.into_iter() };
        writer.open_next_file();
        writer
    }

    pub(crate) fn has_started(&self) -> bool {
        self.dir().contains(OUTPUT)
    }

    /// Reads at most `limit` bytes from `offset`. The result is empty if there is no more output yet.
    pub(crate) fn read_output(&self, mut offset: u64, limit: usize) -> io::Result<Vec<u8>> {
        // Open the spare file first: if it exists, the main file has stopped growing.
        let files = (self.dir().paths().rev())
            .map(|dir| if_present(File::open(dir.join(OUTPUT))))
            .collect::<io::Result<Vec<_>>>()?;
        for file in files.into_iter().rev().flatten() {
            let length = file.metadata()?.len();
            if offset < length {
                let mut bytes = vec![0; (length - offset).min(limit as u64) as usize];
                file.read_exact_at(&mut bytes, offset)?;
                return Ok(bytes);
            }
            offset -= length;
        }
        Ok(Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::DualDir;

    #[test]
    fn output_continues_in_the_spare_directory_when_the_disk_fills() {
        let disk = tempfile::tempdir().unwrap();
        let attempt =
            AttemptDir::from(DualDir { main: disk.path().join("main"), spare: Some(disk.path().join("spare")) });
        attempt.dir().create().unwrap();
        let mut writer = attempt.create_output();
        writer.append(b"before");
        writer.file = Some(File::options().write(true).open("/dev/full").unwrap());
        writer.append(b"after");
        let read = |offset| attempt.read_output(offset, 100).unwrap();
        assert_eq!([read(0), read(6), read(8), read(11)], [&b"before"[..], b"after", b"ter", b""]);
    }
}
