//! The file: lines of text under gzip, whose checksum shows any damage. docs/capture.md describes the lines.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::str::{FromStr, SplitAsciiWhitespace};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use mad_wire::{Class, Guid, MAD_SIZE, PortNum, Status};

use crate::{Answer, Capture, Data, Depth, Device, End, Question, Reading};

const MAGIC: &str = "rsm-capture";
const VERSION: u32 = 1;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// In bytes, as it lies on the disk.
pub const LARGEST_FILE: u64 = 256 << 20;
const LARGEST_TEXT: u64 = 2 << 30;
const MOST_LINES: usize = 16_000_000;
const LONGEST_LINE: u64 = 2048;

/// Why a file cannot be read or written. Each message follows the file's name.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("is not a capture: it does not begin with `{MAGIC}`")]
    NotACapture,
    #[error("has format {0}, and this rsm reads format {VERSION}")]
    Version(u32),
    #[error("is past the limit of {} MiB, or of {} MiB and {MOST_LINES} lines unpacked", LARGEST_FILE >> 20, LARGEST_TEXT >> 20)]
    TooLarge,
    #[error("is damaged: it is cut short after line {0}")]
    CutShort(usize),
    #[error("is damaged: it cannot be unpacked ({0})")]
    Packing(io::Error),
    #[error("is damaged: in line {line}, {cause}")]
    Line { line: usize, cause: String },
    #[error("cannot be read: {0}")]
    Io(io::Error),
}

/// Whether a file that starts so can only be meant as a capture, packed or not.
pub fn is_capture(start: &[u8]) -> bool {
    start.starts_with(GZIP_MAGIC) || start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start).starts_with(MAGIC.as_bytes())
}

fn hex_or_dash(data: &Data) -> String {
    if data.bytes().is_empty() {
        return "-".into();
    }
    // `hex::encode` pushes one character at a time, and a capture can have millions of lines.
    let mut digits = vec![0; data.bytes().len() * 2];
    let _ = hex::encode_to_slice(data.bytes(), &mut digits);
    String::from_utf8(digits).unwrap_or_default()
}

impl Capture {
    /// The bytes of the file. It fails where [`Capture::read`] would refuse them for their size.
    pub fn pack(&self) -> Result<Vec<u8>, FileError> {
        let mut out = BufWriter::with_capacity(1 << 16, GzEncoder::new(Vec::new(), Compression::new(2)));
        let mut text_size = 0;
        let mut lines = 0;
        for line in self.lines() {
            text_size += line.len() as u64 + 1;
            lines += 1;
            writeln!(out, "{line}").map_err(FileError::Io)?;
        }
        let packed = out.into_inner().map_err(io::Error::from).and_then(GzEncoder::finish).map_err(FileError::Io)?;
        if packed.len() as u64 > LARGEST_FILE || text_size > LARGEST_TEXT || lines > MOST_LINES {
            return Err(FileError::TooLarge);
        }
        Ok(packed)
    }

    /// The file's text, unpacked.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let end = |(guid, port): End| format!("{guid}/{port}");
        let head = [
            format!("{MAGIC} {VERSION}"),
            format!("taken {}", self.taken),
            format!("program {}", self.program),
            format!("origin {}", end(self.origin)),
            format!("depth {}", if self.depth == Depth::Full { "full" } else { "default" }),
            format!("names {}", if self.is_anonymous { "replaced" } else { "real" }),
            format!("m_keys {}", self.m_keys),
        ];
        let devices = self.devices.iter().flat_map(|device| {
            std::iter::once(format!("node {}", device.guid)).chain(device.readings.iter().map(reading_line))
        });
        let cables = self.cables.iter().map(move |&[a, b]| format!("cable {} {}", end(a), end(b)));
        let records = self.devices.len() + self.readings().count() + self.cables.len();
        head.into_iter().chain(devices).chain(cables).chain([format!("end {records}")])
    }

    /// Reads a file, packed or not. Every cable of the result joins two of its devices, and no port has two cables.
    pub fn read(file: impl Read) -> Result<Capture, FileError> {
        let mut file = BufReader::new(file);
        if !file.fill_buf().map_err(FileError::Io)?.starts_with(GZIP_MAGIC) {
            return Lines::new(file).capture();
        }
        let mut lines = Lines::new(BufReader::with_capacity(1 << 16, MultiGzDecoder::new(file)));
        let read = lines.capture();
        // A changed byte garbles a line long before the checksum shows that it has changed.
        if let Err(FileError::Line { .. }) = read {
            io::copy(&mut lines.text, &mut io::sink()).map_err(FileError::Packing)?;
        }
        read
    }
}

