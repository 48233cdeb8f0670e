//! Whoever started rsm: systemd, an init script or a person. They send signals, and want to know how it goes.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::args::Args;
use super::failure::Failure;
use super::log;
use super::process::{self, PidFile};

pub enum Request {
    Reload,
    Stop,
}

/// rsm's side of the contract with whoever started it. The caller awaits [`Supervisor::request`] for signals, and
/// reports its progress with [`Supervisor::running`] and then [`Supervisor::ready`].
pub struct Supervisor {
    hangup: Signal,
    reopen: Signal,
    terminate: Signal,
    interrupt: Signal,
    pid_file: Option<PidFile>,
    must_detach: bool,
}

/// Does nothing unless systemd is listening.
pub fn notify(states: &[NotifyState<'_>]) {
    let _ = sd_notify::notify(false, states);
}

/// Feeds systemd's watchdog for ever. It runs on the manager's thread and waits for a worker thread, so the watchdog
/// fires if either is stuck.
pub async fn feed_watchdog() -> std::convert::Infallible {
    let mut microseconds = 0;
    while sd_notify::watchdog_enabled(false, &mut microseconds) {
        notify(&[NotifyState::Watchdog]);
        let _ = tokio::spawn(tokio::time::sleep(Duration::from_micros(microseconds / 4))).await;
    }
    std::future::pending().await
}

impl Supervisor {
    pub fn new(args: &Args) -> Result<Supervisor, Failure> {
        let listen = |kind| signal(kind).map_err(|error| Failure::refused(format!("cannot catch signals: {error}")));
        Ok(Supervisor {
            hangup: listen(SignalKind::hangup())?,
            reopen: listen(SignalKind::user_defined1())?,
            terminate: listen(SignalKind::terminate())?,
            interrupt: listen(SignalKind::interrupt())?,
            pid_file: args.pidfile.as_deref().map(PidFile::reserve).transpose()?,
            must_detach: args.daemon,
        })
    }

    pub async fn request(&mut self) -> Request {
        loop {
            tokio::select! {
                _ = self.terminate.recv() => return Request::Stop,
                _ = self.interrupt.recv() => return Request::Stop,
                _ = self.reopen.recv() => log::reopen(),
                _ = self.hangup.recv() => {
                    log::reopen();
                    return Request::Reload;
                }
            }
        }
    }

    /// Writes the pid file. Call it once nothing can refuse the start any more.
    pub fn running(&mut self) {
        if let Some(Err(error)) = self.pid_file.as_mut().map(PidFile::write) {
            tracing::warn!("cannot write the pid file: {error}");
        }
    }

    /// Lets `systemctl start` and `rsm -B` return.
    pub fn ready(&mut self) {
        notify(&[NotifyState::Ready]);
        if std::mem::take(&mut self.must_detach) {
            log::flush();
            if let Err(error) = process::detach() {
                tracing::warn!("cannot leave the terminal: {error}");
            }
        }
    }
}
