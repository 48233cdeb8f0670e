//! Printing that survives a closed pipe, and the words for sizes and shells.

use std::fmt::Display;
use std::io::{self, Write};

use rsm_text::printable;
use serde::Serialize;

/// Prints on standard output. Gives `false` if the pipe is closed, so that a command that prints for ever can stop.
pub fn print(text: impl Display) -> bool {
    let mut stdout = io::stdout().lock();
    write!(stdout, "{text}").and_then(|()| stdout.flush()).is_ok()
}

pub fn print_line(text: &str) -> bool {
    print(format_args!("{}\n", printable(text)))
}

pub fn print_json(value: &impl Serialize) -> bool {
    serde_json::to_string(value).is_ok_and(|json| print(json + "\n"))
}

/// A line on standard error.
pub fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

pub fn or_unknown(value: Option<impl Display>) -> String {
    value.map_or_else(|| "unknown".into(), |value| value.to_string())
}

/// `64 KiB`, or bytes where no larger unit divides it.
pub fn size(bytes: u64) -> String {
    for (shift, unit) in [(30, "GiB"), (20, "MiB"), (10, "KiB")] {
        if bytes > 0 && bytes.trailing_zeros() >= shift {
            return format!("{} {unit}", bytes >> shift);
        }
    }
    format!("{bytes} bytes")
}

/// Quotes text as one word for a POSIX shell.
pub fn shell_word(text: &str) -> String {
    let quoted = shlex::Quoter::new().allow_nul(true).quote(text);
    quoted.expect("only a NUL is refused").into_owned()
}