fn reading_line(Reading { port, question, answer, slow_ms }: &Reading) -> String {
    let answer = match answer {
        Answer::Data(data) => format!("ok {}", hex_or_dash(data)),
        Answer::Refused(status) => format!("refused {:04x}", status.0),
        Answer::Silent => "silent".into(),
        Answer::Skipped => "skipped".into(),
        Answer::Unsent => "unsent".into(),
        Answer::Withheld => "withheld".into(),
    };
    let Question { class, attribute, modifier, data } = question;
    format!("get {port} {:02x} {attribute:04x} {modifier:08x} {} {slow_ms} {answer}", class.code(), hex_or_dash(data))
}

/// The words of a line. An error is the cause, which never quotes the line: that may hold anything.
struct Words<'a>(SplitAsciiWhitespace<'a>);

impl<'a> Words<'a> {
    fn word(&mut self, what: &str) -> Result<&'a str, String> {
        self.0.next().ok_or_else(|| format!("{what} is missing"))
    }

    fn parse<T: FromStr>(&mut self, what: &str) -> Result<T, String> {
        self.word(what)?.parse().map_err(|_| format!("{what} is not valid"))
    }

    fn hex<T: TryFrom<u32>>(&mut self, what: &str) -> Result<T, String> {
        let number = u32::from_str_radix(self.word(what)?, 16).ok();
        number.and_then(|number| number.try_into().ok()).ok_or_else(|| format!("{what} is not valid"))
    }

    fn data(&mut self, what: &str) -> Result<Data, String> {
        let digits = self.word(what)?;
        if digits == "-" {
            return Ok(Data::default());
        }
        let mut room = [0; MAD_SIZE];
        let bytes = room.get_mut(..digits.len() / 2).ok_or_else(|| format!("{what} is longer than a MAD"))?;
        hex::decode_to_slice(digits, bytes).map_err(|_| format!("{what} is not in hex"))?;
        Ok(Data::new(bytes))
    }

    fn end(&mut self) -> Result<End, String> {
        let parts = self.word("a port")?.split_once('/');
        let end = parts.and_then(|(guid, port)| Some((guid.parse().ok()?, PortNum(port.parse().ok()?))));
        end.ok_or_else(|| "a port is not GUID/NUMBER".into())
    }

    /// Whether the word is `yes`, if it is one of the two.
    fn choice(&mut self, no: &str, yes: &str) -> Result<bool, String> {
        match self.word("the value")? {
            word if word == yes => Ok(true),
            word if word == no => Ok(false),
            _ => Err(format!("the value is neither `{no}` nor `{yes}`")),
        }
    }

    fn reading(&mut self) -> Result<Reading, String> {
        let port = PortNum(self.parse("the port")?);
        let question = Question {
            class: Class::from_code(self.hex("the class")?),
            attribute: self.hex("the attribute")?,
            modifier: self.hex("the modifier")?,
            data: self.data("the request")?,
        };
        let slow_ms = self.parse("the time")?;
        let answer = match self.word("the answer")? {
            "ok" => Answer::Data(self.data("the answer")?),
            "refused" => Answer::Refused(Status(self.hex("the status")?)),
            "silent" => Answer::Silent,
            "skipped" => Answer::Skipped,
            "unsent" => Answer::Unsent,
            "withheld" => Answer::Withheld,
            _ => return Err("the answer is of no known kind".into()),
        };
        Ok(Reading { port, question, answer, slow_ms })
    }
}

