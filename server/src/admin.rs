//! The service behind the API, the console and the command line. It checks the caller's role, and
//! then reads or changes an app's database.

mod bulk;
pub mod bulk_runner;
mod changes;
mod error;
mod export;
mod logs;
mod queries;
mod reads;
mod redact;
mod sign_outs;
mod stats;
mod steps;
mod stores;
mod types;
mod upcoming;

use std::sync::Arc;

use taskbell_backends::broker::Broker;
use taskbell_backends::store::Store;
use taskbell_core::name::Name;
use tokio::sync::watch;

pub use self::changes::check_count;
pub use self::error::{ApiError, Result};
pub use self::export::Export;
pub use self::logs::LogQuery;
pub use self::queries::{
    AuditQuery, FireTimesQuery, HistoryQuery, MAX_PAGE_SIZE, TaskQuery, non_blank,
};
use self::sign_outs::SignOutCache;
pub use self::stats::{Overview, OverviewQuery, Report, ReportQuery, Span};
pub use self::steps::{ResultQuery, StepsQuery};
use self::stores::Stores;
pub use self::types::{TypeOverview, TypeSummary};
pub use self::upcoming::{ChainQuery, Timeline, TimelineQuery};
use crate::access::{Caller, Role};
use crate::config::{AppConfig, Config, LiveConfig};
use crate::monitoring::outages::Outages;
use crate::paths::Prefix;

/// The entry point for all apps. It is cheap to clone.
#[derive(Clone)]
pub struct Admin {
    live: LiveConfig,
    broker: Option<Arc<dyn Broker>>,
    stores: Stores,
    sign_outs: SignOutCache,
    outages: Option<watch::Receiver<Option<Outages>>>,
}

/// One caller's handle to one app. The caller has at least the viewer role in it.
#[derive(Clone)]
pub struct AppHandle {
    pub name: String,
    pub role: Role,
    caller: Caller,
    config: AppConfig,
    admin: Admin,
}

impl Admin {
    /// Waits briefly for pending wake-ups to be sent.
    pub async fn flush(&self) {
        match &self.broker {
            Some(broker) => broker.flush().await,
            None => self.stores.flush().await,
        }
    }

    pub fn new(live: LiveConfig, broker: Option<Arc<dyn Broker>>) -> Self {
        Self {
            live,
            broker,
            stores: Stores::default(),
            sign_outs: SignOutCache::default(),
            outages: None,
        }
    }

    /// Makes each overview include the broker and lock service outages that the scheduler detects.
    pub fn with_outages(self, outages: watch::Receiver<Option<Outages>>) -> Self {
        Self { outages: Some(outages), ..self }
    }

    fn is_in_server(&self) -> bool {
        self.outages.is_some()
    }

    pub fn config(&self) -> Arc<Config> {
        self.live.borrow().clone()
    }

    /// The apps in which the caller has a role.
    pub fn apps(&self, caller: &Caller) -> Vec<AppHandle> {
        self.config().apps.keys().filter_map(|name| self.app(caller, name).ok()).collect()
    }

    /// Checks the role first, so that a caller without one cannot find out which apps exist.
    pub fn app(&self, caller: &Caller, name: &str) -> Result<AppHandle> {
        let name = Name::fold(name).to_string();
        let Some(role) = caller.roles.in_app(&name) else {
            return Err(ApiError::Forbidden { app: name, needed: Role::Viewer });
        };
        let config = self.config().apps.get(&name).cloned();
        let config = config.ok_or_else(|| ApiError::NoSuchApp(name.clone()))?;
        Ok(AppHandle { name, role, caller: caller.clone(), config, admin: self.clone() })
    }
}

impl AppHandle {
    /// Whether the caller has this role or a higher one.
    pub fn has_role(&self, needed: Role) -> bool {
        self.role >= needed
    }

    pub fn require(&self, needed: Role) -> Result<()> {
        if !self.has_role(needed) {
            return Err(ApiError::Forbidden { app: self.name.clone(), needed });
        }
        Ok(())
    }

    pub fn prefix(&self) -> Prefix {
        self.admin.config().prefix()
    }

    async fn store(&self) -> Result<Store> {
        Ok(self.admin.stores.open(&self.config, self.admin.config().lease).await?)
    }
}
