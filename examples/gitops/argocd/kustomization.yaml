# Add this folder to the `components` of the Kustomization that installs Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: argocd-cm
    behavior: merge
    options:
      disableNameSuffixHash: true
    files:
      - resource.customizations.health.moorline.dev_Broker=health.lua
      - resource.customizations.health.moorline.dev_ClientProfile=health.lua
      - resource.customizations.health.moorline.dev_Queue=health.lua
      - resource.customizations.health.moorline.dev_Stream=health.lua
      - resource.customizations.health.moorline.dev_Topic=health.lua
      - resource.customizations.health.moorline.dev_TopicEndpoint=health.lua
