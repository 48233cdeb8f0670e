//! Reading a text file, whatever editor saved it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::colors::without_colors;

/// A device does not tell its size, and may be endless.
const DEVICE_LIMIT: u64 = 64 << 20;
const BYTE_ORDER_MARK: char = '\u{feff}';
/// What `copy a + b` leaves at the end of a file on Windows.
const END_OF_FILE_MARK: char = '\x1a';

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
    #[error("{} is a pipe, and nothing was written to it. Save the text in a file", path.display())]
    IdlePipe { path: PathBuf },
}

impl ReadError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, ReadError::Io { source, .. } if source.kind() == io::ErrorKind::NotFound)
    }
}

/// Opens a pipe without waiting for a writer, which may never come. Reads do wait for one that is there.
fn open(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
    Ok(file)
}

fn is_compressed(bytes: &[u8]) -> bool {
    let gzip = b"\x1f\x8b";
    let zip = b"PK\x03\x04";
    let xz = b"\xfd7z";
    let zstd = b"\x28\xb5\x2f\xfd";
    [&gzip[..], zip, xz, zstd].iter().any(|magic| bytes.starts_with(magic))
}

fn encoding_of(bytes: &[u8]) -> &'static Encoding {
    match (bytes, Encoding::for_bom(bytes)) {
        (_, Some((marked, _))) => marked,
        ([1..=0x7f, 0, _, 0, ..], _) => UTF_16LE,
        ([0, 1..=0x7f, 0, _, ..], _) => UTF_16BE,
        _ if std::str::from_utf8(bytes).is_ok() => UTF_8,
        _ => WINDOWS_1252,
    }
}

/// Whether UTF-16 ends in a line of single bytes, as after `echo ... >> FILE`. It would read as Chinese.
fn has_narrow_end(bytes: &[u8], encoding: &'static Encoding) -> bool {
    let ends_line = bytes.ends_with(b"\n");
    encoding == UTF_16LE && ends_line || encoding == UTF_16BE && ends_line && !bytes.ends_with(b"\0\n")
}

impl Source {
    pub fn new(name: impl Into<String>, text: &str) -> Source {
        let mut text = text.trim_end_matches(END_OF_FILE_MARK).replace("\r\n", "\n").replace('\r', "\n");
        // Files that were joined keep their marks.
        if text.contains(BYTE_ORDER_MARK) {
            text = text.replace(BYTE_ORDER_MARK, "");
        }
        Source { name: name.into(), text }
    }

    /// Reads at most `limit` bytes, so that a wrong file or an endless device is refused quickly.
    pub fn read(path: &Path, limit: u64) -> Result<Source, ReadError> {
        let failed = |source| ReadError::Io { path: path.into(), source };
        let file = open(path).map_err(failed)?;
        let metadata = file.metadata().map_err(failed)?;
        let limit = if metadata.file_type().is_char_device() { limit.min(DEVICE_LIMIT) } else { limit };
        let too_large = || ReadError::TooLarge { path: path.into(), limit };
        if metadata.len() > limit {
            return Err(too_large());
        }
        let mut bytes = Vec::new();
        file.take(limit.saturating_add(1)).read_to_end(&mut bytes).map_err(failed)?;
        if bytes.len() as u64 > limit {
            Err(too_large())
        } else if bytes.is_empty() && metadata.file_type().is_fifo() {
            Err(ReadError::IdlePipe { path: path.into() })
        } else {
            Source::decode(path, &bytes)
        }
    }

    /// Takes UTF-8, UTF-16 with or without its mark, and else Latin-1. It drops colour codes.
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Source, ReadError> {
        let binary = |hint| Err(ReadError::Binary { path: path.into(), hint });
        if is_compressed(bytes) {
            return binary("it is compressed: unpack it first");
        }
        let encoding = encoding_of(bytes);
        let (text, is_malformed) = encoding.decode_with_bom_removal(bytes);
        if text.contains('\0') {
            binary("it holds NUL bytes: save it as UTF-8")
        } else if is_malformed && encoding != UTF_8 || has_narrow_end(bytes, encoding) {
            binary("it begins as UTF-16 and does not end so: save all of it as UTF-8")
        } else {
            Ok(Source::new(path.display().to_string(), &without_colors(&text)))
        }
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

    /// The number, from 1, of the line that holds the byte at `offset`.
    pub fn line_number(&self, offset: usize) -> usize {
        self.text.as_bytes()[..offset.min(self.text.len())].iter().filter(|&&byte| byte == b'\n').count() + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8]) -> Result<String, String> {
        Source::decode(Path::new("f"), bytes).map(|source| source.text).map_err(|error| error.to_string())
    }

    fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(order).collect()
    }

    #[test]
    fn every_usual_encoding_reads_like_utf8() {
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
        let endless = Source::read(Path::new("/dev/zero"), 1 << 30).unwrap_err();
        assert!(endless.to_string().contains("limit of 64 MiB"));
    }

    #[test]
    fn files_that_were_joined_on_windows_read_as_one() {
        assert_eq!(decode("\u{feff}one\r\n\u{feff}two\r\n\x1a".as_bytes()).unwrap(), "one\ntwo\n");
    }

    #[test]
    fn a_line_that_a_shell_added_to_utf16_is_not_lost_in_silence() {
        for (order, line) in
            [u16::to_le_bytes, u16::to_be_bytes].into_iter().flat_map(|o| [(o, "lmc 1\n"), (o, "qos\r\n")])
        {
            let bytes = [utf16("\u{feff}# site\r\n", order), line.into()].concat();
            assert!(decode(&bytes).unwrap_err().contains("begins as UTF-16"), "{bytes:?}");
        }
    }

    #[test]
    fn a_huge_file_is_refused_unread() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(1 << 40).unwrap();
        assert!(matches!(Source::read(file.path(), 1 << 39), Err(ReadError::TooLarge { .. })));
    }

    #[test]
    fn a_pipe_is_read_if_it_has_a_writer_and_refused_if_not() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert!(matches!(Source::read(&pipe, 1 << 20), Err(ReadError::IdlePipe { .. })));
        // More than a pipe holds, so the writer is still there when the reader comes.
        let mut writer = File::options().read(true).write(true).open(&pipe).unwrap();
        let text = "x\n".repeat(1 << 20);
        std::thread::scope(|scope| {
            let text = text.as_str();
            scope.spawn(move || io::Write::write_all(&mut writer, text.as_bytes()));
            assert!(Source::read(&pipe, 4 << 20).unwrap().text == text);
        });
    }

    #[test]
    fn lines_and_slices_know_their_place() {
        let source = Source::new("f", "one\r\ntwo three");
        let (start, line) = source.lines().nth(1).unwrap();
        assert_eq!((start, line, source.span_of(&line[4..]), source.span_of("x")), (4, "two three", 8..13, 0..0));
    }
}
