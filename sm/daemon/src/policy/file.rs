//! Bringing a manager's own partition file up to a policy that came from elsewhere.

use std::path::Path;

use rsm_text::{Diagnostic, Source};
use sm_config::{Policy, PolicyText, edit};

use super::rules::Standing;

/// What `current` has to become to hold `policy`. `is_settings` says that it is the rsm.toml, which holds more.
pub(crate) fn holding(current: &Source, is_settings: bool, policy: &PolicyText) -> Result<String, Diagnostic> {
    if is_settings { edit::replace(Some(current), &policy.source()) } else { Ok(policy.text.to_string()) }
}

/// Saves partitions that no history has beside their file, before another manager's take their place.
pub(crate) fn keep_copy(path: &Path, own: &PolicyText) {
    let copy = path.with_added_extension("replaced");
    match edit::write_atomically(&copy, &own.text) {
        Ok(()) => {
            tracing::warn!("this manager's own partitions are not the shared ones, and are kept in {}", copy.display())
        }
        Err(error) => tracing::warn!("{}", error.brief()),
    }
}

/// Writes the policy in force into the file, and gives the file's whole text and its partitions. A file that someone has
/// changed, and not yet reloaded, is left alone.
pub(crate) fn catch_up(
    path: &Path,
    is_settings: bool,
    standing: &Standing,
    in_force: &Policy,
) -> Result<(String, PolicyText), Diagnostic> {
    let mut whole = String::new();
    let read = |source: &Source| PolicyText::read(source, in_force).map_err(|mut errors| errors.swap_remove(0));
    edit::update(path, |current| {
        if current.text != *standing.file.text {
            let (text, policy, _) = read(current)?;
            if policy.fingerprint() == in_force.fingerprint() {
                whole = current.text.clone();
                return Ok(whole.clone());
            }
            if text.text != standing.file.text {
                return Err(Diagnostic::error("it has been changed since it was read"));
            }
        }
        whole = holding(current, is_settings, &standing.history.text)?;
        Ok(whole.clone())
    })?;
    if whole == *standing.history.text.text {
        return Ok((whole, standing.history.text.clone()));
    }
    let (text, ..) = read(&Source::new(path.display().to_string(), &whole))?;
    Ok((whole, text))
}
