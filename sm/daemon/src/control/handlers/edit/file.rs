//! Which file an edit goes to, writing it, and taking that back.

use std::fs;
use std::path::{Path, PathBuf};

use rsm_text::{Diagnostic, Source};
use sm_api::{Edit, Refusal};
use sm_config::{FILE_LIMIT, edit};
use sm_core::Snapshot;

use crate::control::Handles;
use crate::control::views::partitions::{Draft, draft, unchanged};

/// The file that holds the partitions, or is to.
#[derive(Clone)]
pub struct Home {
    pub path: PathBuf,
    /// It is the rsm.toml, so it holds more.
    pub is_settings: bool,
}

/// How to take a write back.
pub enum Undo {
    Remove,
    Restore {
        old: String,
        written: String,
    },
    /// What was there could not be read.
    Impossible,
}

/// A view's first partitions go in the rsm.toml that -F names, or else in the first place that rsm looks for them.
pub fn home(handles: &Handles, edit: &Edit) -> Result<Option<Home>, Refusal> {
    let mut sources = handles.settings.sources();
    if sources.policy_path().is_none() {
        // A file that has appeared since the last reload must not be hidden behind a new one.
        sources = handles.settings.on_disk().map_err(|errors| unchanged(&errors))?;
    }
    let toml = sources.toml_path();
    let fits_toml = |path: &PathBuf| match edit {
        Edit::Apply(file) => Source::read(path, FILE_LIMIT)
            .is_ok_and(|settings| edit::replace(Some(&settings), &Source::new("", &file.text)).is_ok()),
        _ => true,
    };
    let named = || toml.clone().filter(|path| handles.settings.is_named() && fits_toml(path));
    let usual = || handles.settings.system().map(|system| system.join("rsm/partitions.conf"));
    let path = sources.policy_path().map(Path::to_owned).or_else(named).or_else(usual);
    Ok(path.map(|path| Home { is_settings: Some(&path) == toml.as_ref(), path }))
}

/// By its name, or by where its links lead.
pub fn is_under(path: &Path, folder: impl AsRef<Path>) -> bool {
    path.starts_with(&folder) || path.canonicalize().is_ok_and(|real| real.starts_with(&folder))
}

pub fn open_default(name: impl Into<String>) -> Source {
    Source::new(name, edit::open_default())
}

/// Gives no [`Undo`] if the file is as it was.
pub fn write(
    handles: &Handles,
    snapshot: &Snapshot,
    edit: &Edit,
    home: &Home,
) -> Result<(Draft, Option<Undo>), Refusal> {
    let (path, failed) = (&home.path, |error| unchanged(&[error]));
    let exists = path.symlink_metadata().is_ok();
    let is_new = !exists && handles.settings.sources().policy_path().is_none();
    // A file that is lost, or too damaged to read, is no reason to refuse the one that replaces it.
    let replaces = matches!(edit, Edit::Apply(_)) && !home.is_settings && Source::read(path, FILE_LIMIT).is_err();
    if is_new {
        let first = draft(snapshot, edit, &open_default(path.display().to_string()), false)?;
        if first.text == edit::open_default() {
            return Ok((first, None));
        }
        let fix = "give rsm a partition file that it may write, with -P or `file` under [policy]";
        edit::create(path).map_err(|error| failed(error.help(fix)))?;
    } else if replaces {
        let draft = draft(snapshot, edit, &open_default(path.display().to_string()), false)?;
        edit::write_atomically(path, &draft.text).map_err(failed)?;
        return Ok((draft, Some(if exists { Undo::Impossible } else { Undo::Remove })));
    }
    let (mut outcome, mut old) = (Err(unchanged(&[])), None);
    let changed = edit::update(path, |current| {
        // As it is on disk, with its own line ends.
        old = (!is_new).then(|| fs::read_to_string(path).unwrap_or_else(|_| current.text.clone()));
        outcome = draft(snapshot, edit, current, home.is_settings);
        Ok(outcome.as_ref().map_or(&current.text, |draft| &draft.text).clone())
    });
    if is_new && changed != Ok(true) && fs::read_to_string(path).is_ok_and(|text| text == edit::open_default()) {
        let _ = fs::remove_file(path);
    }
    let (changed, draft) = (changed.map_err(failed)?, outcome?);
    let undo = changed.then(|| old.map_or(Undo::Remove, |old| Undo::Restore { old, written: draft.text.clone() }));
    Ok((draft, undo))
}

/// Leaves alone a file that someone else has changed meanwhile.
pub fn undo(path: &Path, undo: Undo) -> Result<(), Diagnostic> {
    let name = path.display();
    match undo {
        Undo::Restore { old, written } => {
            edit::update(path, |now| Ok(if now.text == written { old } else { now.text.clone() })).map(drop)
        }
        Undo::Remove => fs::remove_file(path).map_err(|e| Diagnostic::error(format!("cannot remove {name}: {e}"))),
        Undo::Impossible => {
            Err(Diagnostic::error(format!("{name} could not be read before, so it cannot be put back")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_does_not_lead_a_rehearsal_into_the_systems_files() {
        let root = tempfile::tempdir().unwrap();
        let [system, real, link, own] = ["etc", "etc/p.conf", "link", "own"].map(|name| root.path().join(name));
        fs::create_dir(&system).unwrap();
        [&real, &own].into_iter().for_each(|file| fs::write(file, "").unwrap());
        std::os::unix::fs::symlink(&real, &link).unwrap();
        let system = system.canonicalize().unwrap();
        assert_eq!([real, link, own].map(|path| is_under(&path, &system)), [true, true, false]);
    }
}
