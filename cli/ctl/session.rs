//! Where answers come from, and how they are printed.

use std::cell::{Cell, OnceCell};
use std::io::{self, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rsm_text::printable;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use sm_api::{Daemons, Note, Refusal, RefusalKind, Request};
use sm_daemon::control::Answer;

use super::Options;
use super::direct::Direct;

/// How long to keep asking a daemon that has too many connections.
const WHILE_BUSY: Duration = Duration::from_secs(10);

pub(super) struct Session {
    options: Options,
    /// Chosen once, so that a command never goes on with another daemon.
    socket: OnceCell<Option<PathBuf>>,
    direct: OnceCell<Direct>,
    simulated: Cell<bool>,
    said_simulated: Cell<bool>,
    pipe_closed: Cell<bool>,
}

impl Session {
    pub fn new(options: Options) -> Session {
        let (socket, direct, simulated, said_simulated, pipe_closed) = Default::default();
        Session { options, socket, direct, simulated, said_simulated, pipe_closed }
    }

    pub fn json(&self) -> bool {
        self.options.json
    }

    /// Asks the daemon. With none, it reads the fabric itself, if that can answer the request.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Refusal> {
        let reply = match (self.direct.get(), request.without_daemon()) {
            (Some(direct), true) => direct.answer(request)?,
            (_, can_read) => match (self.ask_daemon(request)?, can_read) {
                (Ok(answer), _) => answer?,
                (Err(absent), false) => {
                    let cure = "Start it with `systemctl start rsm`, or try `rsm --simulate`";
                    return Err(Refusal::unreachable(format!("{absent}. {cure}")));
                }
                (Err(absent), true) => {
                    let neither = |error| format!("{absent}, and the fabric cannot be read: {error}");
                    let direct = Direct::open().map_err(neither).map_err(Refusal::unreachable)?;
                    remark(&format!("note: {absent}, so this reads the fabric through {}", direct.port()));
                    self.direct.get_or_init(|| direct).answer(request)?
                }
            },
        };
        decode(&reply)
    }

    /// Asks a daemon that manages a real fabric, if there is one.
    pub fn ask_real<T: DeserializeOwned>(&self, request: &Request) -> Option<T> {
        let reply = self.ask_daemon(request).ok()?.ok()?.ok().filter(|_| !self.simulated.get())?;
        decode(&reply).ok()
    }

    /// The inner error says that there is no daemon.
    fn ask_daemon(&self, request: &Request) -> Result<Result<Answer, String>, Refusal> {
        let Some(path) = self.socket(request)? else { return Ok(Err("no rsm daemon runs".into())) };
        let (name, start) = (path.display(), Instant::now());
        let patience = request.patience();
        loop {
            let stream = match UnixStream::connect(path) {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                    return Ok(Err(format!("no rsm daemon listens on {name}")));
                }
                stream => stream.map_err(|error| Refusal::unreachable(format!("cannot connect to {name}: {error}")))?,
            };
            let reply = sm_api::exchange(stream, request, patience).map_err(|error| {
                let silence = format!("nothing came in {} s", patience.as_secs());
                let why = if error.kind() == ErrorKind::WouldBlock { silence } else { error.to_string() };
                let doubt = if request.changes_something() { ". The change may or may not have been made" } else { "" };
                Refusal::unreachable(format!("the daemon on {name} did not answer: {why}{doubt}"))
            })?;
            self.simulated.set(reply.simulated);
            match reply.result {
                Err(Refusal { kind: RefusalKind::Busy, .. }) if start.elapsed() < WHILE_BUSY => {
                    std::thread::sleep(Duration::from_millis(50));
                }
                answer => return Ok(Ok(answer)),
            }
        }
    }

    fn socket(&self, request: &Request) -> Result<Option<&Path>, Refusal> {
        if self.options.socket.is_none() && self.socket.get().is_none() {
            let _ = self.socket.set(Daemons::find().choose(request.changes_something())?);
        }
        Ok(self.options.socket.as_deref().or_else(|| self.socket.get()?.as_deref()))
    }

    /// Whether the last reply came from a simulation. The caller takes over saying so.
    pub fn claim_simulated(&self) -> bool {
        self.said_simulated.set(true);
        self.simulated.get()
    }

    /// On standard error, so that what is piped on is the same in a rehearsal.
    fn say_simulated(&self) {
        if self.simulated.get() && !self.said_simulated.replace(true) {
            remark("SIMULATED: this is the fabric of `rsm --simulate`");
        }
    }

    /// Prints a reply, which must be a struct: as JSON, or else as `text` renders it.
    pub fn show<T: Serialize>(&self, reply: &T, text: impl FnOnce(&T) -> String) -> Result<(), Refusal> {
        #[derive(Serialize)]
        struct Marked<'a, T> {
            simulated: bool,
            #[serde(flatten)]
            reply: &'a T,
        }
        if !self.json() {
            return self.print(&text(reply));
        }
        let json = serde_json::to_string(&Marked { simulated: self.simulated.get(), reply });
        self.print(&(escape_json(&json.map_err(Refusal::refused)?) + "\n"))
    }

    /// A reader that has gone is no error, and leaves the exit status as it would be.
    pub fn print(&self, text: &str) -> Result<(), Refusal> {
        self.say_simulated();
        let mut output = io::stdout().lock();
        match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                return Err(Refusal::refused(format!("cannot write the output: {error}")));
            }
            written => self.pipe_closed.set(written.is_err() || self.pipe_closed.get()),
        }
        Ok(())
    }

    /// Tells a command that prints for ever when to stop.
    pub fn pipe_closed(&self) -> bool {
        self.pipe_closed.get()
    }

    /// JSON has them in the reply.
    pub fn warn(&self, notes: &[Note]) {
        notes.iter().filter(|_| !self.json()).for_each(|note| remark(&note.rendered));
    }

    pub fn complain(&self, refusal: &Refusal) {
        #[derive(Serialize)]
        struct Complaint<'a> {
            error: &'a str,
            notes: &'a [Note],
        }
        self.say_simulated();
        refusal.notes.iter().for_each(|note| remark(&note.rendered));
        remark(&format!("error: {refusal}"));
        if self.json() {
            let _ = self.show(&Complaint { error: &refusal.message, notes: &refusal.notes }, |_| String::new());
        }
    }
}

pub(super) fn decode<T: DeserializeOwned>(reply: &RawValue) -> Result<T, Refusal> {
    serde_json::from_str(reply.get()).map_err(|error| {
        Refusal::unreachable(format!("the daemon's reply is not understood: {error}. Restart rsm if it was upgraded"))
    })
}

/// A message on standard error.
pub(super) fn remark(text: &str) {
    let lines: String = text.lines().map(|line| printable(line).into_owned() + "\n").collect();
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// JSON goes to terminals too, and its own rules leave some characters that drive them unescaped.
fn escape_json(json: &str) -> String {
    let is_safe = |c: char| matches!(c, ' '..='~') || printable(c.encode_utf8(&mut [0; 4])).len() == c.len_utf8();
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_safe(c) { escaped.push(c) } else { escaped += &format!("\\u{:04x}", u32::from(c)) }
    }
    escaped
}
