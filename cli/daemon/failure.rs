//! Why rsm ends with a status other than 0.

use mad_io::umad::OpenError;
use rsm_text::Diagnostic;

/// What ends rsm: the errors to print, and the exit status.
pub struct Failure {
    pub status: u8,
    pub errors: Vec<Diagnostic>,
}

impl Failure {
    pub fn refused(message: impl ToString) -> Failure {
        Diagnostic::error(message.to_string()).into()
    }

    pub fn no_device(message: impl ToString) -> Failure {
        Failure { status: 3, ..Failure::refused(message) }
    }
}

impl From<Vec<Diagnostic>> for Failure {
    fn from(errors: Vec<Diagnostic>) -> Failure {
        Failure { status: 1, errors }
    }
}

impl From<Diagnostic> for Failure {
    fn from(error: Diagnostic) -> Failure {
        vec![error].into()
    }
}

impl From<OpenError> for Failure {
    fn from(error: OpenError) -> Failure {
        Failure::no_device(error)
    }
}
