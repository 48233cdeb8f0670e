//! How far a check has come.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::output::remark;

/// On standard error: a bar on a terminal, and a line for each stage in a log.
pub struct Progress(Option<ProgressBar>);

impl Progress {
    pub fn shown() -> Progress {
        let style = ProgressStyle::with_template("{msg} [{bar:30}] {pos}/{len}").expect("the template is valid");
        let bar =
            ProgressBar::no_length().with_style(style.progress_chars("=> ")).with_finish(ProgressFinish::AndClear);
        Progress(Some(bar))
    }

    pub fn hidden() -> Progress {
        Progress(None)
    }

    pub fn stage(&self, name: &'static str, steps: usize) {
        match &self.0 {
            Some(bar) if bar.is_hidden() => remark(&format!("{name} ({steps})")),
            Some(bar) => {
                bar.set_message(name);
                bar.set_length(steps as u64);
                bar.set_position(0);
            }
            None => {}
        }
    }

    pub fn advance(&self, steps: usize) {
        if let Some(bar) = &self.0 {
            bar.inc(steps as u64);
        }
    }
}
