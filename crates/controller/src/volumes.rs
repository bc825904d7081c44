//! Making and removing volumes, for the gRPC service and the built-in provisioner alike.
//!
//! Any step can be repeated, and the process can die between any two: a plan derives from the
//! request alone, and its token lets AWS recognise a repeat.

mod accounts;
mod create;
mod delete;
mod error;
mod inventory;
mod order;
mod reach;
mod reference;
mod reuse;
mod tagging;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use efs_core::access::{Access, Account};
use efs_core::cloud::{Clouds, Lane};
use efs_core::handle::Service;
use efs_core::ids::{ClientToken, FileSystemId};
use efs_core::plan::TagPolicy;
use efs_runtime::in_flight::{Guard, InFlight};
use kube::Client;
use tokio::sync::Semaphore;

use self::accounts::Accounts;
pub use self::create::{Journal, NoJournal};
pub use self::delete::{Abandoned, Deletion};
pub use self::error::VolumeError;
use self::inventory::{FileSystem, Inventory};
pub use self::order::{Order, check_capability};
use crate::users::VolumeUsers;

/// Deletes under way at once. The rest wait without costing AWS anything.
const CONCURRENT_DELETES: usize = 16;

pub struct Policy {
    pub tags: TagPolicy,
    pub settle_time: Duration,
    pub deletes_data: bool,
}

pub struct Volumes {
    policy: Policy,
    accounts: Accounts,
    kubernetes: Option<Client>,
    inventory: Inventory,
    users: Arc<VolumeUsers>,
    in_flight: InFlight<ClientToken>,
    delete_slots: Semaphore,
}

impl Volumes {
    pub fn new(
        clouds: Box<dyn Clouds>,
        kubernetes: Option<Client>,
        users: Arc<VolumeUsers>,
        policy: Policy,
    ) -> Self {
        Self {
            inventory: Inventory::new(policy.settle_time),
            accounts: Accounts::new(clouds),
            policy,
            kubernetes,
            users,
            in_flight: InFlight::default(),
            delete_slots: Semaphore::new(CONCURRENT_DELETES),
        }
    }

    /// Lists a class's file system, unless that has been done after `since`.
    pub async fn count_access_points(
        &self,
        parameters: &BTreeMap<String, String>,
        secret: &BTreeMap<String, String>,
        since: Instant,
    ) -> Result<(), VolumeError> {
        let (class, access) = (self.class(parameters).await?, Access::parse(secret)?);
        let file_system =
            self.file_system(class.service, &access.account, &class.file_system).await?;
        Ok(file_system.list_since(since, Lane::Delete).await?)
    }

    /// How many access points each file system that has been listed has.
    pub fn access_point_counts(&self) -> Vec<(FileSystemId, usize)> {
        self.inventory.counts()
    }

    /// Says that a dead predecessor's calls may still be on their way to AWS. No listing is
    /// believed until they have had time to land.
    pub fn expect_stragglers(&self) {
        self.inventory.expect_stragglers();
    }

    /// Returns once any such calls have had that time.
    pub async fn settled(&self) {
        self.inventory.settled().await;
    }

    async fn file_system(
        &self,
        service: Service,
        account: &Account,
        id: &FileSystemId,
    ) -> Result<FileSystem, VolumeError> {
        Ok(self.inventory.of(id, self.accounts.connect(service, account).await?))
    }

    fn enter(&self, token: &ClientToken) -> Result<Guard<'_, ClientToken>, VolumeError> {
        self.in_flight.enter(token).ok_or(VolumeError::InFlight)
    }
}
