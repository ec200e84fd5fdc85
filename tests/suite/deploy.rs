//! The files for Docker Compose, systemd and Kubernetes.

mod compose;
mod kubernetes;
mod systemd;
