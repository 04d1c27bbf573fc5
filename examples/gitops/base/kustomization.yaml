apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - topology.yaml
configurations:
  - name-references.yaml
