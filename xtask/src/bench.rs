//! `cargo xtask bench`.

use clap::Args;
use efs_lab::is_root;
use efs_lab::shell::Run;

use crate::progress::step;
use crate::{WITHOUT_OPERATOR, cargo};

#[derive(Args)]
pub struct Options {
    /// How many small files to copy and to purge
    #[arg(long, default_value_t = 20_000, value_name = "COUNT")]
    files: usize,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    anyhow::ensure!(is_root(), "the benchmarks mount file systems; run this as root");
    step("Building for release");
    cargo(&format!("build --locked --release {WITHOUT_OPERATOR} --bins --bench files")).show()?;
    step("Copying and purging");
    cargo(&format!("bench --locked {WITHOUT_OPERATOR} --bench files --"))
        .arg(options.files.to_string())
        .show()
}
