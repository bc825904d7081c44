//! `efs-csi-operator`: makes what the driver needs in AWS, and keeps it so.

mod file_systems;
mod fleet;
mod problem;
mod settings;
mod volumes;

use std::process::ExitCode;

use anyhow::Context;
use efs_aws::Aws;
use efs_runtime::config::{self, Loaded};
use efs_runtime::kubernetes::{Kubernetes, cluster_id};
use efs_runtime::leadership;
use efs_runtime::placement::Placement;
use efs_runtime::process::{self, Process};

use crate::settings::Settings;

const LEASE: &str = "efs-csi-operator";

fn main() -> ExitCode {
    let Loaded { settings, warnings } = config::load::<Settings>();
    process::run(&settings.process, &warnings, async |process| run(&settings, process).await)
}

async fn run(settings: &Settings, process: Process) -> anyhow::Result<()> {
    let kubernetes = Kubernetes::connect().await?;
    let cluster_id = match &settings.cluster_id {
        Some(id) => id.clone(),
        None => cluster_id(&kubernetes.client)
            .await
            .context("cannot learn the cluster's id; set --cluster-id")?,
    };
    let region = Placement::of_this_pod(Some(&kubernetes.client)).await.region;
    let aws = Aws::from_environment(region, true).await.map_err(anyhow::Error::msg)?;
    process.health.set_ready();
    let work = file_systems::run(&kubernetes, &aws, cluster_id, settings, &process);
    Ok(leadership::lead(&kubernetes.client, LEASE, &settings.election, &process.stop, work).await?)
}
