//! The files for Docker Compose, systemd, Kubernetes, Prometheus and Grafana.

mod compose;
mod kubernetes;
mod monitoring;
mod systemd;
