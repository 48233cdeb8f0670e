//! Prometheus's text format. The client crates build a whole scrape in memory, which a large fabric's does not fit.

use std::fmt::{self, Display, Write};

use rsm_text::printable;

/// A label's value from untrusted text.
pub(super) struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(self.0).replace('\\', r"\\").replace('"', "\\\""))
    }
}

/// The lines that open a family. One whose name ends in `_total` is a counter.
pub(super) fn heading(text: &mut String, name: &str, help: &str) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let _ = write!(text, "# HELP {name} {help}\n# TYPE {name} {kind}\n");
}

pub(super) fn sample(text: &mut String, name: &str, labels: &[(&str, &dyn Display)], value: impl Display) {
    text.push_str(name);
    for (at, (label, value)) in labels.iter().enumerate() {
        let _ = write!(text, "{}{label}=\"{value}\"", if at == 0 { '{' } else { ',' });
    }
    let _ = writeln!(text, "{} {value}", if labels.is_empty() { "" } else { "}" });
}
