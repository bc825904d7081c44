//! The node plugin's flags.

use std::path::PathBuf;

use clap::Parser;
use efs_runtime::process::CommonSettings;

use crate::efs_utils::EfsUtilsSettings;

/// CSI node plugin for Amazon EFS.
#[derive(Debug, Parser)]
#[command(name = "efs-csi-node")]
pub struct Settings {
    #[command(flatten)]
    pub common: CommonSettings,
    /// Name of this node; by default the host's name
    #[arg(long, env = "CSI_NODE_NAME", hide_env_values = true, value_name = "NAME")]
    pub node_name: Option<String>,
    /// Availability zone of this node; by default the one that its Node object names
    #[arg(long)]
    pub zone: Option<String>,
    /// Register with the kubelet that has this directory. The endpoint must then be the host's
    /// DIR/plugins/efs.csi.aws.com/csi.sock
    #[arg(long, value_name = "DIR")]
    pub kubelet_dir: Option<PathBuf>,
    /// Where the shared mounts and their records are kept
    #[arg(long, default_value = "/var/lib/kubelet/plugins/efs-csi-mounts", value_name = "DIR")]
    pub state_dir: PathBuf,
    /// Limit the mounts in progress; the rest queue
    #[arg(long)]
    max_inflight_mount_calls_opt_in: bool,
    /// That limit
    #[arg(long, default_value_t = -1, allow_negative_numbers = true, value_name = "COUNT")]
    max_inflight_mount_calls: i32,
    /// Tell the scheduler how many volumes this node takes
    #[arg(long)]
    volume_attach_limit_opt_in: bool,
    /// That number
    #[arg(long, default_value_t = -1, allow_negative_numbers = true, value_name = "COUNT")]
    volume_attach_limit: i32,
    /// Force an unmount that hangs
    #[arg(long)]
    pub force_unmount_after_timeout: bool,
    /// How long an unmount may hang before it is forced
    #[arg(long, default_value = "30s", value_name = "DURATION")]
    pub unmount_timeout: humantime::Duration,
    #[command(flatten)]
    pub efs_utils: EfsUtilsSettings,
}

impl Settings {
    pub fn mount_limit(&self) -> anyhow::Result<Option<u32>> {
        limit(
            "max-inflight-mount-calls",
            self.max_inflight_mount_calls_opt_in,
            self.max_inflight_mount_calls,
        )
    }

    pub fn volume_limit(&self) -> anyhow::Result<Option<u32>> {
        limit("volume-attach-limit", self.volume_attach_limit_opt_in, self.volume_attach_limit)
    }
}

fn limit(flag: &str, is_opted_in: bool, value: i32) -> anyhow::Result<Option<u32>> {
    anyhow::ensure!(
        !is_opted_in || value > 0,
        "--{flag}-opt-in needs --{flag} above 0, and it is {value}"
    );
    Ok(is_opted_in.then_some(value.unsigned_abs()))
}

#[test]
fn the_reference_is_current() {
    let page = efs_runtime::config::manual::<Settings>();
    expect_test::expect_file!["../../../docs/reference/efs-csi-node.md"].assert_eq(&page);
}
