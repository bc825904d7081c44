//! All PVs and classes, read afresh before any files are removed. A watch may lag.

use std::sync::Arc;

use efs_core::DRIVER_NAME;
use efs_core::input::Parameters;
use efs_core::path;
use efs_runtime::kubernetes::describe;
use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::ListParams;
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::VolumeError;
use crate::provisioner::user_of;
use crate::users::User;

const PAGE_SIZE: u32 = 500;

#[derive(Default)]
pub struct Survey {
    pub users: Vec<User>,
    /// Of the classes of every file system, since a class may name its own by reference.
    pub bases: Vec<String>,
}

pub struct Surveyor {
    client: Option<Client>,
    last: Mutex<Option<(Instant, Arc<Survey>)>>,
}

impl Surveyor {
    pub fn new(client: Option<Client>) -> Self {
        Self { client, last: Mutex::default() }
    }

    /// One that was begun at or after `since`. Callers share them.
    pub async fn since(&self, since: Instant) -> Result<Arc<Survey>, VolumeError> {
        let Some(client) = &self.client else { return Ok(Arc::default()) };
        let mut last = self.last.lock().await;
        if let Some((_, survey)) = last.as_ref().filter(|(began, _)| *began >= since) {
            return Ok(survey.clone());
        }
        let began = Instant::now();
        let users = list(client, |pv: &PersistentVolume| user_of(pv)).await?;
        let survey = Survey { users, bases: list(client, base_of).await? };
        Ok(last.insert((began, Arc::new(survey))).1.clone())
    }
}

fn base_of(class: &StorageClass) -> Option<String> {
    let parameters = class.parameters.as_ref().filter(|_| class.provisioner == DRIVER_NAME)?;
    let base = Parameters::new(parameters).text("basePath").ok()?.unwrap_or_default();
    Some(path::clean(&format!("/{base}")))
}

async fn list<K, T>(client: &Client, pick: impl Fn(&K) -> Option<T>) -> Result<Vec<T>, VolumeError>
where
    K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + DeserializeOwned,
{
    let (api, mut page, mut picked) =
        (Api::<K>::all(client.clone()), ListParams::default().limit(PAGE_SIZE), Vec::new());
    loop {
        let listed =
            api.list(&page).await.map_err(|error| VolumeError::Kubernetes(describe(&error)))?;
        picked.extend(listed.items.iter().filter_map(&pick));
        page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(picked);
        }
    }
}
