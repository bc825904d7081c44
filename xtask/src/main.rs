//! The project's commands. Each does its own set-up.

mod bench;
mod demo;
mod images;
mod progress;
mod test;

use std::process::{Command, ExitCode};

use clap::Parser;
use efs_lab::shell::Run;

/// The EC2 SDK takes as long to compile as all the rest.
const WITHOUT_OPERATOR: &str = "--workspace --exclude=efs-csi-operator --exclude=efs-ec2";

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Take a claim to a mounted volume and back, on real Kubernetes with simulated AWS
    Demo(demo::Options),
    /// Check formatting and lints, and run every test
    Test(test::Options),
    /// Measure release builds against simulated AWS
    Bench(bench::Options),
    /// Build the images that the chart runs
    Images(images::Options),
    /// Write docs/reference and the CRDs again from the code
    Docs,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo(options) => demo::run(&options),
        Task::Bench(options) => bench::run(&options).map(|()| ExitCode::SUCCESS),
        Task::Test(options) => test::run(&options),
        Task::Docs => {
            // The tests that check those pages rewrite them when told to.
            let mut tests =
                cargo("test --locked --workspace --lib --bins the_reference_is_current");
            tests.env("UPDATE_EXPECT", "1").show().map(|()| ExitCode::SUCCESS)
        }
        Task::Images(options) => images::run(&options).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

/// Cargo at the workspace's root, with the words of `line`.
fn cargo(line: &str) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.args(line.split(' ')).current_dir(efs_lab::repository());
    // These describe xtask, and build scripts that watch them would run again.
    let is_ours =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_ours(&name.to_string_lossy())) {
        cargo.env_remove(name);
    }
    cargo
}
