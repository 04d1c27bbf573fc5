# One image holds the operator and the broker. The default is the one that tests/build-image makes.
image:
  repository: localhost/moorline
  tag: dev
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# The default Broker: that of resources which have no brokerRef.
broker:
  # False leaves creating it to you, under this name and in the release's namespace.
  create: true
  name: moorline
  # The rest is the Broker's spec: see `kubectl explain broker.spec`.
  replicas: 1
  storage:
    size: 10Gi
  resources:
    requests:
      cpu: 100m
      memory: 128Mi
    limits:
      memory: 512Mi
  allowedNamespaces: ["*"]

operator:
  # error, warn, info or debug.
  logLevel: info
  resources:
    requests:
      cpu: 10m
      memory: 32Mi
    limits:
      memory: 256Mi
  # These also apply to the Job that upgrades the definitions.
  podSecurityContext:
    runAsUser: 65532
    runAsGroup: 65532
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  affinity: {}
  tolerations: []
  priorityClassName: ""
