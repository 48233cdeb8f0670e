//! `rsmctl doctor --since 12h`, which prints the recorded faults of that period after the present ones.

use std::path::Path;

use serde::Serialize;
use sm_api::{Moment, Refusal, Request, Scope, Timeline};
use sm_daemon::control::moment;

use crate::ctl::Session;
use crate::ctl::commands::history;

/// Reads `--since` as a time or as the path of a saved report. A file that exists is a report, whatever it is called.
pub(super) fn time_or_file(since: Option<&Path>) -> Result<(Option<Moment>, Option<&Path>), Refusal> {
    let Some(text) = since.filter(|path| !path.exists()).and_then(Path::to_str) else { return Ok((None, since)) };
    let looks_like_a_time = text.starts_with(|c: char| c.is_ascii_digit()) && !text.contains(['.', '/']);
    match moment(text) {
        Ok(time) => Ok((Some(time), None)),
        Err(help) if looks_like_a_time => {
            Err(Refusal::refused(format!("`{}` is neither a file nor a time: {help}", rsm_text::printable(text))))
        }
        Err(_) => Ok((None, since)),
    }
}

/// Prints the report, and with a time what has happened since. Returns whether any of that was a fault.
pub(super) fn show<T: Serialize>(
    session: &Session,
    report: &T,
    render: impl FnOnce(&T) -> String,
    scope: Scope,
) -> Result<bool, Refusal> {
    #[derive(Serialize)]
    struct WithHistory<'a, T> {
        #[serde(flatten)]
        report: &'a T,
        history: &'a Timeline,
    }
    if scope.since.is_none() {
        return session.show(report, render).map(|()| false);
    }
    let place =
        if scope.hosts.is_some() { "At these servers and on the ways between them" } else { "In the whole fabric" };
    let history: Timeline = session.ask(&Request::Timeline(scope))?;
    let text = |_: &WithHistory<T>| format!("Now:\n{}\n{}", render(report), history::render_fabric(&history, place));
    session.show(&WithHistory { report, history: &history }, text)?;
    Ok(history.has_faults())
}
