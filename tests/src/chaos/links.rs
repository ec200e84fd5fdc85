//! The proxies between one process and the nodes of the broker or the lock service.

use crate::proxy::Proxy;
use crate::stack::{addresses, with_addresses};

pub struct Links {
    /// The service's URL, with the proxies' addresses.
    pub url: String,
    pub proxies: Vec<Proxy>,
}

impl Links {
    pub async fn to(url: &str) -> Self {
        // These tell their clients where to connect, so no proxy can come between.
        if url.starts_with("redis-") {
            return Self { url: url.to_owned(), proxies: Vec::new() };
        }
        let (nodes, mut proxies) = (addresses(url), Vec::new());
        for _ in &nodes {
            proxies.push(Proxy::to(url).await);
        }
        // Every process must find the broker's nodes in the same order when it sorts them.
        proxies.sort_by_key(|proxy| addresses(&proxy.url));
        for (proxy, node) in proxies.iter().zip(nodes) {
            proxy.redirect(&with_addresses(url, &[node]));
        }
        let mut listed: Vec<_> = proxies.iter().flat_map(|proxy| addresses(&proxy.url)).collect();
        fastrand::shuffle(&mut listed);
        Self { url: with_addresses(url, &listed), proxies }
    }
}
