//! Managing a simulated fabric.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use rsm_text::printable;
use sm_api::Daemons;
use sm_core::Snapshot;
use sm_core::fabric::Node;
use sm_daemon::{Daemon, Settings, Store};

use super::args::Args;
use super::failure::Failure;
use super::faults::SimulatedFabric;
use super::supervisor::Supervisor;
use super::{http, log, session, status, twin};

pub async fn manage(args: &Args, supervisor: &mut Supervisor, fabric: &str) -> Result<(), Failure> {
    let (sim, gaps) = twin::start(args, fabric)?;
    let is_twin = gaps.is_some();
    if let Some(gaps) = gaps {
        log::print(&gaps);
    }
    let settings = Settings::load(args.flags.clone(), args.system(), Store::default())?;
    // A site's own file may name a port that this fabric does not have.
    let node = settings.config().manager.port.clone().filter(|port| sim.node(port).is_ok());
    let transport = sim.attach(node.as_deref(), None).map_err(Failure::refused)?;
    let daemon = Daemon::new(transport, args.mode(), settings, Store::default());
    args.keep_history(&daemon, sm_daemon::history::Place::Memory);
    // The folder that a site's file names is the real manager's.
    if let Ok(of_flags) = sm_config::load_saved(&args.flags, &Default::default())
        && let Some(folder) = of_flags.config.dumps.folder
    {
        daemon.keep_dumps_in(sm_daemon::DumpFolder::Only(folder));
    }
    let socket = match args.socket.clone().map_or_else(sm_api::simulation_socket, Ok) {
        Ok(path) => Some(path),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            tracing::warn!("{error}. The simulation runs with no control socket, so rsmctl cannot reach it");
            None
        }
        Err(error) => return Err(Failure::refused(error)),
    };
    let ibsim = async {
        match &args.ibsim_socket {
            Some(name) => simfabric::serve_ibsim(sim.clone(), name).await,
            None => std::future::pending().await,
        }
    };
    let simulation = Arc::new(SimulatedFabric { sim: sim.clone(), is_twin });
    tokio::select! {
        biased;
        Err(error) = ibsim => return Err(Failure::refused(error)),
        never = introduce(args, &daemon, fabric, socket.as_deref()) => match never {},
        end = session::run(&daemon, supervisor, socket.as_deref(), None, Some(simulation)) => end?,
    };
    if args.once {
        log::print(&summary(&daemon, fabric));
    }
    Ok(())
}

/// Once the fabric is up, prints its size, the link to the console and some commands to try.
async fn introduce(args: &Args, daemon: &Daemon, fabric: &str, socket: Option<&Path>) -> Infallible {
    if !args.once {
        status::settled(daemon).await;
        let suggestions = match socket {
            Some(socket) if socket.exists() => suggestions(args, socket, &daemon.snapshot()),
            _ => String::new(),
        };
        let link = http::console_link(daemon).await;
        let console = link.map(|link| format!("The console is at {link}\n")).unwrap_or_default();
        log::print(&format!("\n{}\n{console}{suggestions}", summary(daemon, fabric)));
    }
    std::future::pending().await
}

fn summary(daemon: &Daemon, fabric: &str) -> String {
    let outcome = match daemon.published.last_sweep().as_deref() {
        Some(sweep) if sweep.subnet_up => format!("It came up in {:.0?}.", sweep.took),
        _ => "It is not up: `rsmctl status` says why.".into(),
    };
    format!("SIMULATED {}: {}. {outcome}", printable(fabric), status::size(daemon))
}

/// How a suggested command names a node: by its host name if that is unique and needs no quotes, or else by its GUID.
fn node_argument(snapshot: &Snapshot, node: &Node) -> String {
    let name = node.host_name();
    let is_plain = name.starts_with(char::is_alphabetic)
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        && snapshot.fabric.matching(name).len() == 1;
    if is_plain { name.into() } else { node.guid().to_string() }
}

fn suggestions(args: &Args, socket: &Path, snapshot: &Snapshot) -> String {
    let fabric = &snapshot.fabric;
    let mut hosts: Vec<&Node> = fabric.nodes().filter(|node| node.is_host()).collect();
    hosts.sort_by_key(|host| host.host_name());
    let mut commands = vec![("status".to_owned(), "the manager and the subnet")];
    if let [first, .., last] = hosts[..] {
        commands.push((
            format!("path {} {}", node_argument(snapshot, first), node_argument(snapshot, last)),
            "a route, hop by hop",
        ));
    }
    let trunk = fabric.links().find(|(a, b)| fabric.switch(a.node).and(fabric.switch(b.node)).is_some());
    if let Some((switch, port)) = trunk.and_then(|(end, _)| Some((fabric.node(end.node)?, end.port))) {
        commands.push((format!("sim cut {}/{port}", node_argument(snapshot, switch)), "pull a cable"));
        commands.push(("events".into(), "how the manager routed around it"));
    }
    commands.push(("doctor".into(), "what is wrong, and what to do"));

    // Beside a real daemon, rsmctl would ask that one.
    let is_found =
        args.socket.is_none() && Daemons::find().choose(false).is_ok_and(|found| found.as_deref() == Some(socket));
    let socket = if is_found { String::new() } else { format!(" --socket {}", shell_word(&socket.to_string_lossy())) };
    let width = commands.iter().map(|(command, _)| command.len()).max().unwrap_or_default();
    let mut text = String::from("In another terminal, try:\n");
    text.extend(commands.iter().map(|(command, what)| format!("  {}{socket} {command:width$}  # {what}\n", rsmctl())));
    if let Some(name) = &args.ibsim_socket {
        text += &format!("  IBSIM_SOCKNAME={} ibsim-run ibnetdiscover\n", shell_word(name));
    }
    text + "Ctrl-C ends the simulation.\n"
}

/// Quotes a path or an argument for the user's shell. Quoting fails only for a NUL, which neither can hold.
fn shell_word(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| text.into(), String::from)
}

/// How to run the rsmctl that belongs to this rsm.
fn rsmctl() -> String {
    let beside = std::env::current_exe().map(|rsm| rsm.with_file_name("rsmctl")).unwrap_or_default();
    let path = std::env::var_os("PATH").unwrap_or_default();
    if std::env::var_os("CARGO_MANIFEST_DIR").is_some() {
        // `cargo run` builds only the binary that it runs.
        format!("cargo run -q{} --bin rsmctl --", if cfg!(debug_assertions) { "" } else { " --release" })
    } else if beside.exists() && !std::env::split_paths(&path).any(|folder| folder.join("rsmctl") == beside) {
        let here = std::env::current_dir().unwrap_or_default();
        let relative = beside.strip_prefix(here).ok().filter(|relative| relative.components().count() > 1);
        shell_word(&relative.unwrap_or(&beside).to_string_lossy())
    } else {
        "rsmctl".into()
    }
}
