//! Making and removing volumes, for the gRPC service and the built-in provisioner alike.
//!
//! Any step can be repeated, and the process can die between any two: a plan derives from the
//! request alone, and its token lets AWS recognise a repeat.

mod create;
mod delete;
mod error;
mod inventory;
mod order;
mod reuse;
mod tagging;

use std::sync::Arc;
use std::time::Duration;

use efs_core::cloud::Cloud;
use efs_core::ids::ClientToken;
use efs_core::plan::TagPolicy;
use efs_runtime::in_flight::{Guard, InFlight};
use tokio::sync::Semaphore;

pub use self::create::{Journal, NoJournal};
pub use self::delete::{Abandoned, Deletion};
pub use self::error::VolumeError;
use self::inventory::Inventory;
pub use self::order::{Order, check_capability};
use self::tagging::Tagging;
use crate::users::VolumeUsers;

/// Deletes under way at once. The rest wait without costing AWS anything.
const CONCURRENT_DELETES: usize = 16;

pub struct Volumes {
    cloud: Arc<dyn Cloud>,
    tag_policy: TagPolicy,
    tagging: Tagging,
    inventory: Inventory,
    users: Arc<VolumeUsers>,
    in_flight: InFlight<ClientToken>,
    delete_slots: Semaphore,
}

impl Volumes {
    pub fn new(
        cloud: Arc<dyn Cloud>,
        tag_policy: TagPolicy,
        users: Arc<VolumeUsers>,
        settle_time: Duration,
    ) -> Self {
        Self {
            inventory: Inventory::new(cloud.clone(), settle_time),
            cloud,
            tag_policy,
            tagging: Tagging::default(),
            users,
            in_flight: InFlight::default(),
            delete_slots: Semaphore::new(CONCURRENT_DELETES),
        }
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

    fn enter(&self, token: &ClientToken) -> Result<Guard<'_, ClientToken>, VolumeError> {
        self.in_flight.enter(token).ok_or(VolumeError::InFlight)
    }
}
