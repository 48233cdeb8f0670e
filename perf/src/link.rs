//! Messages between two processes: a greeting with the protocol's version, then one JSON value on each line.
//!
//! An idle link carries empty lines, so that a peer that has frozen or lost power is noticed.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};

const GREETING: &str = "rsm-perf protocol ";
const VERSION: &str = "1";
const LONGEST_LINE: u64 = 1 << 20;
const HEARTBEAT: Duration = Duration::from_secs(2);

/// What to put up with from the other end before giving up on it.
#[derive(Clone, Copy)]
pub struct Tolerance {
    /// How long it may be silent.
    pub silence: Duration,
    /// How many other lines may come before its greeting. Login scripts print some.
    pub noise: usize,
}

/// The stream is closed when every clone of this has been dropped.
pub type Outbox<T> = Sender<T>;

/// The receiving half of a link. A thread fills it, and notes when the peer was last heard, heartbeats included.
pub struct Inbox<T> {
    messages: Receiver<Result<T>>,
    heard: Arc<Mutex<Instant>>,
    silence: Duration,
}

impl<T> Inbox<T> {
    /// The next message, if one comes within `wait`.
    pub fn receive(&self, wait: Duration) -> Result<Option<T>> {
        match receive(&self.messages, wait)? {
            None if self.heard.lock().elapsed() > self.silence => Err(Error::Unreachable(format!(
                "silent for {} s: it has hung, lost its network, or is not rsmctl",
                self.silence.as_secs()
            ))),
            message => message.transpose(),
        }
    }
}

/// With no `wait` this neither allocates nor enters the kernel, so the timed loops can use it.
pub fn receive<T>(queue: &Receiver<T>, wait: Duration) -> Result<Option<T>> {
    match queue.try_recv() {
        Ok(message) => Ok(Some(message)),
        Err(TryRecvError::Empty) if wait.is_zero() => Ok(None),
        Err(_) => match queue.recv_timeout(wait) {
            Ok(message) => Ok(Some(message)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(closed()),
        },
    }
}

fn closed() -> Error {
    Error::Unreachable("the connection was closed: it has ended or died".into())
}

/// Starts the threads that read and write a link. It also gives the writing thread, which ends once the outbox is
/// dropped and all in it is sent.
pub fn open<In, Out>(
    reader: impl Read + Send + 'static,
    writer: impl Write + Send + 'static,
    tolerance: Tolerance,
) -> Result<(Inbox<In>, Outbox<Out>, JoinHandle<()>)>
where
    In: DeserializeOwned + Send + 'static,
    Out: Serialize + Send + 'static,
{
    // A short queue, so that a peer that floods us fills its socket and not our memory.
    let (deliver, messages) = mpsc::sync_channel(4);
    let (outbox, outgoing) = mpsc::channel();
    let heard = Arc::new(Mutex::new(Instant::now()));
    let inbox = Inbox { messages, heard: heard.clone(), silence: tolerance.silence };
    spawn(move || {
        if let Err(error) = read_all(BufReader::new(reader), tolerance.noise, &heard, &deliver) {
            let _ = deliver.send(Err(error));
        }
    })?;
    // The reader reports a broken stream.
    let writing = spawn(move || drop(write_all(writer, &outgoing)))?;
    Ok((inbox, outbox, writing))
}

pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    let started = thread::Builder::new().spawn(work);
    started.map_err(|error| Error::Failed(format!("cannot start a thread: {error}. Raise `ulimit -u`")))
}

fn read_line(reader: &mut impl BufRead) -> Result<String> {
    let mut line = Vec::new();
    match reader.take(LONGEST_LINE).read_until(b'\n', &mut line) {
        Ok(_) if line.ends_with(b"\n") => Ok(String::from_utf8_lossy(&line).trim_end().into()),
        Ok(length) if length as u64 == LONGEST_LINE => Err(Error::Failed("it sent a line of over 1 MiB".into())),
        _ => Err(closed()),
    }
}

fn read_greeting(reader: &mut impl BufRead, noise: usize) -> Result<()> {
    let stranger = |what| Error::Unreachable(format!("{what}: it is not rsmctl (perftest speaks another protocol)"));
    for _ in 0..=noise {
        match read_line(reader).map_err(|_| stranger("it ended without a greeting"))?.split_once(GREETING) {
            Some((_, VERSION)) => return Ok(()),
            Some((_, theirs)) => {
                return Err(Error::Unreachable(format!(
                    "it speaks version {theirs:.20} of the protocol, and this end version {VERSION}. \
                     Install the same rsm on both"
                )));
            }
            None => {}
        }
    }
    Err(stranger("its greeting is wrong"))
}

fn read_all<T: DeserializeOwned>(
    mut reader: impl BufRead,
    noise: usize,
    heard: &Mutex<Instant>,
    deliver: &SyncSender<Result<T>>,
) -> Result<()> {
    read_greeting(&mut reader, noise)?;
    loop {
        *heard.lock() = Instant::now();
        let line = read_line(&mut reader)?;
        if !line.is_empty() {
            let malformed = |error| Error::Failed(format!("it sent a malformed message: {:.200}", format!("{error}")));
            deliver.send(Ok(serde_json::from_str(&line).map_err(malformed)?)).map_err(|_| closed())?;
        }
    }
}

fn write_all<T: Serialize>(mut writer: impl Write, outgoing: &Receiver<T>) -> io::Result<()> {
    let mut line = format!("{GREETING}{VERSION}");
    loop {
        writer.write_all((line + "\n").as_bytes())?;
        writer.flush()?;
        line = match outgoing.recv_timeout(HEARTBEAT) {
            Ok(message) => serde_json::to_string(&message)?,
            Err(RecvTimeoutError::Timeout) => String::new(),
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    const WAIT: Duration = Duration::from_secs(30);

    fn first(bytes: impl Read + Send + 'static, noise: usize) -> std::result::Result<Option<u32>, String> {
        let (inbox, _, _) = open::<u32, ()>(bytes, io::sink(), Tolerance { silence: WAIT, noise }).unwrap();
        inbox.receive(WAIT).map_err(|error| error.to_string())
    }

    #[test]
    fn a_login_script_may_chatter_before_the_greeting() {
        assert_eq!(first(&b"Welcome!\nno newline: rsm-perf protocol 1\r\n\n7\n"[..], 5), Ok(Some(7)));
    }

    #[test]
    fn strangers_and_other_versions_are_named() {
        assert!(first(&b"rsm-perf protocol 2\n"[..], 0).unwrap_err().contains("speaks version 2"));
        assert!(first(&b"SSH-2.0-OpenSSH_9.2\r\n"[..], 0).unwrap_err().contains("not rsmctl"));
        assert!(first(&b"6.06\0\0\0\0"[..], 0).unwrap_err().contains("perftest"));
        assert!(first(&b"rsm-perf protocol 1\n"[..], 0).unwrap_err().contains("closed"));
    }

    #[test]
    fn an_endless_line_is_refused() {
        assert!(first(b"rsm-perf protocol 1\n".chain(io::repeat(b'1')), 0).unwrap_err().contains("over 1 MiB"));
    }

    #[test]
    fn a_frozen_peer_is_given_up() {
        let (ours, _theirs) = UnixStream::pair().unwrap();
        let tolerance = Tolerance { silence: Duration::from_millis(5), noise: 0 };
        let (inbox, _, _) = open::<u32, ()>(ours, io::sink(), tolerance).unwrap();
        assert!(inbox.receive(Duration::from_millis(10)).unwrap_err().to_string().contains("silent"));
    }
}
