//! Telling every server of a sign-out. Servers share only the apps' databases, so it is written to
//! all of them, and holds if any has it.

pub(crate) mod list;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jiff::Timestamp;
use taskbell_backends::backoff::Backoff;
use taskbell_backends::store::Store;
use tokio::time::{sleep, timeout};

use super::roles::SignOuts;
use super::{Admin, ApiError, Result};
use crate::web::auth::Caller;

/// For the databases of apps that a request is not about. Their reads and writes go on after it.
const OTHER_APPS_TIMEOUT: Duration = Duration::from_secs(2);
/// An app's own database lacks a sign-out if it was down then, or if the app was added later.
const READ_ALL_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Known {
    sign_outs: SignOuts,
    all_read_at: Option<Instant>,
}

/// By user.
#[derive(Clone, Default)]
pub(super) struct KnownSignOuts(Arc<Mutex<HashMap<String, Known>>>);

impl KnownSignOuts {
    fn with<T>(&self, user: &str, work: impl FnOnce(&mut Known) -> T) -> T {
        work(self.0.lock().unwrap().entry(user.to_owned()).or_default())
    }

    fn add(&self, user: &str, more: &SignOuts) {
        self.with(user, |known| known.sign_outs.merge(more, Timestamp::now()));
    }
}

impl Admin {
    /// A database that does not take it now is tried until the session would have expired.
    pub async fn sign_out(&self, user: &str, session: String, expires: Timestamp) {
        let ended = SignOuts::of(session, expires);
        self.sign_outs.add(user, &ended);
        self.in_every_app(|admin, app| {
            let (user, ended) = (user.to_owned(), ended.clone());
            async move {
                let mut backoff = Backoff::new(&app, "record a sign-out");
                while Timestamp::now() < expires && admin.config().apps.contains_key(&app) {
                    match backoff.check(admin.write_sign_outs(&app, &user, &ended).await) {
                        Ok(()) => return,
                        Err(pause) => sleep(pause).await,
                    }
                }
            }
        })
        .await;
    }

    /// `app` is the one that the request is about. It is an error if that one cannot be asked, and
    /// no other knows of a sign-out.
    pub async fn has_signed_out(
        &self,
        caller: &Caller,
        session: &str,
        expires: Timestamp,
        app: Option<&str>,
    ) -> Result<bool> {
        let user = &caller.actor;
        let is_known = || self.sign_outs.with(user, |it| it.sign_outs.contains(session, expires));
        if is_known() {
            return Ok(true);
        }
        let app = app.and_then(|app| self.app(caller, app).ok());
        let own = match &app {
            Some(app) => self.read_sign_outs(&app.name, user).await,
            None => Ok(()),
        };
        let all_read_at = self.sign_outs.with(user, |known| known.all_read_at);
        if app.is_none() || all_read_at.is_none_or(|at| at.elapsed() > READ_ALL_INTERVAL) {
            self.in_every_app(|admin, app| {
                let user = user.clone();
                async move { drop(admin.read_sign_outs(&app, &user).await) }
            })
            .await;
            self.sign_outs.with(user, |known| known.all_read_at = Some(Instant::now()));
        }
        if is_known() { Ok(true) } else { own.map(|()| false) }
    }

    async fn in_every_app<F>(&self, work: impl Fn(Self, String) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let start = |app: &String| tokio::spawn(work(self.clone(), app.clone()));
        let started: Vec<_> = self.config().apps.keys().map(start).collect();
        let _ = timeout(OTHER_APPS_TIMEOUT, join_all(started)).await;
    }

    async fn read_sign_outs(&self, app: &str, user: &str) -> Result<()> {
        let stored = self.store_of(app).await?.admin().sign_outs(user).await?;
        self.sign_outs.add(user, &stored);
        Ok(())
    }

    async fn write_sign_outs(&self, app: &str, user: &str, ended: &SignOuts) -> Result<()> {
        let is_written = self
            .store_of(app)
            .await?
            .admin()
            .add_sign_outs(user, |stored: &mut SignOuts, now| stored.merge(ended, now))
            .await?;
        let busy = || ApiError::Unavailable("another server is recording one for this user".into());
        is_written.then_some(()).ok_or_else(busy)
    }

    async fn store_of(&self, app: &str) -> Result<Store> {
        let config = self.config();
        let app = config.apps.get(app).ok_or_else(|| ApiError::NoSuchApp(app.to_owned()))?;
        Ok(self.stores.open(app, config.lease).await?)
    }
}
