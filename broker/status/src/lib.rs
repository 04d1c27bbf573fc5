//! Writes what a broker pod sees onto its Kubernetes resources.
