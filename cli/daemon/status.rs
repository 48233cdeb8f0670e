//! How the manager is doing, for systemd's status line and for a terminal.

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::Duration;

use mad_wire::smp::SmState;
use rsm_text::{count, hosts_and_routers};
use sd_notify::NotifyState;
use sm_daemon::{Daemon, Mode};

use super::log::Bar;
use super::supervisor::notify;

/// Work that ends sooner than this shows no bar.
const BAR_DELAY: Duration = Duration::from_millis(500);

/// The size of the fabric, as in `128 adapters, 80 switches, 384 links`.
pub fn size(daemon: &Daemon) -> String {
    let fabric = &daemon.snapshot().fabric;
    let hosts = hosts_and_routers(fabric.host_count(), fabric.router_count());
    [hosts, count(fabric.switches().count(), "switch"), count(fabric.links().count(), "link")].join(", ")
}

fn line(daemon: &Daemon) -> String {
    let port = daemon.client.local_port();
    let role = match daemon.state() {
        _ if daemon.mode == Mode::Watch => "Watching",
        SmState::Master => "MASTER",
        SmState::Standby => return format!("STANDBY on {port}"),
        SmState::Discovering => return format!("DISCOVERING on {port}"),
        _ => return format!("NOT ACTIVE on {port}"),
    };
    let sweep = daemon.published.last_sweep();
    let outcome = match sweep.as_deref().map(|sweep| (sweep.subnet_up, sweep.problems.first())) {
        None => return format!("{role} on {port}: first sweep"),
        Some((true, None)) => "subnet up".into(),
        Some((true, Some(problem))) => format!("subnet up, but {}", problem.message),
        Some((false, Some(problem))) => format!("subnet NOT up: {}", problem.message),
        Some((false, None)) => "subnet NOT up".into(),
    };
    format!("{role} on {port}: {}; {outcome}", size(daemon))
}

pub async fn tell_systemd(daemon: &Daemon) -> Infallible {
    let mut role = daemon.published.watch_role();
    let mut sweep = daemon.published.watch_sweeps();
    while std::env::var_os("NOTIFY_SOCKET").is_some() {
        notify(&[NotifyState::Status(&line(daemon))]);
        tokio::select! {
            _ = role.changed() => {}
            _ = sweep.changed() => {}
        }
    }
    std::future::pending().await
}

/// Waits until the manager has found its role and, if it is master, has swept.
pub async fn settled(daemon: &Daemon) {
    let mut role = daemon.published.watch_role();
    let mut sweep = daemon.published.watch_sweeps();
    let is_passive = |state| daemon.mode != Mode::Watch && matches!(state, SmState::Standby | SmState::NotActive);
    tokio::select! {
        _ = async { role.wait_for(|role| is_passive(role.state)).await.map(drop) } => {}
        _ = async { sweep.wait_for(|sweep| sweep.is_some() && daemon.state() != SmState::Discovering).await.map(drop) } => {}
    }
}

/// Draws the progress of the first sweep, if standard error is a terminal.
pub async fn show_progress(daemon: &Daemon) -> Infallible {
    if io::stderr().is_terminal() {
        tokio::select! {
            () = settled(daemon) => {}
            never = draw(daemon) => match never {},
        }
    }
    std::future::pending().await
}

async fn draw(daemon: &Daemon) -> Infallible {
    tokio::time::sleep(BAR_DELAY).await;
    let bar = Bar;
    loop {
        bar.show(daemon.published.progress());
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
