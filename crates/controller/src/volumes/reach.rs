//! From where, and at which address, nodes can reach a new volume, and the controller its files.

use std::collections::BTreeMap;

use csi_proto::csi::Topology;
use efs_core::ZONE_KEY;
use efs_core::access::Access;
use efs_core::handle::Service;
use serde_json::json;

use super::inventory::FileSystem;
use super::{Order, VolumeError};

pub async fn topology(
    order: &Order,
    file_system: &FileSystem,
) -> Result<Vec<Topology>, VolumeError> {
    let class = &order.plan.class;
    let zone = if class.enforce_zone_affinity { file_system.zone().await? } else { None };
    let Some(zone) = zone else { return Ok(Vec::new()) };
    let allows = |term: &Topology| term.segments.get(ZONE_KEY).is_none_or(|named| *named == zone);
    if !order.requisite.is_empty() && !order.requisite.iter().any(allows) {
        return Err(VolumeError::WrongZone { file_system: class.file_system.clone(), zone });
    }
    Ok(vec![Topology { segments: [(ZONE_KEY.to_owned(), zone)].into() }])
}

/// The volume attributes. A node cannot look up a file system of another account by its usual
/// name, so these tell it where to go.
pub async fn attributes(
    order: &Order,
    file_system: &FileSystem,
) -> Result<BTreeMap<String, String>, VolumeError> {
    let (class, mut attributes) = (&order.plan.class, order.plan.attributes());
    if order.access.account.role.is_none() || class.service != Service::Efs {
        return Ok(attributes);
    }
    if order.access.resolves_by_dns {
        attributes.insert("crossaccount".into(), "true".into());
        return Ok(attributes);
    }
    let targets = file_system.mount_targets().await?;
    if targets.is_empty() {
        return Err(VolumeError::NoMountTarget(class.file_system.clone()));
    }
    let in_zone = |zone| targets.iter().find(|target| target.zone.contains(zone));
    if let Some(chosen) = class.mount_target_zone.as_ref().and_then(in_zone) {
        attributes.insert("mounttargetip".into(), chosen.address.to_string());
    } else {
        let by_zone = targets.iter().flat_map(|it| it.zone.iter().map(|zone| (zone, it.address)));
        attributes.insert(
            "mounttargetipmap".into(),
            json!(by_zone.collect::<BTreeMap<_, _>>()).to_string(),
        );
    }
    Ok(attributes)
}

/// The options that mount a file system's root here. The mount has the controller's own
/// identity, and never an assumed role's: efs-utils cannot assume one.
pub async fn root_options(
    file_system: &FileSystem,
    access: &Access,
    zone: Option<&str>,
) -> Result<Vec<String>, VolumeError> {
    let mut options = vec!["iam".to_owned()];
    options.extend(access.account.region.iter().map(|region| format!("region={region}")));
    if file_system.connection.service != Service::Efs {
        return Ok(options);
    }
    if access.account.role.is_none() {
        // A One Zone file system's plain name resolves only in its zone. The right to ask is optional.
        options.extend(file_system.zone().await.ok().flatten().map(|zone| format!("az={zone}")));
    } else if access.resolves_by_dns {
        options.push("crossaccount".into());
    } else {
        let targets = file_system.mount_targets().await?;
        let nearest =
            targets.iter().min_by_key(|it| !it.zone.iter().any(|it| Some(it.as_str()) == zone));
        let nearest = nearest.ok_or_else(|| VolumeError::NoMountTarget(file_system.id.clone()))?;
        options.push(format!("mounttargetip={}", nearest.address));
    }
    Ok(options)
}
