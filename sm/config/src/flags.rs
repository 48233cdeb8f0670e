//! The command-line flags that change the configuration.

use std::path::PathBuf;

#[derive(clap::Args, Clone, Debug, Default)]
pub struct Flags {
    /// Read this configuration: rsm.toml or opensm.conf
    #[arg(short = 'F', long = "config", value_name = "FILE")]
    pub config: Option<PathBuf>,
}
