//! Which file an edit goes to, writing it, and taking that back.

use std::fs;
use std::path::{Path, PathBuf};

use rsm_text::{Diagnostic, Source};
use sm_api::{Edit, Refusal};
use sm_config::FILE_LIMIT;
use sm_config::edit::{self, Rewrite, Written};

use super::batch::Draft;
use crate::control::Handles;
use crate::control::views::partitions::unchanged;
use crate::policy::{self, LocalPolicy};

/// The file that holds the partitions, or is to.
#[derive(Clone)]
pub struct PolicyFile {
    pub path: PathBuf,
    /// Whether it is the rsm.toml, which holds settings as well as partitions.
    pub is_settings: bool,
}

/// How to take a write back.
pub enum Undo {
    Remove,
    Restore(Written),
    /// What was there could not be read.
    Impossible,
}

/// The file that `edit` is to be written to. A site's first partitions go in the rsm.toml that -F names, or else in the
/// first place where rsm looks for them. It is `None` if there is no such place.
pub fn policy_file(handles: &Handles, edit: &Edit) -> Result<Option<PolicyFile>, Refusal> {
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
    let path = if let Some(path) = sources.policy_path() {
        path.to_owned()
    } else if let Some(path) = &toml
        && handles.settings.is_named()
        && fits_toml(path)
    {
        path.clone()
    } else if let Some(system) = handles.settings.system() {
        system.join("rsm/partitions.conf")
    } else {
        return Ok(None);
    };
    Ok(Some(PolicyFile { is_settings: Some(&path) == toml.as_ref(), path }))
}

/// Whether `path` is in `folder`, by its name or by where its links lead.
pub fn is_under(path: &Path, folder: impl AsRef<Path>) -> bool {
    path.starts_with(&folder) || path.canonicalize().is_ok_and(|real| real.starts_with(&folder))
}

/// What edits start from.
enum Start {
    /// The file, as it is when it has been locked.
    File,
    /// The policy in force, because there is no file yet.
    NewFile,
    /// The same, because the file is lost or too damaged to read. That is no reason to refuse the one that replaces it.
    Replacement { exists: bool },
}

/// The file that a set of edits goes to, with the policy in force. A dry run calls `rehearse`, and a real edit `write`.
pub struct Destination<'a> {
    pub file: &'a PolicyFile,
    pub local_policy: &'a LocalPolicy,
    /// Whether any file holds partitions now.
    pub has_policy_file: bool,
    /// Whether the edit puts a whole policy in place of the one in force.
    pub replaces_all: bool,
}

impl Destination<'_> {
    fn start(&self) -> Start {
        let PolicyFile { path, is_settings } = self.file;
        let exists = path.symlink_metadata().is_ok();
        if !exists && !self.has_policy_file {
            Start::NewFile
        } else if self.replaces_all && !is_settings && Source::read(path, FILE_LIMIT).is_err() {
            Start::Replacement { exists }
        } else {
            Start::File
        }
    }

    fn in_force(&self) -> Source {
        Source { name: self.file.path.display().to_string(), ..self.local_policy.history.text.source() }
    }

    /// `file` with the changes that it has missed.
    fn caught_up(&self, file: &Source) -> Result<Source, Refusal> {
        if !self.local_policy.is_file_behind || self.replaces_all {
            return Ok(file.clone());
        }
        // A file that could be brought up to date has been by now, and one that has just appeared is nobody's to
        // change.
        if self.has_policy_file || !self.file.is_settings {
            let error = Diagnostic::error(format!("{} lacks changes to the partitions in force", file.name));
            return Err(unchanged(&[error.help("`rsmctl status` says why. Reload it if it was changed")]));
        }
        let text =
            policy::file::holding(file, true, &self.local_policy.history.text).map_err(|error| unchanged(&[error]))?;
        Ok(Source { name: file.name.clone(), text })
    }

    fn rewrite(&self) -> Rewrite {
        if self.replaces_all { Rewrite::Replacement } else { Rewrite::Edit }
    }

    /// What [`Destination::write`] would write. It refuses a text that could not be written without damage to the file.
    pub fn rehearse(&self, make: impl FnOnce(&Source) -> Result<Draft, Refusal>) -> Result<Draft, Refusal> {
        if !matches!(self.start(), Start::File) {
            return make(&self.in_force());
        }
        let path = &self.file.path;
        let current = Source::read(path, FILE_LIMIT).map_err(|error| unchanged(&[error.into()]))?;
        let draft = make(&self.caught_up(&current)?)?;
        edit::check_update(path, self.rewrite(), &draft.text).map_err(|error| unchanged(&[error]))?;
        Ok(draft)
    }

    /// Writes what `make` makes of the file, if it makes anything. It gives no [`Undo`] if the file is as it was.
    pub fn write(
        &self,
        make: impl FnOnce(&Source) -> Result<Option<Draft>, Refusal>,
    ) -> Result<Option<(Draft, Option<Undo>)>, Refusal> {
        let path = &self.file.path;
        let failed = |error| unchanged(&[error]);
        let start = self.start();
        if matches!(start, Start::File) {
            return self.update(make);
        }
        let Some(draft) = make(&self.in_force())? else { return Ok(None) };
        let undo = if let Start::Replacement { exists } = start {
            edit::write_atomically(path, &draft.text).map_err(failed)?;
            Some(if exists { Undo::Impossible } else { Undo::Remove })
        } else if draft.text != *self.local_policy.history.text.text {
            let fix = "give rsm a partition file that it may write, with -P or `file` under [policy]";
            edit::create(path, &draft.text).map_err(|error| failed(error.help(fix)))?;
            Some(Undo::Remove)
        } else {
            None
        };
        Ok(Some((draft, undo)))
    }

    fn update(
        &self,
        make: impl FnOnce(&Source) -> Result<Option<Draft>, Refusal>,
    ) -> Result<Option<(Draft, Option<Undo>)>, Refusal> {
        let path = &self.file.path;
        let mut outcome = Ok(None);
        let written = edit::update(path, self.rewrite(), |current| {
            outcome = self.caught_up(current).and_then(|current| make(&current));
            match &outcome {
                Ok(Some(draft)) => Ok(draft.text.clone()),
                Ok(None) | Err(_) => Ok(current.text.clone()),
            }
        });
        let written = written.map_err(|error| unchanged(&[error]))?;
        if let Some(written) = &written {
            policy::file::warn_of_unknown_bytes(path, written);
        }
        Ok(outcome?.map(|draft| (draft, written.map(Undo::Restore))))
    }
}

/// Takes a write back. A file that someone else has changed since is not restored.
pub fn undo(path: &Path, undo: Undo) -> Result<(), Diagnostic> {
    let name = path.display();
    match undo {
        Undo::Restore(written) => written.undo(path),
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
    fn a_link_does_not_lead_a_simulation_into_the_systems_files() {
        let root = tempfile::tempdir().unwrap();
        let [system, real, link, own] = ["etc", "etc/p.conf", "link", "own"].map(|name| root.path().join(name));
        fs::create_dir(&system).unwrap();
        for file in [&real, &own] {
            fs::write(file, "").unwrap();
        }
        std::os::unix::fs::symlink(&real, &link).unwrap();
        let system = system.canonicalize().unwrap();
        assert_eq!([real, link, own].map(|path| is_under(&path, &system)), [true, true, false]);
    }
}
