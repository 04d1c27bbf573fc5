//! Moorline's Kubernetes resources.
