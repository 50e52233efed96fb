//! Reads input that has a size limit. No function here reads more than one byte over the limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use tokio::io::{AsyncRead, AsyncReadExt};

/// Reads `source` to its end. More than `limit` bytes is an error of kind `FileTooLarge`.
pub fn read(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    check(bytes, limit)
}

/// [`read`] for a file.
pub fn read_file(path: impl AsRef<Path>, limit: usize) -> io::Result<Vec<u8>> {
    read(File::open(path)?, limit)
}

/// [`read`] for an asynchronous source.
pub async fn read_async(source: impl AsyncRead + Unpin, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes).await?;
    check(bytes, limit)
}

fn check(bytes: Vec<u8>, limit: usize) -> io::Result<Vec<u8>> {
    if bytes.len() <= limit {
        return Ok(bytes);
    }
    let size = match limit.trailing_zeros() {
        20.. => format!("{} MiB", limit >> 20),
        10.. => format!("{} KiB", limit >> 10),
        _ => format!("{limit} bytes"),
    };
    Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("it is over the limit of {size}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn input_at_the_limit_is_read_and_endless_input_is_refused() {
        assert_eq!(read(&b"abc"[..], 3).unwrap(), b"abc");
        assert_eq!(read_async(&b"abc"[..], 3).await.unwrap(), b"abc");
        assert_eq!(read(io::repeat(0), 3).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
        assert_eq!(read_async(tokio::io::repeat(0), 3).await.unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    }
}
