//! Where control sockets are, and which one a command means.

use std::fmt::Display;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use nix::unistd::geteuid;
use rsm_text::printable;

use crate::Refusal;

const FOLDER: &str = "/run/rsm";
const SIMULATION: &str = "simulation.sock";

/// The socket of the daemon on a port, by the port's GUID or its name.
pub fn default_socket(port: impl Display) -> PathBuf {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-:".contains(c);
    Path::new(FOLDER).join(port.to_string().replace(|c| !plain(c), "_") + ".sock")
}

/// The socket of this process while it has no port to name one after.
pub fn waiting_socket() -> PathBuf {
    default_socket(format_args!("waiting-{}", std::process::id()))
}

/// The socket of this user's simulation. It makes the folder, and refuses one that someone else could write to.
pub fn simulation_socket() -> io::Result<PathBuf> {
    let folders = simulation_folders();
    for folder in &folders {
        // It may exist already. Whether it can be used is checked either way.
        let _ = fs::DirBuilder::new().mode(0o700).create(folder);
        if is_private(folder) {
            return Ok(folder.join(SIMULATION));
        }
    }
    let names: Vec<_> = folders.iter().map(|folder| folder.display().to_string()).collect();
    if folders.iter().all(|folder| folder.symlink_metadata().is_err()) {
        let message = format!("cannot make the folder {}. Give --socket PATH", names.join(" or "));
        return Err(io::Error::new(io::ErrorKind::NotFound, message));
    }
    let message = format!("{} is not a folder of this user's alone. Give --socket PATH", names.join(" or "));
    Err(io::Error::new(io::ErrorKind::PermissionDenied, message))
}

fn simulation_folders() -> Vec<PathBuf> {
    let session = env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|folder| is_private(folder));
    let temporary = env::temp_dir().join(format!("rsm-{}", geteuid()));
    session.map(|folder| folder.join("rsm")).into_iter().chain([temporary]).collect()
}

fn is_private(folder: &Path) -> bool {
    let found = folder.symlink_metadata();
    found.is_ok_and(|found| found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0)
}

/// The daemons that a command may mean.
#[derive(Debug)]
pub struct Daemons {
    real: Vec<PathBuf>,
    simulation: Option<PathBuf>,
}

impl Daemons {
    /// Those that listen on default sockets.
    pub fn find() -> Daemons {
        Daemons::find_in(Path::new(FOLDER), &simulation_folders())
    }

    /// Only this one, whether or not it listens.
    pub fn named(socket: PathBuf) -> Daemons {
        Daemons { real: vec![socket], simulation: None }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Path) -> bool) {
        self.real.retain(|socket| keep(socket));
        self.simulation = self.simulation.take().filter(|socket| keep(socket));
    }

    fn find_in(real: &Path, simulations: &[PathBuf]) -> Daemons {
        // One that this user may not open still counts, or a command meant for it would go to a simulation.
        let listens = |path: &PathBuf| match UnixStream::connect(path) {
            Ok(_) => true,
            Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
        };
        let files = fs::read_dir(real).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut real: Vec<_> = files.filter(|path| path.extension() == Some("sock".as_ref())).filter(listens).collect();
        real.sort();
        let simulations = simulations.iter().filter(|folder| is_private(folder));
        Daemons { real, simulation: simulations.map(|folder| folder.join(SIMULATION)).find(listens) }
    }

    /// The one socket, or `None` if no daemon runs.
    pub fn choose(self, is_for_owner: bool) -> Result<Option<PathBuf>, Refusal> {
        let why = match (&self.real[..], &self.simulation) {
            ([], _) => return Ok(self.simulation),
            ([_], Some(_)) if is_for_owner => "a real daemon and a simulation both run, and this changes something",
            ([only], _) => return Ok(Some(only.clone())),
            _ => "several daemons run",
        };
        let option = |path: &PathBuf| format!("\n  --socket {}", printable(&path.to_string_lossy()));
        let simulation = self.simulation.iter().map(|path| option(path) + "  (SIMULATED)");
        let options: String = self.real.iter().map(option).chain(simulation).collect();
        Err(Refusal::usage(format!("{why}. Name a port with -g, or choose one:{options}")))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_rehearsal_cannot_reach_the_real_fabric() {
        let [real, private] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        fs::set_permissions(private.path(), fs::Permissions::from_mode(0o700)).unwrap();
        let choose = |changes| Daemons::find_in(real.path(), &[private.path().into()]).choose(changes);
        let first = real.path().join("a.sock");
        let simulation = private.path().join(SIMULATION);

        drop(UnixListener::bind(real.path().join("stale.sock")));
        assert_eq!(choose(true), Ok(None));
        let _simulation = UnixListener::bind(&simulation).unwrap();
        assert_eq!(choose(true), Ok(Some(simulation)));
        let _first = UnixListener::bind(&first).unwrap();
        assert_eq!(choose(false), Ok(Some(first)));
        assert!(choose(true).unwrap_err().message.ends_with("simulation.sock  (SIMULATED)"));
        let _second = UnixListener::bind(real.path().join("b.sock")).unwrap();
        assert_eq!(choose(false).unwrap_err().message.matches("--socket").count(), 3);
    }

    #[test]
    fn a_simulation_in_a_folder_that_others_can_write_is_not_trusted() {
        let folder = tempfile::tempdir().unwrap();
        let _listener = UnixListener::bind(folder.path().join(SIMULATION)).unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        assert_eq!(Daemons::find_in(&folder.path().join("none"), &[folder.path().into()]).choose(false), Ok(None));
    }

    #[test]
    fn a_ports_name_stays_inside_the_folder() {
        assert_eq!(default_socket("mlx5_0:1"), Path::new("/run/rsm/mlx5_0:1.sock"));
        assert_eq!(default_socket("../x"), Path::new("/run/rsm/___x.sock"));
    }
}