/// Reads the unpacked text line by line, within the limits, and counts the lines for messages.
struct Lines<R> {
    text: io::Take<R>,
    line: Vec<u8>,
    number: usize,
}

/// What the lines after the head have given so far.
#[derive(Default)]
struct Body {
    devices: Vec<Device>,
    cables: Vec<[End; 2]>,
    nodes: HashSet<Guid>,
    cabled: HashSet<End>,
    records: usize,
}

impl Body {
    /// Adds one line's record, and gives whether it was the last line.
    fn take(&mut self, words: &mut Words) -> Result<bool, String> {
        match words.word("the keyword")? {
            "get" => {
                let device = self.devices.last_mut().ok_or("a Get comes before any node")?;
                device.readings.push(words.reading()?);
            }
            "node" => {
                let guid = words.parse("the GUID")?;
                if !self.nodes.insert(guid) {
                    return Err(format!("the node {guid} comes a second time"));
                }
                self.devices.push(Device { guid, readings: Vec::new() });
            }
            "cable" => {
                let ends = [words.end()?, words.end()?];
                for (guid, port) in ends {
                    if !self.nodes.contains(&guid) {
                        return Err(format!("a cable ends at {guid}, which is no node"));
                    }
                    if !self.cabled.insert((guid, port)) {
                        return Err(format!("{guid}/{port} gets a second cable"));
                    }
                }
                self.cables.push(ends);
            }
            "end" => {
                let counted: usize = words.parse("the count")?;
                if counted != self.records {
                    return Err(format!("{counted} records are counted, and there are {}", self.records));
                }
                return Ok(true);
            }
            _ => return Err("the keyword is unknown".into()),
        }
        self.records += 1;
        Ok(false)
    }
}

impl<R: BufRead> Lines<R> {
    fn new(text: R) -> Lines<R> {
        Lines { text: text.take(LARGEST_TEXT + 1), line: Vec::new(), number: 0 }
    }

    fn fault(&self, cause: impl Display) -> FileError {
        FileError::Line { line: self.number, cause: cause.to_string() }
    }

    /// Goes to the next line that is not empty. False at the end of the file.
    fn advance(&mut self) -> Result<bool, FileError> {
        loop {
            self.line.clear();
            match self.text.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut self.line) {
                Ok(0) => return Ok(false),
                Ok(_) => self.number += 1,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(FileError::CutShort(self.number)),
                Err(error) if error.raw_os_error().is_some() => return Err(FileError::Io(error)),
                Err(error) => return Err(FileError::Packing(error)),
            }
            if self.number > MOST_LINES || self.text.limit() == 0 {
                return Err(FileError::TooLarge);
            }
            if !self.line.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
    }

