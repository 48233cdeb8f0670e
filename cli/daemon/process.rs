//! What ties the process to its surroundings: its threads, the background, the pid file and the state's lock.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use mad_io::LocalPort;
use nix::unistd;
use rsm_text::Diagnostic;
use tokio::runtime::{Builder, Runtime};

use super::failure::Failure;
use super::log;

/// Set in the copy of itself that `-B` starts.
const IN_BACKGROUND: &str = "RSM_IN_BACKGROUND";

/// Starts the runtime, and makes any later panic end the process. A manager that had lost one task would still answer
/// polls, and so keep its standby from taking over.
pub fn runtime() -> io::Result<Runtime> {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        log::tell(&Diagnostic::error(format!("rsm has a fault, and ends: {panic}")));
        log::flush();
        std::process::abort();
    }));
    Builder::new_multi_thread().worker_threads(2).enable_all().build()
}

pub fn is_in_background() -> bool {
    std::env::var_os(IN_BACKGROUND).is_some()
}

/// Starts this command again and waits until it has started or failed, so that a failure reaches the caller's terminal
/// and exit status. The copy reports on its standard input.
pub fn start_in_background() -> io::Result<ExitCode> {
    let (mut ours, theirs) = UnixStream::pair()?;
    let mut arguments = std::env::args_os();
    let mut copy = Command::new(std::env::current_exe()?)
        .arg0(arguments.next().unwrap_or_default())
        .args(arguments)
        .env(IN_BACKGROUND, "1")
        .stdin(OwnedFd::from(theirs))
        .spawn()?;
    if ours.read(&mut [0])? == 1 {
        return Ok(ExitCode::SUCCESS);
    }
    Ok(copy.wait()?.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
}

/// Lets go of the caller and its terminal. The working folder stays, since a reload reads relative paths again.
pub fn detach() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    unistd::setsid()?;
    unistd::dup2_stdout(&null)?;
    unistd::dup2_stderr(&null)?;
    unistd::write(io::stdin(), b"1")?;
    Ok(unistd::dup2_stdin(&null)?)
}

/// A locked file that names this process. The lock ends with the process, however it dies.
pub struct PidFile {
    path: PathBuf,
    file: File,
    /// Whether to remove the file at the end. Until it is written, it may hold another manager's process ID.
    is_ours: bool,
}

enum NotTaken {
    Held { by: String },
    Unusable(io::Error),
}

impl PidFile {
    fn take(path: &Path) -> Result<PidFile, NotTaken> {
        let opened = File::options().read(true).append(true).create(true).mode(0o644).open(path);
        let file = opened.map_err(NotTaken::Unusable)?;
        // A file system without locks is no reason to leave a fabric unmanaged.
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            let pid = io::read_to_string(file.take(32)).ok().and_then(|text| text.trim().parse::<u32>().ok());
            return Err(NotTaken::Held { by: pid.map_or("another rsm".into(), |pid| format!("rsm (process {pid})")) });
        }
        let is_ours = file.metadata().is_ok_and(|file| file.is_file() && file.len() == 0);
        Ok(PidFile { path: path.into(), file, is_ours })
    }

    /// The file of `-J`, still unwritten.
    pub fn reserve(path: &Path) -> Result<PidFile, Failure> {
        let message = match PidFile::take(path) {
            Ok(file) => return Ok(file),
            Err(NotTaken::Held { by }) => format!("{by} is running, and has the pid file {}", path.display()),
            Err(NotTaken::Unusable(error)) => format!("cannot write the pid file {}: {error}", path.display()),
        };
        Err(Diagnostic::error(message).help("name another with -J").into())
    }

    /// Keeps a second rsm out of the port's state, which it would write before the kernel refused it the port. `None`
    /// if the folder cannot be written, which the store reports.
    pub fn lock_state(folder: &Path, port: &LocalPort) -> Result<Option<PidFile>, Failure> {
        let _ = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
        match PidFile::take(&folder.join("lock")) {
            Ok(mut lock) => {
                let _ = lock.write();
                // Were it removed at the end, two starts could each lock a file of their own.
                lock.is_ours = false;
                Ok(Some(lock))
            }
            Err(NotTaken::Unusable(_)) => Ok(None),
            Err(NotTaken::Held { by }) => {
                Err(Failure::refused(format!("{by} already manages {port}. Stop it, or choose another port with -g")))
            }
        }
    }

    pub fn write(&mut self) -> io::Result<()> {
        self.file.set_len(0)?;
        self.is_ours = true;
        self.file.write_all(format!("{}\n", std::process::id()).as_bytes())
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        if self.is_ours {
            let _ = fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use nix::sys::resource::{Resource, setrlimit};
    use nix::sys::signal::Signal;

    use super::*;

    /// Each of these would otherwise catch the panic, and let the process go on.
    fn panic_in(place: &str) {
        fn fault() {
            panic!("on purpose");
        }
        setrlimit(Resource::RLIMIT_CORE, 0, 0).unwrap();
        let runtime = runtime().unwrap();
        match place {
            "task" => drop(runtime.block_on(runtime.spawn(async { fault() }))),
            "blocking" => drop(runtime.block_on(runtime.spawn_blocking(fault))),
            _ => drop(std::thread::spawn(fault).join()),
        }
    }

    #[test]
    fn a_panic_in_any_task_ends_the_process() {
        const PLACE: &str = "RSM_TEST_PANIC_IN";
        if let Ok(place) = std::env::var(PLACE) {
            return panic_in(&place);
        }
        for place in ["task", "blocking", "thread"] {
            let mut copy = Command::new(std::env::current_exe().unwrap());
            let output = copy.arg("a_panic_in_any_task_ends_the_process").env(PLACE, place).output().unwrap();
            assert_eq!(output.status.signal(), Some(Signal::SIGABRT as i32), "{place}");
            assert!(String::from_utf8_lossy(&output.stderr).contains("rsm has a fault, and ends"), "{output:?}");
        }
    }
}
