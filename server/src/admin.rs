//! The operations behind the API, the console and the command line, and who may use which.

mod changes;
mod error;
mod queries;
mod reading;
pub(crate) mod roles;
mod sign_outs;
mod stats;
mod stores;

use std::sync::Arc;

use taskbell_backends::broker::Broker;
use taskbell_backends::store::Store;
use taskbell_core::name::Name;
use tokio::sync::watch;

pub use self::changes::check_count;
pub use self::error::{ApiError, Result};
pub use self::queries::{
    AuditQuery, FireTimesQuery, HistoryQuery, LARGEST_PAGE, TaskQuery, filled,
};
use self::roles::Role;
use self::sign_outs::KnownSignOuts;
pub use self::stats::{Overview, OverviewQuery, Report, ReportQuery, Span};
use self::stores::Stores;
use crate::config::{AppConfig, Config, Live};
use crate::scheduler::Outages;
use crate::web::auth::Caller;

/// Cheap to clone.
#[derive(Clone)]
pub struct Admin {
    live: Live,
    broker: Option<Arc<dyn Broker>>,
    stores: Stores,
    sign_outs: KnownSignOuts,
    outages: Option<watch::Receiver<Option<Outages>>>,
}

/// One app, for one caller who may at least look at it.
#[derive(Clone)]
pub struct AppDesk {
    pub name: String,
    pub role: Role,
    caller: Caller,
    config: AppConfig,
    admin: Admin,
}

impl Admin {
    pub fn new(live: Live, broker: Option<Arc<dyn Broker>>) -> Self {
        let (stores, sign_outs) = Default::default();
        Self { live, broker, stores, sign_outs, outages: None }
    }

    /// Adds what a scheduler knows of the broker and the lock service to each overview.
    pub fn heeding(self, outages: watch::Receiver<Option<Outages>>) -> Self {
        Self { outages: Some(outages), ..self }
    }

    pub fn config(&self) -> Arc<Config> {
        self.live.borrow().clone()
    }

    pub fn apps(&self, caller: &Caller) -> Vec<AppDesk> {
        self.config().apps.keys().filter_map(|name| self.app(caller, name).ok()).collect()
    }

    /// Whether an app exists is told only to those who could see it.
    pub fn app(&self, caller: &Caller, name: &str) -> Result<AppDesk> {
        let name = Name::normalize(name).to_string();
        let Some(role) = caller.roles.in_app(&name) else {
            return Err(ApiError::Forbidden { app: name, needed: Role::Viewer });
        };
        let config = self.config().apps.get(&name).cloned();
        let config = config.ok_or_else(|| ApiError::NoSuchApp(name.clone()))?;
        Ok(AppDesk { name, role, caller: caller.clone(), config, admin: self.clone() })
    }
}

impl AppDesk {
    pub fn may(&self, needed: Role) -> bool {
        self.role >= needed
    }

    pub fn require(&self, needed: Role) -> Result<()> {
        self.may(needed)
            .then_some(())
            .ok_or_else(|| ApiError::Forbidden { app: self.name.clone(), needed })
    }

    async fn store(&self) -> Result<Store> {
        Ok(self.admin.stores.open(&self.config, self.admin.config().lease).await?)
    }
}