    /// Has `read` take all the words of the next line.
    fn next<T>(&mut self, read: impl FnOnce(&mut Words) -> Result<T, String>) -> Result<T, FileError> {
        if !self.advance()? {
            return Err(FileError::CutShort(self.number));
        }
        if self.line.len() as u64 == LONGEST_LINE {
            return Err(self.fault(format!("there are more than {LONGEST_LINE} bytes")));
        }
        let line = self.line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.line);
        let text = str::from_utf8(line).map_err(|_| self.fault("there is something other than text"))?;
        let mut words = Words(text.split_ascii_whitespace());
        let value = read(&mut words).map_err(|cause| self.fault(cause))?;
        if words.0.next().is_some() { Err(self.fault("there are too many words")) } else { Ok(value) }
    }

    fn field<T>(&mut self, name: &str, read: impl FnOnce(&mut Words) -> Result<T, String>) -> Result<T, FileError> {
        self.next(|words| if words.word(name)? == name { read(words) } else { Err(format!("`{name}` is expected")) })
    }

    fn capture(&mut self) -> Result<Capture, FileError> {
        match self.field(MAGIC, |words| words.parse("the format")) {
            Ok(VERSION) => {}
            Ok(other) => return Err(FileError::Version(other)),
            Err(FileError::Line { .. }) => return Err(FileError::NotACapture),
            Err(error) => return Err(error),
        }
        let taken = self.field("taken", |words| words.parse("the time"))?;
        let program = self.field("program", |words| words.parse("the version"))?;
        let origin = self.field("origin", |words| words.end())?;
        let is_full = self.field("depth", |words| words.choice("default", "full"))?;
        let is_anonymous = self.field("names", |words| words.choice("real", "replaced"))?;
        let m_keys = self.field("m_keys", |words| words.parse("the count"))?;
        let mut body = Body::default();
        while !self.next(|words| body.take(words))? {}
        // Only at the end of the file is the checksum compared.
        if self.advance()? {
            return Err(self.fault("something follows the end"));
        }
        let depth = if is_full { Depth::Full } else { Depth::Default };
        Ok(Capture { taken, program, origin, depth, is_anonymous, m_keys, devices: body.devices, cables: body.cables })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "rsm-capture 1\ntaken 2026-01-01T00:00:00Z\nprogram 0.2.0\norigin 0x0000000000000001/1\n\
                        depth default\nnames real\nm_keys 2\nnode 0x0000000000000001\n\
                        get 1 81 0011 00000000 - 0 ok 010101\nget 1 04 0012 00000000 0001 75 refused 000c\n\
                        node 0x0000000000000002\nget 0 81 0019 00000003 - 0 silent\n\
                        cable 0x0000000000000001/1 0x0000000000000002/7\nend 6\n";

    fn refusal(file: &[u8]) -> String {
        Capture::read(file).unwrap_err().to_string()
    }

    #[test]
    fn what_is_read_is_written_back_the_same() {
        let capture = Capture::read(TEXT.as_bytes()).unwrap();
        assert_eq!(capture.lines().map(|line| line + "\n").collect::<String>(), TEXT);
        assert_eq!(Capture::read(&capture.pack().unwrap()[..]).unwrap(), capture);
        let from_windows = format!("\u{feff}{}\r\n", TEXT.replace('\n', " \r\n"));
        assert!(is_capture(from_windows.as_bytes()));
        assert_eq!(Capture::read(from_windows.as_bytes()).unwrap(), capture);
    }

    #[test]
    fn no_cut_and_no_changed_byte_goes_unnoticed() {
        let capture = Capture::read(TEXT.as_bytes()).unwrap();
        let packed = capture.pack().unwrap();
        for at in 2..packed.len() {
            assert!(refusal(&packed[..at]).contains("damaged"), "{at}");
            let mut changed = packed.clone();
            changed[at] ^= 0x10;
            // gzip's header has bytes that mean nothing, such as a time.
            assert!(Capture::read(&changed[..]).ok().is_none_or(|read| read == capture), "{at}");
        }
    }

    #[test]
    fn each_fault_is_named_with_its_line() {
        for (good, bad, cause) in [
            ("rsm-capture 1", "rsm-capture 2", "has format 2"),
            ("rsm-capture 1", "Switch 8", "is not a capture"),
            ("ok 010101", "ok 01010", "line 9, the answer is not in hex"),
            ("ok 010101", &format!("ok {}", "00".repeat(300)), "line 9, the answer is longer than a MAD"),
            ("ok 010101", &"0".repeat(5000), "line 9, there are more than 2048 bytes"),
            ("node 0x0000000000000002", "node 0x1", "line 11, the node 0x0000000000000001 comes a second time"),
            ("0x0000000000000002/7", "0x3/7", "line 13, a cable ends at 0x0000000000000003"),
            ("0x0000000000000002/7", "0x1/1", "gets a second cable"),
            ("get 0 81 0019 00000003 - 0 silent\n", "", "6 records are counted, and there are 5"),
            ("end 6\n", "", "cut short after line 13"),
            ("end 6\n", "end 6\nend 6\n", "something follows the end"),
        ] {
            let said = refusal(TEXT.replace(good, bad).as_bytes());
            assert!(said.contains(cause), "{said}");
        }
    }
}
