//! Runs as Kubernetes Jobs, against a real API server and controller manager.
