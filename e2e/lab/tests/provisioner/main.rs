//! The built-in provisioner against a real API server and PV controller, under the chart's RBAC.
//!
//! The tests share one controller. Each has its own names and its own file system.

mod claims;
mod leadership;
mod processes;
mod volumes;

use std::sync::LazyLock;

use anyhow::Result;
use efs_lab::{Lab, Tier};
use efs_sim::AccessPoint;
use serde_json::Value;

static LAB: LazyLock<Lab> = LazyLock::new(|| {
    let lab = Lab::start(Tier::ControlPlane, &|_| {}).unwrap();
    lab.install_chart(&[]).unwrap();
    lab.spawn(&mut lab.controller(None).unwrap()).unwrap().detach();
    lab
});

fn access_points(file_system: &str) -> Result<Vec<AccessPoint>> {
    Ok(LAB.aws()?.access_points.into_iter().filter(|it| it.file_system == file_system).collect())
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}
