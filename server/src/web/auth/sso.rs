//! Runs sign-ins with the provider. Anyone can start one, so this limits the requests that they cause.

mod pending;

use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Mutex as AsyncMutex;
use tracing::warn;
use url::Url;

pub use self::pending::PendingSignIn;
use super::network_queues::NetworkQueues;
use super::throttle::{Source, Throttle};
use crate::access::sso::{Authorization, Identity, Provider, ProviderError, Sso};
use crate::web::http::network_of;

/// A key that the provider has withdrawn is trusted for at most this long.
const DISCOVERY_LIFETIME: Duration = Duration::from_secs(5 * 60);
const FAILED_DISCOVERY_LIFETIME: Duration = Duration::from_secs(3);
/// Limits the total rate of requests to the token endpoint, however many addresses they come from.
const EXCHANGE_INTERVAL: Duration = Duration::from_millis(100);

pub enum SsoError {
    /// Too many sign-ins have failed. The client may retry after this time.
    Throttled(Duration),
    Provider(ProviderError),
}

impl From<ProviderError> for SsoError {
    fn from(error: ProviderError) -> Self {
        Self::Provider(error)
    }
}

struct Discovery {
    sso: Sso,
    at: Instant,
    result: Result<Arc<Provider>, ProviderError>,
}

impl Discovery {
    fn is_current(&self, sso: &Sso) -> bool {
        let lifetime =
            if self.result.is_ok() { DISCOVERY_LIFETIME } else { FAILED_DISCOVERY_LIFETIME };
        self.sso == *sso && self.at.elapsed() < lifetime
    }
}

/// It contacts the provider only when someone signs in, so the server does not depend on it.
#[derive(Default)]
pub struct SsoFlow {
    discovery: Arc<AsyncMutex<Option<Discovery>>>,
    throttle: Mutex<Throttle>,
    network_queues: NetworkQueues,
    last_exchange: AsyncMutex<Option<Instant>>,
}

impl SsoFlow {
    /// Returns the provider's address for this sign-in.
    pub async fn start(&self, sso: &Sso, authorization: &Authorization) -> Result<Url, SsoError> {
        Ok(self.provider(sso, None).await?.authorization_url(authorization))
    }

    /// Finds out whom the provider has issued `code` for.
    pub async fn finish(
        &self,
        sso: &Sso,
        code: &str,
        authorization: &Authorization,
        address: IpAddr,
    ) -> Result<Identity, SsoError> {
        let (state, network) = (&authorization.state, network_of(address));
        self.wait_for_turn(state, network).await.map_err(SsoError::Throttled)?;
        let provider = self.provider(sso, None).await?;
        let tokens = provider.exchange(code, authorization).await.inspect_err(|error| {
            warn!(%error, %address, "single sign-on failed");
            let source = Source::Network(network);
            self.throttle.lock().unwrap().count_failure(state, &source, Instant::now());
        })?;
        let identity = match provider.identify(&tokens, authorization).await {
            // The provider may have a new key. Only a person with a valid code gets this far.
            Err(ProviderError::BadSignature(_)) => {
                self.provider(sso, Some(&provider)).await?.identify(&tokens, authorization).await
            }
            other => other,
        };
        Ok(identity.inspect_err(|error| warn!(%error, %address, "single sign-on failed"))?)
    }

    /// Returns the time to wait as an error if too many sign-ins from the network have failed.
    async fn wait_for_turn(&self, state: &str, network: IpAddr) -> Result<(), Duration> {
        let _network_guard = self.network_queues.wait(network).await;
        self.throttle.lock().unwrap().check(state, &Source::Network(network), Instant::now())?;
        let mut last_exchange = self.last_exchange.lock().await;
        if let Some(at) = *last_exchange {
            tokio::time::sleep_until((at + EXCHANGE_INTERVAL).into()).await;
        }
        *last_exchange = Some(Instant::now());
        Ok(())
    }

    /// Returns the cached provider, or discovers it again if that is too old or is `outdated`.
    async fn provider(
        &self,
        sso: &Sso,
        outdated: Option<&Arc<Provider>>,
    ) -> Result<Arc<Provider>, ProviderError> {
        let mut cached = self.discovery.clone().lock_owned().await;
        if let Some(Discovery { result, .. }) = cached.as_ref().filter(|it| it.is_current(sso))
            && !result.as_ref().ok().zip(outdated).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
        {
            return result.clone();
        }
        let sso = sso.clone();
        // In its own task, the result is cached even if the client disconnects.
        let discovering = tokio::spawn(async move {
            let result = Provider::discover(&sso).await.map(Arc::new);
            if let Err(error) = &result {
                warn!(%error, "single sign-on is unavailable");
            }
            *cached = Some(Discovery { sso, at: Instant::now(), result: result.clone() });
            result
        });
        discovering.await.unwrap_or_else(|error| Err(ProviderError::Unavailable(error.to_string())))
    }
}
