//! Errors and warnings that show the place in a file and how to fix it.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use crate::{ReadError, Severity, Source, printable};

/// The most bytes that are kept of a message, and of a line before, in and after the part at fault. Either may quote a
/// wrong file's line of many megabytes.
const LONGEST_MESSAGE: usize = 8192;
const LONGEST_EXCERPT: usize = 400;

/// `text`, without its middle if it has more than `most` bytes.
fn shortened(text: &str, most: usize) -> Cow<'_, str> {
    if text.len() <= most {
        return text.into();
    }
    let head = text.floor_char_boundary(most / 2);
    let tail = text.ceil_char_boundary(text.len() - most / 2);
    format!("{}...{}", &text[..head], &text[tail..]).into()
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Place {
    file: String,
    line: usize,
    column: usize,
    /// The line's text and the part of it at fault.
    excerpt: Option<(String, Range<usize>)>,
}

/// An error, a warning or a note for a person to read.
///
/// Make one with [`Diagnostic::error`] or the like, and add a place with `at` and a fix with `help`. `Display` shows it
/// as a compiler would, and [`Diagnostic::brief`] on one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    pub help: Option<String>,
    place: Option<Box<Place>>,
}

impl Diagnostic {
    pub fn new(severity: Severity, message: impl Into<String>) -> Diagnostic {
        Diagnostic { severity, message: shortened(&message.into(), LONGEST_MESSAGE).into(), help: None, place: None }
    }

    pub fn error(message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Severity::Error, message)
    }

    pub fn warning(message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Severity::Warning, message)
    }

    pub fn note(message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Severity::Note, message)
    }

    /// Points at `span`, in bytes of `source`'s text.
    pub fn at(mut self, source: &Source, span: Range<usize>) -> Diagnostic {
        let text = &source.text;
        let start = text.floor_char_boundary(span.start);
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = text[start..].find('\n').map_or(text.len(), |newline| start + newline);
        let end = text.floor_char_boundary(span.end.clamp(start, line_end));
        let clean = |part: &str| printable(&shortened(part, LONGEST_EXCERPT).replace('\t', " ")).into_owned();
        let before = clean(&text[line_start..start]);
        let marked = clean(&text[start..end]);
        let marks = before.len()..before.len() + marked.len();
        self.place = Some(Box::new(Place {
            file: source.name.clone(),
            line: source.line_number(start),
            column: text[line_start..start].chars().count() + 1,
            excerpt: Some((before + &marked + &clean(&text[end..line_end]), marks)),
        }));
        self
    }

    /// Names the place but does not quote it, for a line that may hold a key.
    pub fn without_excerpt(mut self) -> Diagnostic {
        if let Some(place) = &mut self.place {
            place.excerpt = None;
        }
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Diagnostic {
        self.help = Some(shortened(&help.into(), LONGEST_MESSAGE).into());
        self
    }

    /// The number of the line that it points at, from 1.
    pub fn line(&self) -> Option<usize> {
        self.place.as_ref().map(|place| place.line)
    }

    /// All of it on one line: `file:3:45: message; help`.
    pub fn brief(&self) -> String {
        let place = self.place.as_ref().map(|p| format!("{}:{}:{}: ", p.file, p.line, p.column)).unwrap_or_default();
        let help = self.help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
        printable(&format!("{place}{}{help}", self.message)).into_owned()
    }
}

impl Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = match self.severity {
            Severity::Note => Level::NOTE,
            Severity::Warning => Level::WARNING,
            Severity::Error => Level::ERROR,
        };
        let mut group = Group::with_title(level.primary_title(printable(&self.message)));
        if let Some(place) = &self.place {
            group = match &place.excerpt {
                Some((line, marks)) => group.element(
                    Snippet::source(line)
                        .path(printable(&place.file))
                        .line_start(place.line)
                        .annotation(AnnotationKind::Primary.span(marks.clone())),
                ),
                None => group.element(Origin::path(printable(&place.file)).line(place.line).char_column(place.column)),
            };
        }
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(printable(help)));
        }
        f.write_str(&Renderer::plain().render(&[group]))
    }
}

impl std::error::Error for Diagnostic {}

impl From<ReadError> for Diagnostic {
    fn from(error: ReadError) -> Diagnostic {
        Diagnostic::error(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_shows_the_line_and_the_fix() {
        let source = Source::new("p.conf", "a\nALL=ful1 \x1b[2J;\n");
        let error = Diagnostic::error("unknown membership `ful1`").at(&source, 6..10).help("write full");
        let shown = error.to_string();
        for part in ["error: unknown membership `ful1`", "--> p.conf:2:5", "2 | ALL=ful1", "^^^^", "help: write full"] {
            assert!(shown.contains(part), "{part} in {shown}");
        }
        assert!(!shown.contains('\x1b') && !error.clone().without_excerpt().to_string().contains("ALL"));
        assert_eq!(error.brief(), "p.conf:2:5: unknown membership `ful1`; write full");
    }

    #[test]
    fn a_line_of_megabytes_gives_a_short_error() {
        let line = "é".repeat(1 << 20);
        let source = Source::new("f", &format!("{line}here{line}"));
        let error = Diagnostic::error(format!("`{line}` is not a port")).at(&source, line.len()..line.len() + 4);
        let shown = error.to_string();
        assert!(shown.len() < 10_000 && shown.contains("é` is not a port") && shown.contains("éhereé"), "{shown}");
        assert!(error.brief().starts_with("f:1:1048577: "));
    }

    #[test]
    fn any_span_can_be_shown() {
        let source = Source::new("f", "é\t漢\n\nx");
        for (start, end) in (0..12).flat_map(|start| (0..12).map(move |end| (start, end))) {
            assert!(Diagnostic::warning("w").at(&source, start..end).to_string().contains("--> f:"));
        }
    }
}
