//! A CSI request, checked in full before anything is made.

use std::collections::BTreeMap;

use csi_proto::csi::volume_content_source::Type as Source;
use csi_proto::csi::{CapacityRange, CreateVolumeRequest, Topology, VolumeCapability};
use efs_core::access::Access;
use efs_core::class::VolumeClass;
use efs_core::input::BadInput;
use efs_core::mount::MountOptions;
use efs_core::plan::VolumePlan;
use efs_core::reference::Reference;
use efs_runtime::capability::{Usage, missing_field, required};

use super::{VolumeError, Volumes, reference};

pub struct Order {
    pub plan: VolumePlan,
    pub access: Access,
    /// Where the volume must be reachable from: one of these, or anywhere if there are none.
    pub requisite: Vec<Topology>,
    pub warnings: Vec<String>,
}

impl Volumes {
    pub async fn order(&self, request: &CreateVolumeRequest) -> Result<Order, VolumeError> {
        let name = required("name", &request.name)?;
        if request.volume_capabilities.is_empty() {
            return Err(missing_field("volume_capabilities").into());
        }
        let mut warnings = Vec::new();
        for capability in &request.volume_capabilities {
            check_capability(capability, &mut warnings)?;
        }
        check_is_empty_volume(request)?;
        let access = Access::parse(&request.secrets)?;
        if let Some(region) = &access.account.region {
            let is_home = region == self.accounts.home_region();
            request
                .volume_capabilities
                .iter()
                .try_for_each(|it| check_region(it, region, is_home))?;
        }
        let bytes = requested_bytes(request.capacity_range.unwrap_or_default())?;
        let class = self.class(&request.parameters).await?;
        let plan = VolumePlan::new(name, bytes, class, &self.policy.tags)?;
        warnings.dedup();
        warnings.extend(plan.class.warnings.iter().cloned());
        let requisite = request.accessibility_requirements.clone().unwrap_or_default().requisite;
        Ok(Order { plan, access, requisite, warnings })
    }

    pub(super) async fn class(
        &self,
        parameters: &BTreeMap<String, String>,
    ) -> Result<VolumeClass, VolumeError> {
        let referenced = match Reference::in_class(parameters)? {
            Some(it) => Some(reference::follow(self.kubernetes.as_ref(), &it).await?),
            None => None,
        };
        Ok(VolumeClass::parse(parameters, referenced)?)
    }
}

/// Mount options are checked here too, so that a bad one stops the claim and not its first pod.
pub fn check_capability(
    capability: &VolumeCapability,
    warnings: &mut Vec<String>,
) -> Result<(), BadInput> {
    let mount = Usage::of(capability)?.mount;
    if !["", "efs", "s3files"].iter().any(|known| mount.fs_type.eq_ignore_ascii_case(known)) {
        let key = "csi.storage.k8s.io/fstype";
        return Err(BadInput::value(key, &mount.fs_type, "leave it out, or use \"efs\""));
    }
    if MountOptions::parse(&mount.mount_flags, warnings)?.has("accesspoint") {
        let remedy = "each volume gets an access point of its own; remove accesspoint=";
        return Err(BadInput::value("mountOptions", &mount.mount_flags.join(","), remedy));
    }
    Ok(())
}

/// Nodes read no secrets, so they learn a volume's region from its mount options alone.
fn check_region(
    capability: &VolumeCapability,
    region: &str,
    is_home: bool,
) -> Result<(), BadInput> {
    let flags = &Usage::of(capability)?.mount.mount_flags;
    if MountOptions::parse(flags, &mut Vec::new())?.get("region").map_or(is_home, |it| it == region)
    {
        return Ok(());
    }
    let remedy =
        format!("the provisioner secret puts the file system in {region}; add region={region}");
    Err(BadInput::value("mountOptions", &flags.join(","), remedy))
}

/// Handing out an empty volume in place of a copy would look like lost data.
fn check_is_empty_volume(request: &CreateVolumeRequest) -> Result<(), BadInput> {
    if let Some(key) = request.mutable_parameters.keys().next() {
        return Err(BadInput::value("mutable parameter", key, "the driver has none; remove it"));
    }
    let source = match request.volume_content_source.as_ref().and_then(|it| it.r#type.as_ref()) {
        Some(Source::Snapshot(snapshot)) => &snapshot.snapshot_id,
        Some(Source::Volume(volume)) => &volume.volume_id,
        None => return Ok(()),
    };
    Err(BadInput::value("volume_content_source", source, "only empty volumes can be made"))
}

fn requested_bytes(range: CapacityRange) -> Result<i64, BadInput> {
    let CapacityRange { required_bytes, limit_bytes } = range;
    if required_bytes < 0 || (limit_bytes != 0 && limit_bytes < required_bytes) {
        let given = format!("{required_bytes} to {limit_bytes} bytes");
        return Err(BadInput::value("capacity_range", &given, "use 0 <= required <= limit"));
    }
    Ok(required_bytes)
}
