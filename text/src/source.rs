//! Reading a text file, whatever editor saved it.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// A file's text, with `\n` for each line end and no byte-order mark.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// What messages call it: usually its path.
    pub name: String,
    pub text: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} is larger than the limit of {} MiB. Is it the right file?", path.display(), limit >> 20)]
    TooLarge { path: PathBuf, limit: u64 },
    #[error("{} is not text ({hint})", path.display())]
    Binary { path: PathBuf, hint: &'static str },
}

impl ReadError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, ReadError::Io { source, .. } if source.kind() == io::ErrorKind::NotFound)
    }
}

impl Source {
    pub fn new(name: impl Into<String>, text: &str) -> Source {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Source { name: name.into(), text }
    }

    /// Reads at most `limit` bytes, so that a wrong file or an endless device is refused quickly.
    pub fn read(path: &Path, limit: u64) -> Result<Source, ReadError> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(limit.saturating_add(1)).read_to_end(&mut bytes))
            .map_err(|source| ReadError::Io { path: path.into(), source })?;
        if bytes.len() as u64 > limit {
            return Err(ReadError::TooLarge { path: path.into(), limit });
        }
        Source::decode(path, &bytes)
    }

    /// Takes UTF-8, UTF-16 with or without its mark, and else Latin-1.
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Source, ReadError> {
        let binary = |hint| ReadError::Binary { path: path.into(), hint };
        let encoding = match bytes {
            [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] | [0xfd, b'7', b'z', ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                return Err(binary("it is compressed: unpack it first"));
            }
            [1..=0x7f, 0, _, 0, ..] => UTF_16LE,
            [0, 1..=0x7f, 0, _, ..] => UTF_16BE,
            _ => Encoding::for_bom(bytes).map(|bom| bom.0).unwrap_or(match std::str::from_utf8(bytes) {
                Ok(_) => encoding_rs::UTF_8,
                Err(_) => WINDOWS_1252,
            }),
        };
        let (text, _) = encoding.decode_with_bom_removal(bytes);
        if text.contains('\0') {
            return Err(binary("it holds NUL bytes: save it as UTF-8"));
        }
        Ok(Source::new(path.display().to_string(), &text))
    }

    /// Each line with the offset of its start.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        self.text.split_inclusive('\n').scan(0, |next, line| {
            let start = std::mem::replace(next, *next + line.len());
            Some((start, line.trim_end_matches('\n')))
        })
    }

    /// Where `part`, a slice of [`Source::text`], lies in it. Any other string gives the empty span at the start.
    pub fn span_of(&self, part: &str) -> std::ops::Range<usize> {
        let start = part.as_ptr().addr().wrapping_sub(self.text.as_ptr().addr());
        if start <= self.text.len() && part.len() <= self.text.len() - start { start..start + part.len() } else { 0..0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8]) -> Result<String, String> {
        Source::decode(Path::new("f"), bytes).map(|source| source.text).map_err(|error| error.to_string())
    }

    #[test]
    fn every_usual_encoding_reads_like_utf8() {
        let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect::<Vec<u8>>();
        for bytes in [
            "ab\u{e9}\n".into(),
            "\u{feff}ab\u{e9}\r\n".into(),
            b"ab\xe9\r".to_vec(),
            utf16("\u{feff}ab\u{e9}\r\n", u16::to_le_bytes),
            utf16("\u{feff}ab\u{e9}\n", u16::to_be_bytes),
            utf16("ab\u{e9}\n", u16::to_le_bytes),
            utf16("ab\u{e9}\n", u16::to_be_bytes),
        ] {
            assert_eq!(decode(&bytes).as_deref(), Ok("ab\u{e9}\n"), "{bytes:?}");
        }
    }

    #[test]
    fn what_is_not_text_is_named() {
        assert!(decode(b"\x1f\x8b\x08\x00").unwrap_err().contains("compressed"));
        assert!(decode(b"\x7fELF\x02\x01\x00\x00").unwrap_err().contains("NUL"));
        let endless = Source::read(Path::new("/dev/zero"), 1 << 20).unwrap_err();
        assert!(endless.to_string().contains("limit of 1 MiB"));
    }

    #[test]
    fn lines_and_slices_know_their_place() {
        let source = Source::new("f", "one\r\ntwo three");
        let (start, line) = source.lines().nth(1).unwrap();
        assert_eq!((start, line, source.span_of(&line[4..]), source.span_of("x")), (4, "two three", 8..13, 0..0));
    }
}
