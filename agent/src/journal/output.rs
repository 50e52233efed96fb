//! An attempt's kept output: the main side's file, followed by the spare side's if the disk gave
//! out on the way.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::Attempt;
use crate::folder::Folder;

const OUTPUT: &str = "output";

pub(crate) struct OutputWriter {
    /// `None` once no side takes more. Stopping for good keeps the output free of holes.
    file: Option<File>,
    untried: std::vec::IntoIter<PathBuf>,
}

impl OutputWriter {
    pub(crate) fn append(&mut self, mut bytes: &[u8]) {
        while let Some(file) = self.file.as_mut().filter(|_| !bytes.is_empty()) {
            match file.write(bytes) {
                Ok(count @ 1..) => bytes = &bytes[count..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => self.move_on(),
            }
        }
    }

    fn move_on(&mut self) {
        self.file = self.untried.find_map(|path| Folder::create_file(&path).ok());
    }
}

impl Attempt {
    pub(crate) fn begin_output(&self) -> OutputWriter {
        let paths: Vec<_> = self.folder().sides().map(|side| side.join(OUTPUT)).collect();
        let mut writer = OutputWriter { file: None, untried: paths.into_iter() };
        writer.move_on();
        writer
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.folder().has(OUTPUT)
    }

    /// At most `limit` bytes from `offset` on, and none if there are no more for now.
    pub(crate) fn read_output(&self, mut offset: u64, limit: usize) -> io::Result<Vec<u8>> {
        // The spare is opened first: if it is there, the main file has stopped growing.
        let files = (self.folder().sides().rev())
            .map(|side| Folder::if_present(File::open(side.join(OUTPUT))))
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

    #[test]
    fn output_goes_on_in_the_spare_when_the_disk_fills() {
        let disk = tempfile::tempdir().unwrap();
        let attempt = Attempt::from(Folder { main: disk.path().join("main"), spare: Some(disk.path().join("spare")) });
        attempt.folder().make().unwrap();
        let mut writer = attempt.begin_output();
        writer.append(b"before");
        writer.file = Some(File::options().write(true).open("/dev/full").unwrap());
        writer.append(b"after");
        let read = |offset| attempt.read_output(offset, 100).unwrap();
        assert_eq!([read(0), read(6), read(8), read(11)], [&b"before"[..], b"after", b"ter", b""]);
    }
}
