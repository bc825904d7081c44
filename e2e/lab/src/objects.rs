//! Kubernetes objects for scenarios, and ways to wait on them.

use serde_json::{Value, json};

use crate::shell::{wait_for, wait_until};
use crate::{Lab, WORKLOAD_IMAGE};

pub const DRIVER: &str = "efs.csi.aws.com";

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub fn class(name: &str, file_system: &str) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name},
        "provisioner": DRIVER, "parameters": {"fileSystemId": file_system},
    })
}

pub fn claim(name: &str, class: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
        "spec": {
            "storageClassName": class, "accessModes": ["ReadWriteMany"],
            "resources": {"requests": {"storage": "5Gi"}},
        },
    })
}

/// A hand-written PV, and a claim of the same name that is bound to it.
pub fn static_volume(name: &str, handle: &str) -> [Value; 2] {
    let volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
        "spec": {
            "capacity": {"storage": "5Gi"}, "accessModes": ["ReadWriteMany"],
            "csi": {"driver": DRIVER, "volumeHandle": handle},
        },
    });
    [volume, claim(name, "").with(json!({"spec": {"volumeName": name}}))]
}

/// A pod that idles with a claim at `/data`.
pub fn pod(name: &str, node: &str, claim: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
        "spec": {
            "nodeSelector": {"kubernetes.io/hostname": node},
            "terminationGracePeriodSeconds": 1, "automountServiceAccountToken": false,
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}],
            "containers": [{
                "name": "main", "image": WORKLOAD_IMAGE, "imagePullPolicy": "Never",
                "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            }],
        },
    })
}

pub trait With {
    /// Applies a JSON merge patch: objects merge, null removes, and anything else replaces.
    #[must_use]
    fn with(self, patch: Value) -> Value;
}

impl With for Value {
    fn with(self, patch: Value) -> Value {
        let Value::Object(changes) = patch else { return patch };
        let mut fields =
            if let Value::Object(fields) = self { fields } else { serde_json::Map::new() };
        for (key, change) in changes {
            let old = fields.remove(&key).unwrap_or_default();
            if !change.is_null() {
                fields.insert(key, old.with(change));
            }
        }
        fields.into()
    }
}

/// Objects are named as kubectl would have them, such as `data --namespace=a`.
impl Lab {
    pub fn apply_all(&self, objects: &[Value]) -> anyhow::Result<()> {
        self.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}))
    }

    /// Waits for a claim to bind, and returns its PV.
    pub fn bound_volume(&self, claim: &str) -> anyhow::Result<Value> {
        let name = wait_for(&format!("claim {claim} to bind"), || {
            let claim = self.get(&format!("pvc {claim}"))?;
            let is_bound = claim["status"]["phase"] == "Bound";
            Ok(claim["spec"]["volumeName"].as_str().filter(|_| is_bound).map(str::to_owned))
        })?;
        self.get(&format!("pv {name}"))
    }

    pub fn wait_until_running(&self, pod: &str) -> anyhow::Result<()> {
        let is_running = || Ok(self.get(&format!("pod {pod}"))?["status"]["phase"] == "Running");
        wait_until(&format!("pod {pod} to run"), is_running)
    }

    pub fn wait_until_gone(&self, what: &str) -> anyhow::Result<()> {
        wait_until(&format!("{what} to go"), || Ok(self.get(what)?.is_null()))
    }

    /// The Events about objects called `name`, in any namespace.
    pub fn events(&self, name: &str) -> anyhow::Result<Vec<Value>> {
        let found = self
            .get(&format!("events --all-namespaces --field-selector=involvedObject.name={name}"))?;
        Ok(found["items"].as_array().cloned().unwrap_or_default())
    }

    /// Waits for an Event, and returns its message.
    pub fn event(&self, name: &str, reason: &str) -> anyhow::Result<String> {
        wait_for(&format!("a {reason} Event on {name}"), || {
            let found = self.events(name)?.into_iter().find(|event| event["reason"] == reason);
            Ok(found.and_then(|event| event["message"].as_str().map(str::to_owned)))
        })
    }
}
