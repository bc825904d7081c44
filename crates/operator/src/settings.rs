//! The operator's flags.

use std::num::NonZeroU16;

use clap::{Args, Parser};
use efs_core::tags::{self, Tags};
use efs_runtime::leadership::ElectionSettings;
use efs_runtime::process::ProcessSettings;

/// Makes and keeps Amazon EFS file systems for Kubernetes.
#[derive(Debug, Parser)]
#[command(name = "efs-csi-operator")]
pub struct Settings {
    #[command(flatten)]
    pub process: ProcessSettings,
    #[command(flatten)]
    pub election: ElectionSettings,
    /// Marks what this cluster owns in AWS; by default the UID of the kube-system namespace
    #[arg(long, value_name = "ID", value_parser = parse_cluster_id)]
    pub cluster_id: Option<String>,
    /// Tags for each file system and security group that it makes: "key:value key:value"
    #[arg(long, default_value = "", value_parser = parse_tags)]
    pub tags: Tags,
    /// How many file systems it works on at once
    #[arg(long, default_value = "16", value_name = "COUNT")]
    pub worker_threads: NonZeroU16,
    #[command(flatten)]
    pub timing: Timing,
}

#[derive(Debug, Clone, Copy, Args)]
pub struct Timing {
    /// Time between looks at something that AWS is making or removing
    #[arg(long, default_value = "5s", value_name = "DURATION")]
    pub poll_interval: humantime::Duration,
    /// Time between looks for drift
    #[arg(long, default_value = "5m", value_name = "DURATION")]
    pub resync_interval: humantime::Duration,
    /// How long an AWS call may take to show its effect. A deletion waits this long before it looks
    #[arg(long, default_value = "15s", value_name = "DURATION")]
    pub settle_time: humantime::Duration,
}

fn parse_tags(text: &str) -> Result<Tags, String> {
    let parsed = tags::parse_list(text)?;
    match parsed.keys().find(|key| key.starts_with(&tags::cluster_owner(""))) {
        Some(key) => Err(format!(
            "{key} would let cluster teardown delete retained file systems; use --cluster-id"
        )),
        None => Ok(parsed),
    }
}

fn parse_cluster_id(text: &str) -> Result<String, &'static str> {
    tags::check(&tags::cluster_owner(text), text).map(|()| text.to_owned())
}

#[test]
fn the_reference_is_current() {
    let page = efs_runtime::config::manual::<Settings>();
    expect_test::expect_file!["../../../docs/reference/efs-csi-operator.md"].assert_eq(&page);
}

#[test]
fn the_owner_tag_cannot_be_set_for_every_file_system() {
    assert!(
        parse_tags("team:blue kubernetes.io/cluster/prod:owned")
            .unwrap_err()
            .contains("--cluster-id")
    );
}
