//! Reading a text file: with a limit on its size, in UTF-8 or the encoding that its byte-order mark names.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use encoding_rs::UTF_8;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::colors::without_colors;

/// A device does not tell its size, and may be endless.
const DEVICE_LIMIT: u64 = 64 << 20;
const BYTE_ORDER_MARK: char = '\u{feff}';
/// What `copy a + b` leaves at the end of a file on Windows.
const END_OF_FILE_MARK: char = '\x1a';

/// A file's text, with `\n` for each line end and no byte-order mark. Parsers work on slices of it, and
/// [`Source::span_of`] turns such a slice into the place that a [`crate::Diagnostic`] points at.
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
    #[error(
        "{} is not text that rsm can read: it has NUL characters. It may be compressed, binary, or UTF-16 without a \
         byte-order mark. Unpack it, or save it as UTF-8",
        path.display()
    )]
    NotText { path: PathBuf },
    #[error(
        "{} begins as UTF-16, but not all of it is. A shell may have added a line to it. Save all of it as UTF-8",
        path.display()
    )]
    BrokenUtf16 { path: PathBuf },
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

/// Reads at most `limit` bytes, so that a wrong file or an endless device is refused quickly.
pub fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>, ReadError> {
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
        Ok(bytes)
    }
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

    /// Reads and decodes a file of at most `limit` bytes.
    pub fn read(path: &Path, limit: u64) -> Result<Source, ReadError> {
        Source::decode(path, &read_bytes(path, limit)?)
    }

    /// Decodes UTF-8, or UTF-16 if a byte-order mark says so, and drops colour codes. `path` is only for messages.
    ///
    /// Bytes that are not UTF-8 become U+FFFD and are no error, because older files have comments in Latin-1. Whoever
    /// writes the text back has to call [`crate::restore_undecoded`].
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Source, ReadError> {
        let (text, encoding, had_errors) = UTF_8.decode(bytes);
        if text.contains('\0') {
            Err(ReadError::NotText { path: path.into() })
        } else if had_errors && encoding != UTF_8 {
            Err(ReadError::BrokenUtf16 { path: path.into() })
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
    fn a_byte_order_mark_names_the_encoding() {
        for bytes in [
            "ab\u{e9}\n".into(),
            "ab\u{e9}\r".into(),
            "\u{feff}ab\u{e9}\r\n".into(),
            utf16("\u{feff}ab\u{e9}\r\n", u16::to_le_bytes),
            utf16("\u{feff}ab\u{e9}\n", u16::to_be_bytes),
        ] {
            assert_eq!(decode(&bytes).as_deref(), Ok("ab\u{e9}\n"), "{bytes:?}");
        }
    }

    #[test]
    fn latin1_is_no_error_and_spoils_nothing_around_it() {
        assert_eq!(decode(b"# caf\xe9\nlmc 1 \xc3\xa9\n").unwrap(), "# caf\u{fffd}\nlmc 1 \u{e9}\n");
    }

    #[test]
    fn what_is_not_text_gets_the_likely_causes_and_the_fix() {
        let gzip = b"\x1f\x8b\x08\x00".to_vec();
        let program = b"\x7fELF\x02\x01\x00\x00".to_vec();
        for bytes in [gzip, program, utf16("ab\n", u16::to_le_bytes), utf16("ab\n", u16::to_be_bytes)] {
            let error = decode(&bytes).unwrap_err();
            for words in ["NUL", "compressed", "UTF-16 without a byte-order mark", "save it as UTF-8"] {
                assert!(error.contains(words), "{error}");
            }
        }
    }

    #[test]
    fn an_endless_device_is_refused() {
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
    fn a_line_that_a_shell_added_to_utf16_is_an_error_or_is_left_for_the_parser() {
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            let start = utf16("\u{feff}# site\r\n", order);
            let odd_length = [&start[..], b"qos\r\n"].concat();
            assert!(decode(&odd_length).unwrap_err().contains("begins as UTF-16"));
            // Six bytes are three characters of UTF-16, so the decoder sees nothing wrong.
            let even_length = [&start[..], b"lmc 1\n"].concat();
            assert_eq!(decode(&even_length).unwrap().strip_prefix("# site\n").unwrap().chars().count(), 3);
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
