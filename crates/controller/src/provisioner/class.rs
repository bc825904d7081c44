//! Reading a class: the parameters that are the provisioner's, apart from the driver's.

use std::collections::BTreeMap;
use std::sync::Arc;

use efs_core::input::{BadInput, Parameters};
use k8s_openapi::api::storage::v1::StorageClass;

use super::secrets::SecretTemplates;

const RESERVED: &str = "csi.storage.k8s.io/";

pub struct Class {
    pub object: Arc<StorageClass>,
    pub driver_parameters: BTreeMap<String, String>,
    pub fs_type: Option<String>,
    pub secrets: SecretTemplates,
}

impl Class {
    pub fn parse(object: Arc<StorageClass>) -> Result<Self, BadInput> {
        let all = object.parameters.clone().unwrap_or_default();
        let mut parameters = Parameters::new(&all);
        let fs_type =
            match (parameters.text("csi.storage.k8s.io/fstype")?, parameters.text("fstype")?) {
                (Some(_), Some(legacy)) => {
                    let remedy = "csi.storage.k8s.io/fstype is also set; keep only that";
                    return Err(BadInput::value("fstype", &legacy, remedy));
                }
                (current, legacy) => current.or(legacy),
            };
        let secrets = SecretTemplates::take_from(&mut parameters)?;

        let mut driver_parameters = BTreeMap::new();
        for unknown in parameters.unknown() {
            // A misspelt secret key would quietly provision with the wrong credentials.
            if unknown.key.to_ascii_lowercase().starts_with(RESERVED) {
                let hint = unknown.nearest.map(|key| format!("; did you mean {key}?"));
                let remedy = format!("Kubernetes reserves {RESERVED}*{}", hint.unwrap_or_default());
                return Err(BadInput::value(unknown.key, unknown.value, remedy));
            }
        }
        // Keys stay as typed, so that the driver sees two spellings of one.
        for (key, value) in &all {
            if parameters.unknown().any(|unknown| unknown.key == key.trim()) {
                driver_parameters.insert(key.clone(), value.clone());
            }
        }
        Ok(Self { object, driver_parameters, fs_type, secrets })
    }
}

pub fn waits_for_consumer(class: &StorageClass) -> bool {
    class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
}
