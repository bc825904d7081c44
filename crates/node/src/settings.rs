//! The node plugin's flags.

use std::path::PathBuf;

use clap::Parser;
use efs_runtime::process::CommonSettings;

/// CSI node plugin for Amazon EFS.
#[derive(Debug, Parser)]
#[command(version)]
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
}
