//! The connection to the API server, and its errors as text without credentials.

use std::env;
use std::error::Error as _;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config, Error};
use tokio::time::timeout;

use super::template::Template;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than admission webhooks may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);

pub struct Cluster {
    pub client: Client,
    /// The API server's host and port.
    pub address: String,
}

impl Cluster {
    /// Uses `KUBECONFIG` if it is set, then the pod's service account, then `~/.kube/config`. One
    /// that is broken is an error, because the next could lead to another cluster.
    pub async fn from_environment() -> Result<Self> {
        let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        let mut config = if is_set("KUBECONFIG") {
            from_kubeconfig().await.context("KUBECONFIG")?
        } else if is_set("KUBERNETES_SERVICE_HOST") {
            Config::incluster().map_err(|error| {
                anyhow!("the pod needs automountServiceAccountToken: true; {error}")
            })?
        } else {
            from_kubeconfig().await.context("KUBECONFIG is not set, and this is not a pod")?
        };
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        // Every caller has its own retries, and reports the error meanwhile.
        config.default_retry = false;
        let authority = config.cluster_url.authority().map_or("", |it| it.as_str());
        let address = authority.rsplit('@').next().unwrap_or_default().to_owned();
        let client = Client::try_from(config).map_err(|error| anyhow!(describe(&error)))?;
        Ok(Self { client, address })
    }

    pub fn namespace_of<'a>(&'a self, template: &'a Template) -> &'a str {
        template.namespace().unwrap_or(self.client.default_namespace())
    }
}

async fn from_kubeconfig() -> Result<Config> {
    let explain = |error| match error {
        // The parser quotes the lines around the error, which may hold a token.
        KubeconfigError::Parse(_) => anyhow!("the file is not a valid kubeconfig"),
        error => anyhow!("{error}"),
    };
    let file = Kubeconfig::read().map_err(explain)?;
    let proxies = file.clusters.iter().filter_map(|it| it.cluster.as_ref()?.proxy_url.clone());
    let proxies = Vec::from_iter(proxies);
    let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
    let mut config = config.map_err(explain)?;
    // HTTPS_PROXY is meant for the HTTP handlers.
    if let Some(proxy) = config.proxy_url.take()
        && proxies.iter().any(|given| given.parse().is_ok_and(|it: hyper::Uri| it == proxy))
    {
        bail!("proxy-url is not supported; the worker must reach the API server directly");
    }
    Ok(config)
}

/// Limits how long a request may take.
pub async fn request<T>(sending: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let answer = timeout(REQUEST_TIMEOUT, sending).await;
    answer.unwrap_or_else(|_| Err(Error::Service("no answer in time".into())))
}

pub fn status_code(error: &Error) -> Option<u16> {
    match error {
        Error::Api(status) => Some(status.code),
        _ => None,
    }
}

pub fn describe(error: &Error) -> String {
    let causes = || std::iter::successors(error.source(), |cause| (*cause).source());
    // These can quote a token, or the output of a credential plugin.
    let is_about_credentials = matches!(error, Error::Auth(_))
        || causes().any(|cause| cause.is::<kube::client::AuthError>());
    match (error, causes().last()) {
        (Error::Api(status), _) => status.message.trim().to_owned(),
        _ if is_about_credentials => {
            "cannot get the credentials from the token file or the kubeconfig's plugin".into()
        }
        (Error::Service(_) | Error::HyperError(_) | Error::ReadEvents(_), Some(cause)) => {
            format!("cannot reach the API server: {cause}")
        }
        _ => error.to_string(),
    }
}
