//! The control socket's protocol: the client sends one line of JSON, and the daemon answers with one.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Refusal, Request};

/// Raise it when a request or a reply changes in a way that the other side would misread.
const VERSION: u32 = 1;
/// The most bytes in a request, which may hold a partition file.
pub const REQUEST_LIMIT: usize = 32 << 20;
/// The most bytes in one that holds neither partitions nor a list of ports.
pub const SMALL_REQUEST: usize = 64 << 10;
pub const REPLY_LIMIT: u64 = 1 << 30;
/// Clients recognise this text, and release 0.1.0 sends it too, so it must not change.
const UNKNOWN_REQUEST: &str = "the daemon does not understand this request";

impl Refusal {
    /// Whether the daemon is older than the request.
    pub fn is_of_an_unknown_request(&self) -> bool {
        self.message.starts_with(UNKNOWN_REQUEST)
    }
}

impl Request {
    /// Refuses names so long that looking them up would keep the daemon busy.
    pub fn check_length(&self) -> Result<(), Refusal> {
        if self.may_be_long() || encode_request(self).len() <= SMALL_REQUEST {
            return Ok(());
        }
        Err(Refusal::usage(format!(
            "only partitions and lists of ports may take more than {} KiB",
            SMALL_REQUEST >> 10
        )))
    }

    /// Reads one that has no envelope, as over HTTP, where the path has the version.
    pub fn from_json(json: &[u8]) -> Result<Request, Refusal> {
        let fix = "It may be misspelt, or of a later release";
        serde_json::from_slice(json).map_err(|_| Refusal::usage(format!("{UNKNOWN_REQUEST}. {fix}")))
    }
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    request: T,
}

/// The daemon's line. `result` stays raw JSON, because its type depends on the request.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reply {
    pub simulated: bool,
    pub result: Result<Box<RawValue>, Refusal>,
}

fn line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).unwrap_or_default();
    line.push(b'\n');
    line
}

impl Reply {
    pub fn encode(&self) -> Vec<u8> {
        line(self)
    }
}

pub fn encode_request(request: &Request) -> Vec<u8> {
    line(&Envelope { version: VERSION, request })
}

pub fn decode_request(line: &[u8]) -> Result<Request, Refusal> {
    const FIX: &str = "Use the rsmctl that came with it, or restart rsm if it was upgraded";
    // The parser's own message would quote the request, at any length.
    let unknown = |_| Refusal::usage(format!("{UNKNOWN_REQUEST}. {FIX}"));
    let Envelope::<&RawValue> { version, request } = serde_json::from_slice(line).map_err(unknown)?;
    if version != VERSION {
        return Err(Refusal::usage(format!("the daemon speaks protocol {VERSION}, not {version}. {FIX}")));
    }
    serde_json::from_str(request.get()).map_err(unknown)
}

/// Sends a request, and waits for the reply through at most `timeout` of silence.
pub fn exchange(mut stream: UnixStream, request: &Request, timeout: Duration) -> io::Result<Reply> {
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    // A daemon that refuses early closes its end, and its reason is still there to be read.
    let sent = match stream.write_all(&encode_request(request)) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
        sent => sent,
    };
    let mut line = Vec::new();
    BufReader::new(stream.take(REPLY_LIMIT)).read_until(b'\n', &mut line)?;
    if line.last() != Some(&b'\n') {
        return sent.and(Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection")));
    }
    serde_json::from_slice(&line).map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "its reply is not rsm's"))
}
