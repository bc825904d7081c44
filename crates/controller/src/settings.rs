//! The controller's flags.

use std::num::NonZeroU16;

use clap::Parser;
use efs_core::tags::{self, Tags};
use efs_runtime::leadership::ElectionSettings;
use efs_runtime::process::CommonSettings;

/// CSI controller for Amazon EFS, with a built-in provisioner.
#[derive(Debug, Parser)]
#[command(version)]
pub struct Settings {
    #[command(flatten)]
    pub common: CommonSettings,
    /// Watch claims and write their PVs, in place of the csi-provisioner sidecar
    #[arg(long)]
    pub builtin_provisioner: bool,
    #[command(flatten)]
    pub election: ElectionSettings,
    /// How many claims, and how many PVs, the built-in provisioner works on at once
    #[arg(long, default_value = "100", value_name = "COUNT")]
    pub worker_threads: NonZeroU16,
    /// Tags for each access point: "key:value key:value"; a backslash escapes a space or a colon
    #[arg(long, default_value = "", value_parser = tags::parse_list)]
    pub tags: Tags,
    /// Marks what this cluster owns in AWS; by default the UID of the kube-system namespace
    #[arg(long, value_name = "ID", value_parser = parse_cluster_id)]
    pub cluster_id: Option<String>,
    /// How long an AWS call whose reply was lost may take to show its effect
    #[arg(long, default_value = "5s", value_name = "DURATION")]
    pub settle_time: humantime::Duration,
}

fn parse_cluster_id(text: &str) -> Result<String, &'static str> {
    tags::check(tags::CLUSTER_ID, text).map(|()| text.to_owned())
}
