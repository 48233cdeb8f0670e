//! Collecting what is wrong with a file.

use std::ops::Range;

pub(crate) use rsm_text::nearest;
use rsm_text::{Diagnostic, Severity, Source, printable};

pub(crate) type Span = Range<usize>;

/// The most errors, and the most warnings, that one reading shows. Placing one costs a pass over the file.
const MOST_SHOWN: usize = 50;
/// A file with more bad lines than this is the wrong file, and the rest of it is not read.
pub(crate) const MOST_BAD_LINES: usize = 10_000;
/// In bytes, of text from a file in a message.
const LONGEST_QUOTE: usize = 60;

/// The errors, warnings and notes of one reading of a configuration.
///
/// Parsers add to it and carry on, so that the user sees many errors at once. The caller ends with [`Report::finish`].
#[derive(Default)]
pub(crate) struct Report {
    items: Vec<Diagnostic>,
    /// How many were added, including those that `items` had no room for.
    errors: usize,
    /// The same for warnings and notes.
    others: usize,
    /// See [`Report::note_lost`].
    lost: Vec<String>,
}

impl Report {
    pub fn add(&mut self, diagnostic: Diagnostic) {
        if self.admit(diagnostic.severity) {
            self.items.push(diagnostic);
        }
    }

    /// Adds `diagnostic` with its place, which is quoted unless the line may hold a key.
    pub fn at(&mut self, source: &Source, span: Span, diagnostic: Diagnostic) {
        if self.admit(diagnostic.severity) {
            let is_secret = may_hold_key(source, span.start);
            let placed = diagnostic.at(source, span);
            self.items.push(if is_secret { placed.without_excerpt() } else { placed });
        }
    }

    /// Adds `diagnostic` with its place, but without quoting the line.
    pub fn at_unquoted(&mut self, source: &Source, span: Span, diagnostic: Diagnostic) {
        if self.admit(diagnostic.severity) {
            self.items.push(diagnostic.at(source, span).without_excerpt());
        }
    }

    /// Takes in what was found in a file that rsm can run without, with its errors as warnings.
    pub fn add_as_warnings(&mut self, other: Report) {
        let unlisted = (other.errors + other.others).saturating_sub(other.items.len());
        for mut item in other.items {
            if item.severity == Severity::Error {
                item.severity = Severity::Warning;
            }
            self.add(item);
        }
        self.others += unlisted;
    }

    /// Records a setting, by the name that its author knows, which OpenSM would act on and rsm runs without. It goes
    /// with a warning that has the place and the fix.
    pub fn note_lost(&mut self, setting: &str) {
        let setting = printable(&setting[..setting.floor_char_boundary(LONGEST_QUOTE)]).into_owned();
        if !self.lost.contains(&setting) {
            self.lost.push(setting);
        }
    }

    pub fn take_lost(&mut self) -> Vec<String> {
        std::mem::take(&mut self.lost)
    }

    pub fn refuse_empty(&mut self, source: &Source) {
        if crate::value::trim(&source.text).is_empty() {
            let help = "restore it. An empty file is more often an accident than a wish";
            self.add(Diagnostic::error(format!("{} is empty", source.name)).help(help));
        }
    }

    pub fn has_room(&self, severity: Severity) -> bool {
        let added = if severity == Severity::Error { self.errors } else { self.others };
        added < MOST_SHOWN
    }

    /// Counts one more diagnostic, and says whether there is room to show it.
    fn admit(&mut self, severity: Severity) -> bool {
        let room = self.has_room(severity);
        if severity == Severity::Error {
            self.errors += 1;
        } else {
            self.others += 1;
        }
        room
    }

    pub fn failed(&self) -> bool {
        self.errors > 0
    }

    /// Whether to stop reading. Each error costs time, and a wrong file can have millions.
    pub fn has_too_many_errors(&self) -> bool {
        self.errors > MOST_BAD_LINES
    }

    /// The errors if there are any, and otherwise the warnings and notes.
    pub fn into_list(mut self) -> Vec<Diagnostic> {
        let failed = self.failed();
        self.items.retain(|item| !failed || item.severity == Severity::Error);
        let (total, noun) = if failed { (self.errors, "more error") } else { (self.others, "more warning") };
        if self.has_too_many_errors() {
            self.items.push(Diagnostic::note("there are too many errors to read on. Is it the right file?"));
        } else if total > MOST_SHOWN {
            self.items.push(Diagnostic::note(format!("{} not shown", rsm_text::count(total - MOST_SHOWN, noun))));
        }
        self.items
    }

    /// For a caller that shows only one error, and no warnings.
    pub fn first_error(self) -> Result<(), Diagnostic> {
        if self.failed() { Err(self.into_list().swap_remove(0)) } else { Ok(()) }
    }

    /// `value` with the warnings and notes, or else the errors.
    pub fn finish<T>(self, value: T) -> Result<(T, Vec<Diagnostic>), Vec<Diagnostic>> {
        if self.failed() { Err(self.into_list()) } else { Ok((value, self.into_list())) }
    }
}

/// The line that holds the byte at `offset`, without its end.
pub(crate) fn line_around(text: &str, offset: usize) -> Span {
    let offset = text.floor_char_boundary(offset);
    text[..offset].rfind('\n').map_or(0, |at| at + 1)..text[offset..].find('\n').map_or(text.len(), |at| offset + at)
}

/// P_Keys and Q_Keys are no secrets; any other word that ends in `key` may name one.
fn may_hold_key(source: &Source, offset: usize) -> bool {
    let line = source.text[line_around(&source.text, offset)].to_ascii_lowercase();
    line.match_indices("key").any(|(at, _)| !line[..at].trim_end_matches('_').ends_with(['p', 'q']))
}

/// A suggestion, or else every word that is allowed.
pub(crate) fn suggest(word: &str, known: &[&str]) -> String {
    match nearest(word, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("write one of {}", known.join(", ")),
    }
}

/// Text from a file, in backquotes and short enough for a message.
pub(crate) fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(LONGEST_QUOTE)];
    format!("`{shown}{}`", if shown.len() < text.len() { "..." } else { "" })
}
