//! `efs-csi-node`: the CSI node plugin, and as `efs-csi-node mount-agent` the owner of its mounts'
//! proxies.

mod agent;
mod grpc;
mod plugin;
mod registration;
mod settings;
mod shares;
mod stats;
mod taint;

use std::process::ExitCode;

use efs_runtime::config::{self, Loaded};
use efs_runtime::process;

fn main() -> ExitCode {
    if let Some(Loaded { settings, warnings }) =
        config::load_subcommand::<agent::Settings>("mount-agent")
    {
        return process::run(&settings.common.process, &warnings, async |it| {
            agent::run(&settings, it).await
        });
    }
    let Loaded { settings, warnings } = config::load::<settings::Settings>();
    process::run(&settings.common.process, &warnings, async |it| plugin::run(&settings, it).await)
}
