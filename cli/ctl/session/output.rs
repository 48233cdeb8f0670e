//! Printing replies and failures, as text or as JSON.

use std::io::{self, ErrorKind, IsTerminal, Write};

use rsm_text::printable;
use serde::Serialize;
use sm_api::{Note, Refusal};

use super::Session;

pub const SIMULATED: &str = "SIMULATED: this is the fabric of `rsm --simulate`";

impl Session {
    pub fn json(&self) -> bool {
        self.options.json
    }

    /// Whether the last reply came from a simulation. The caller takes over saying so.
    pub fn claim_simulated(&self) -> bool {
        self.said_simulated.set(true);
        self.simulated.get()
    }

    /// Tells the user once that the fabric is simulated. That goes to standard error, so that a pipe gets the same
    /// output as from a real fabric.
    fn say_simulated(&self) {
        if self.simulated.get() && !self.said_simulated.replace(true) {
            remark(SIMULATED);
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

    /// Writes to standard output. A closed pipe, as after `| head`, is no error and does not change the exit status.
    fn print(&self, text: &str) -> Result<(), Refusal> {
        self.say_simulated();
        let mut output = io::stdout().lock();
        match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::BrokenPipe => self.pipe_closed.set(true),
            Err(error) => return Err(Refusal::refused(format!("cannot write the output: {error}"))),
        }
        Ok(())
    }

    /// Whether a person is there to answer a question. A script is never asked.
    pub fn is_interactive(&self) -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal() && !self.json()
    }

    /// Asks the user a question, and gives an error unless the answer is yes.
    pub fn confirm(&self, question: &str) -> Result<(), Refusal> {
        self.say_simulated();
        let _ = write!(io::stderr(), "{} [y/N] ", printable(question));
        let mut answer = String::new();
        let _ = io::stdin().read_line(&mut answer);
        let is_yes = ["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes));
        if is_yes { Ok(()) } else { Err(Refusal::refused("nothing was changed")) }
    }

    /// Tells a command that prints for ever when to stop.
    pub fn pipe_closed(&self) -> bool {
        self.pipe_closed.get()
    }

    /// Prints a reply's notes on standard error. With `--json` they are part of the reply instead.
    pub fn warn(&self, notes: &[Note]) {
        if self.json() {
            return;
        }
        for note in notes {
            remark(&note.rendered);
        }
    }

    pub fn print_error(&self, refusal: &Refusal) {
        self.say_simulated();
        for note in &refusal.notes {
            remark(&note.rendered);
        }
        remark(&format!("error: {refusal}"));
        self.print_error_as_json(refusal);
    }

    /// With `--json`, prints a failure on standard output, where the script expects a reply. Without, it prints
    /// nothing.
    pub fn print_error_as_json(&self, refusal: &Refusal) {
        #[derive(Serialize)]
        struct JsonError<'a> {
            error: &'a str,
            notes: &'a [Note],
        }
        let _ = self.show(&JsonError { error: &refusal.message, notes: &refusal.notes }, |_| String::new());
    }
}

/// Prints a message on standard error, with any control characters escaped.
pub fn remark(text: &str) {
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
