apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
patches:
  - patch: |
      apiVersion: moorline.dev/v1
      kind: Queue
      metadata:
        name: orders
      spec:
        limits:
          maxBytes: 5Gi
        consumerTimeout: 5m
