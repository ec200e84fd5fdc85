//! Starts, shows and stops actions on all the tasks that match a filter.

use taskbell_backends::store::admin::{Bulk, BulkRequest, TaskFilter};
use taskbell_core::rate;

use super::{ApiError, AppHandle, Result, bulk_runner};
use crate::access::Role;

impl AppHandle {
    /// The exact number of matches, however many there are.
    pub async fn count_tasks(&self, filter: &TaskFilter) -> Result<u64> {
        Ok(self.store().await?.admin().count_tasks(filter, u64::MAX).await?)
    }

    /// Checks a request, and returns how many tasks it is about.
    pub async fn plan_bulk(&self, request: &BulkRequest) -> Result<u64> {
        self.require(Role::needed_for(&request.operation))?;
        if let Some(text) = &request.rate {
            rate::parse_interval(text).map_err(|cause| ApiError::invalid("rate", cause))?;
        }
        self.count_tasks(&request.filter).await
    }

    /// Runs the action in the background. `count` is from [`plan_bulk`](Self::plan_bulk).
    pub async fn start_bulk(&self, request: &BulkRequest, count: u64) -> Result<Bulk> {
        self.require(Role::needed_for(&request.operation))?;
        let store = self.store().await?;
        let started = store.admin().start_bulk(&self.caller.actor, request, count).await?;
        let bulk = started.map_err(|running| ApiError::BulkRunning(running.id))?;
        let (app, id) = (self.clone(), bulk.id);
        tokio::spawn(async move {
            bulk_runner::run(&app.name, &store, id, |committed| app.announce(committed)).await
        });
        Ok(bulk)
    }

    /// Returns false if it had ended.
    pub async fn stop_bulk(&self, id: &str) -> Result<bool> {
        self.require(Role::Operator)?;
        let id = self.bulk(id).await?.id;
        Ok(self.store().await?.admin().stop_bulk(&self.caller.actor, id).await?)
    }

    pub async fn bulk(&self, id: &str) -> Result<Bulk> {
        let unknown = || ApiError::NoSuchBulk(id.to_owned());
        let number = id.parse().map_err(|_| unknown())?;
        self.store().await?.admin().bulk(number).await?.ok_or_else(unknown)
    }

    pub async fn bulks(&self) -> Result<Vec<Bulk>> {
        Ok(self.store().await?.admin().bulks().await?)
    }

    /// The first tasks that an action could not change, each with the cause.
    pub async fn bulk_refusals(&self, bulk: &Bulk) -> Result<Vec<(String, String)>> {
        if bulk.refused == 0 {
            return Ok(Vec::new());
        }
        Ok(self.store().await?.admin().bulk_refusals(bulk.id).await?)
    }
}
