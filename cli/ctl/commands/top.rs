//! `rsmctl top`.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::style::Stylize;
use ratatui::text::{Line, Text};
use rsm_text::{Table, count};
use serde::Serialize;
use sm_api::{Poller, PortCounters, Ports, Refusal, Request, Top};
use sm_core::health::Job;

use super::arguments::seconds;
use super::counters::{errors, peer, rates};
use crate::ctl::{Outcome, Session, formatting};

/// The rows of each list, where there is no screen to fill.
const ROWS: usize = 10;
const INTERVAL: Duration = Duration::from_secs(2);
/// How often a job's routes are followed again. Away from the master, that reads every switch's table.
const ROUTES_REFRESH: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The time between readings [default: 2]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    interval: Option<Duration>,
    /// Only the links on the routes between these servers, as gpu[01-16]
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
}

/// One job's routes, and the ports by which they leave.
struct Routes {
    hosts: String,
    job: Job,
    sending: Vec<(mad_wire::Guid, mad_wire::PortNum)>,
    read_at: Instant,
}

impl Routes {
    fn read(session: &Session, hosts: String) -> Result<Routes, Refusal> {
        let mut job: Job = session.ask(&Request::Job { hosts: hosts.clone() })?;
        let sending = job.scope.take().unwrap_or_default().sending.iter().map(|id| (id.node, id.port)).collect();
        Ok(Routes { hosts, job, sending, read_at: Instant::now() })
    }
}

#[derive(Serialize)]
struct View<'a> {
    #[serde(flatten)]
    top: Top,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<&'a Job>,
}

impl View<'_> {
    fn ask<'a>(session: &Session, routes: Option<&'a Routes>, rows: usize) -> Result<View<'a>, Refusal> {
        let request = match routes {
            Some(routes) => Request::TopAmong { ports: routes.sending.clone(), rows },
            None => Request::Top { rows },
        };
        Ok(View { top: session.ask(&request)?, job: routes.map(|routes| &routes.job) })
    }

    /// What the lists are about, and what is amiss with the routes.
    fn preface(&self) -> Vec<String> {
        let Some(job) = self.job else { return Vec::new() };
        let findings = job.findings.iter().map(|finding| format!("{}: {}", finding.severity, finding.message));
        let scope = format!("{} The counters include other jobs' traffic.", formatting::job(job));
        std::iter::once(scope).chain(findings).map(|line| rsm_text::printable(&line).into_owned()).collect()
    }

    fn text(&self) -> String {
        let preface: String = self.preface().into_iter().map(|line| line + "\n").collect();
        let lists = lists(&self.top, ROWS).map(|(title, table)| format!("{title}\n{table}")).join("\n");
        if preface.is_empty() { lists } else { format!("{preface}\n{lists}") }
    }
}

/// Each list's title and table.
fn lists(top: &Top, rows: usize) -> [(&'static str, String); 3] {
    let table = |ports: &[PortCounters]| {
        let mut table = Table::new(&["FROM", "TO", "SENDING", "LOAD", "WAITING", "ERRORS"]);
        for port in ports.iter().take(rows) {
            let load = port.load.map_or_else(|| "-".into(), |load| format!("{:.0}%", load * 100.0));
            let [sending, _, waiting] = rates(port);
            table.row(&[&port.port, &peer(port), &sending, &load, &waiting, &errors(port)]);
        }
        if ports.is_empty() { "none\n".into() } else { table.to_string() }
    };
    [("Busiest", table(&top.busiest)), ("Most congested", table(&top.congested)), ("Most errors", table(&top.sickest))]
}

fn screen<'a>(view: &View, height: u16, simulated: bool) -> Text<'a> {
    let top = &view.top;
    let mark = if simulated { "SIMULATED. " } else { "" };
    let mut text = Text::from(Line::from(format!("{mark}{}. q quits.", count(top.ports, "port"))).reversed());
    text.extend(view.preface().into_iter().map(Line::from));
    let room = usize::from(height).saturating_sub(text.height());
    for (title, table) in lists(top, (room / 3).saturating_sub(3).max(1)) {
        text.extend([Line::default(), Line::from(title).bold()]);
        text.extend(table.lines().map(|line| Line::from(line.to_owned())));
    }
    text
}

fn is_quit(event: &Event) -> bool {
    let Event::Key(key) = event else { return false };
    let is_ctrl_c = key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
    is_ctrl_c || matches!(key.code, KeyCode::Char('q') | KeyCode::Esc)
}

/// Polls and redraws until the user quits. Any other event, such as a resize, only redraws.
fn live(
    session: &Session,
    poller: &mut Poller<Session>,
    mut routes: Option<Routes>,
    terminal: &mut DefaultTerminal,
    interval: Duration,
) -> Outcome {
    let broken = |error| Refusal::refused(format!("cannot use the terminal: {error}"));
    loop {
        if let Some(old) = routes.take_if(|routes| routes.read_at.elapsed() > ROUTES_REFRESH) {
            routes = Some(Routes::read(session, old.hosts)?);
        }
        let view = View::ask(session, routes.as_ref(), 100)?;
        let due = Instant::now() + interval;
        let simulated = session.claim_simulated();
        loop {
            terminal
                .draw(|frame| frame.render_widget(screen(&view, frame.area().height, simulated), frame.area()))
                .map_err(broken)?;
            if !event::poll(due.saturating_duration_since(Instant::now())).map_err(broken)? {
                break;
            }
            if is_quit(&event::read().map_err(broken)?) {
                return Ok(true);
            }
        }
        poller.poll()?;
    }
}

/// Shows the live screen on a terminal. Into a pipe, or as JSON, it prints once.
pub(super) fn run(session: &Session, Args { interval, hosts }: Args) -> Outcome {
    let routes = hosts.clone().map(|hosts| Routes::read(session, hosts)).transpose()?;
    let mut poller = Poller::new(session, if hosts.is_some() { Ports::Sparingly(hosts) } else { Ports::Named(None) });
    let once = session.json() || !std::io::stdout().is_terminal();
    let first = poller.poll()?;
    let pause = match interval {
        _ if !once => Some(interval.unwrap_or(INTERVAL).min(Duration::from_millis(500))),
        // On a large fabric, a job's rates are those since the daemon's last poll.
        None if first.age_of_others.is_some() => None,
        _ => Some(interval.unwrap_or(INTERVAL)),
    };
    if poller.finish_watch(first, pause, INTERVAL)?.ports == 0 {
        return Err(Refusal::unreachable("no counters could be read. `rsmctl doctor` says why"));
    }
    if once {
        session.show(&View::ask(session, routes.as_ref(), ROWS)?, View::text)?;
        return Ok(true);
    }
    let mut terminal =
        ratatui::try_init().map_err(|error| Refusal::refused(format!("cannot use the terminal: {error}")))?;
    let outcome = live(session, &mut poller, routes, &mut terminal, interval.unwrap_or(INTERVAL));
    ratatui::restore();
    outcome
}
