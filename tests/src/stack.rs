//! Runs commands of `scripts/stack`, and reads its URLs.

use std::net::{SocketAddr, ToSocketAddrs};

use tokio::process::Command;

/// Returns the command's output, and panics if it fails.
pub async fn run(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{:?}: {errors}", command.as_std());
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// The addresses in one of the stack's URLs, sorted as Taskbell sorts them.
pub fn addresses(url: &str) -> Vec<SocketAddr> {
    let mut addresses = listed(url);
    addresses.sort();
    addresses
}

pub fn with_addresses(url: &str, addresses: &[SocketAddr]) -> String {
    let addresses: Vec<_> = addresses.iter().map(SocketAddr::to_string).collect();
    url.replacen(hosts(url), &addresses.join(","), 1)
}

/// The stack's name for the RabbitMQ or ZooKeeper node at this address.
pub fn node_at(url: &str, address: SocketAddr) -> String {
    (listed(url).iter().position(|listed| *listed == address).unwrap() + 1).to_string()
}

fn listed(url: &str) -> Vec<SocketAddr> {
    hosts(url).split(',').map(|host| host.to_socket_addrs().unwrap().next().unwrap()).collect()
}

fn hosts(url: &str) -> &str {
    let authority = url.split(['/', '?']).nth(2).expect("a URL");
    authority.rsplit('@').next().unwrap_or(authority)
}
