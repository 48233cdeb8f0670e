//! Formats the values that several commands print.

use std::fmt::Display;

use rsm_text::{Severity, count, printable};
use sm_api::{Bandwidth, Event, Link, Port, Problem, host_list};

/// The most lines of one kind that a summary has. JSON has them all.
const MOST_LINES: usize = 20;

pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// A link as in `4x HDR`.
pub(super) fn width_and_speed(link: &Link) -> String {
    format!("{} {}", link.lanes.map_or_else(|| "?x".into(), |lanes| format!("{lanes}x")), link.speed)
}

pub(super) fn joined(items: &[impl ToString], between: &str) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(between)
}

/// A number of ports and their hosts, as in `16 ports: node[01-16]`.
pub(super) fn hosts<'a>(ports: impl Iterator<Item = &'a Port> + Clone) -> String {
    format!("{}: {}", count(ports.clone().count(), "port"), host_list(ports))
}

/// A port's state, which is only the last known one if its device cannot be asked.
pub(super) fn port_state(state: &str, is_out_of_reach: bool) -> String {
    if is_out_of_reach { format!("out of reach, was {state}") } else { state.into() }
}

/// Ports with their numbers, as long as they are few.
pub(super) fn ports(ports: &[Port]) -> String {
    const MOST_NUMBERED: usize = 4;
    if ports.len() > MOST_NUMBERED {
        return hosts(ports.iter());
    }
    ports.iter().map(Port::to_string).collect::<Vec<_>>().join(", ")
}

/// The estimated quality of the routes. The "ordered all-to-all" is the shift pattern, in each round of which every
/// host sends to the one a fixed number of places further on.
pub(super) fn bandwidth(Bandwidth { random_bw, shift_bw, shift_worst }: Bandwidth) -> String {
    let means = format!(
        "{:.0}% of line rate for random traffic, {:.0}% for an ordered all-to-all",
        random_bw * 100.0,
        shift_bw * 100.0
    );
    if shift_worst == 0.0 { means } else { format!("{means} ({shift_worst:.2} flows on its worst link)") }
}

/// What one job's view covers.
pub(super) fn job(job: &sm_core::health::Job) -> String {
    format!(
        "The job has {} with {}, and {} over {} and {}.",
        count(job.servers, "server"),
        count(job.adapters, "adapter"),
        count(job.routes as usize, "route"),
        count(job.switches, "switch"),
        count(job.cables, "cable"),
    )
}

/// The routing engine and why it was chosen. Adopted tables have no engine, and their reason already says so.
pub(super) fn engine(engine: &str, reason: &str) -> String {
    if engine == "adopted" { reason.into() } else { format!("{engine}: {reason}") }
}

pub(super) fn duration(seconds: f64) -> String {
    match seconds as u64 {
        0 if seconds < 0.001 => format!("{:.0} us", seconds * 1e6),
        0 => format!("{:.0} ms", seconds * 1e3),
        1..10 => format!("{seconds:.1} s"),
        whole @ 10..120 => format!("{whole} s"),
        whole @ 120..7200 => format!("{} min", whole / 60),
        whole @ 7200..172_800 => format!("{} h", whole / 3600),
        whole => format!("{} days", whole / 86_400),
    }
}

/// Lines of `Name:  value`, with the values in one column.
#[derive(Default)]
pub(super) struct Summary(Vec<(&'static str, String)>);

impl Summary {
    pub fn line(&mut self, name: &'static str, value: impl Display) {
        self.0.push((name, printable(&value.to_string()).into_owned()));
    }

    /// Adds a line for each value, with the name on the first. Past [`MOST_LINES`], it only counts them.
    pub fn lines(&mut self, name: &'static str, values: impl IntoIterator<Item = String>) {
        let mut values = values.into_iter();
        for (index, value) in values.by_ref().take(MOST_LINES).enumerate() {
            self.line(if index == 0 { name } else { "" }, value);
        }
        let left_out = values.count();
        if left_out > 0 {
            self.line("", and_more(left_out));
        }
    }

    pub fn text(&self) -> String {
        let width = self.0.iter().map(|(name, _)| name.len() + 2).max().unwrap_or(0);
        let label = |name: &str| if name.is_empty() { String::new() } else { format!("{name}:") };
        self.0.iter().map(|(name, value)| format!("{:width$}{value}\n", label(name))).collect()
    }
}

fn and_more(more: usize) -> String {
    format!("and {more} more, which --json lists")
}

/// An event as one line.
pub(super) fn event(event: &Event) -> String {
    format!("{}  {:7}  {:17}  {}\n", event.time, event.severity, printable(&event.kind), printable(&event.message))
}

/// A problem or a finding, laid out as an error in a file is.
pub(super) fn finding(severity: Severity, message: &str, action: &str) -> String {
    format!("{severity}: {}\n  = help: {}\n", printable(message), printable(action))
}

pub(super) fn problems(problems: &[Problem]) -> String {
    let (shown, rest) = problems.split_at(problems.len().min(MOST_LINES));
    let mut text: String =
        shown.iter().map(|problem| finding(problem.severity, &problem.message, &problem.action)).collect();
    if !rest.is_empty() {
        text += &format!("{}\n", and_more(rest.len()));
    }
    text
}
