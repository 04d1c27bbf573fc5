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
  replicas: 3
  storage:
    size: 10Gi
  resources:
    requests:
      cpu: 100m
      memory: 128Mi
    limits:
      memory: 512Mi
  allowedNamespaces: ["*"]
  # allowedNamespaceSelector:     # with allowedNamespaces: []
  #   matchLabels: {example.com/messaging: "true"}
  # logFormat: json
  # maxLabelledQueues: 1000       # how many queues have metrics of their own on each pod
  # maxClusterVersion: 1          # keeps an upgrade reversible. It also holds Brokers that set none
  # tls:
  #   secretName: moorline-tls    # by default the operator issues a certificate
  #   required: true
  # oidcIssuers:
  #   - {name: corp, issuer: "https://login.example.com", audience: moorline}
  # quotas:
  #   default: {maxBytes: 1Gi, maxQueues: 100, maxConnections: 100, minMemberCount: 3}
  # externalService:
  #   loadBalancerSourceRanges: [203.0.113.0/24]
  # backup:
  #   schedule: "17 3 * * *"
  #   s3: {url: "s3://backups/moorline", secretName: backup-store}
  # overrides:
  #   pod: {spec: {containers: [{name: broker, env: [{name: RUST_LOG, value: debug}]}]}}

# Adds Queues, Streams, Topics, TopicEndpoints and ClientProfiles to Kubernetes' view, edit and admin roles.
aggregateRoles: true

# Closes the ports of the default Broker's pods and of the operator to all but these. Each is a list of peers, as in a
# NetworkPolicy's `from`.
networkPolicy:
  enabled: false
  # AMQP and WebSocket. Empty is anyone.
  clients: []
  # The admin API over TLS, besides the operator and the backups. A port-forward needs no entry.
  admin: []
  # The metrics.
  monitoring: []

operator:
  # One acts, and the others stand by.
  replicas: 1
  # Confines the operator and its rights to these namespaces, which must exist, and the release's. Empty is all.
  namespaces: []
  # error, warn, info or debug.
  logLevel: info
  # text or json.
  logFormat: text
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

monitoring:
  # These two need the Prometheus Operator's definitions. `labels` are those by which your Prometheus selects them.
  serviceMonitor:
    enabled: false
    labels: {}
    # Such as 15s. Empty is Prometheus' own.
    interval: ""
    # Scrapes the default Broker over TLS. With broker.tls.required, empty trusts the ca.crt of its certificate's Secret.
    tlsConfig: {}
    # Other Brokers whose queues are to have series, each as {namespace, name} and perhaps a tlsConfig.
    brokers: []
  prometheusRule:
    enabled: false
    labels: {}
    # How old a queue's oldest message may get, and a regular expression for the queues that are meant to keep theirs.
    backlogSeconds: 900
    ignoredQueues: "#DEAD_MSG_QUEUE"
    # How old the last scheduled backup may get. This suits one a day.
    backupAgeSeconds: 93600
    # Names of alerts to leave out.
    disabled: []
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    # Empty is grafana_dashboard: "1".
    labels: {}
    # Empty is the release's.
    namespace: ""
