//! The driver's objects, which `cargo xtask bundle` derives from the chart.

use efs_api::DriverConfigSpec;
use serde::Deserialize;
use serde_json::Value;

pub const NAMESPACE: &str = "openshift-cluster-csi-drivers";
/// Places in [`Manifests::workloads_for`].
pub const NODE: usize = 1;
pub const AGENT: usize = 2;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifests {
    always: Vec<Value>,
    for_data_access: Vec<Value>,
    for_file_systems: Vec<Value>,
    /// Those that Red Hat's operator made and we have no use for, and the Leases that our pods make.
    pub obsolete: Vec<Value>,
    pub leases: Vec<Value>,
    pub workloads: Workloads,
    pub requests: Requests,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Workloads {
    pub controller: Value,
    pub data_controller: Value,
    pub node: Value,
    pub agent: Value,
    pub file_systems: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Requests {
    pub controller: Value,
    pub data_controller: Value,
    pub node: Value,
    pub file_systems: Value,
}

pub fn has_data_access(config: &DriverConfigSpec) -> bool {
    config.data_access || config.delete_access_point_root_dir
}

impl Manifests {
    pub fn built_in() -> Self {
        serde_saphyr::from_str(include_str!("../../manifests/driver.yaml"))
            .expect("a test reads it")
    }

    /// The controller, the node plugin, the mount agent, and what makes file systems if that is on.
    pub fn workloads_for(&self, config: &DriverConfigSpec) -> Vec<&Value> {
        let Workloads { controller, data_controller, node, agent, file_systems } = &self.workloads;
        let controller = if has_data_access(config) { data_controller } else { controller };
        [controller, node, agent]
            .into_iter()
            .chain(config.file_systems.then_some(file_systems))
            .collect()
    }

    /// What the workloads need, and what must go.
    pub fn supporting(&self, config: &DriverConfigSpec) -> (Vec<&Value>, Vec<&Value>) {
        let (mut wanted, mut unwanted) =
            (Vec::from_iter(&self.always), Vec::from_iter(&self.obsolete));
        if !config.file_systems {
            unwanted.extend([&self.workloads.file_systems, &self.requests.file_systems]);
        }
        for (is_on, objects) in [
            (has_data_access(config), &self.for_data_access),
            (config.file_systems, &self.for_file_systems),
        ] {
            if is_on { &mut wanted } else { &mut unwanted }.extend(objects);
        }
        (wanted, unwanted)
    }
}

#[test]
fn the_built_in_manifests_can_be_read() {
    let manifests = Manifests::built_in();
    let workloads = manifests.workloads_for(&DriverConfigSpec::default());
    assert!(workloads.iter().all(|it| it["metadata"]["namespace"] == NAMESPACE));
}
