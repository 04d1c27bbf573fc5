# For a cluster that Flux has bootstrapped from a repository with this one's layout. Set the image that you pushed.
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: moorline
  namespace: flux-system
spec:
  interval: 10m
  releaseName: moorline
  targetNamespace: moorline
  install:
    createNamespace: true
  chart:
    spec:
      chart: ./charts/moorline
      reconcileStrategy: Revision
      sourceRef: {kind: GitRepository, name: flux-system}
  values:
    image:
      repository: registry.example.com/moorline
      tag: 0.1.0
---
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  annotations:
    # A namespace that is made again counts as another tenant.
    kustomize.toolkit.fluxcd.io/prune: disabled
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: shop
  namespace: flux-system
spec:
  interval: 10m
  # The first try may come before the chart has installed the definitions.
  retryInterval: 30s
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./examples/gitops/production
  targetNamespace: shop
  # A pruned Queue keeps its messages, unless its deletionPolicy is Delete.
  prune: true
  wait: true
  timeout: 5m
