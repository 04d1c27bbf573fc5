# templates/prometheus-rule.yaml fills in the names in capitals. For a moment after a change of leader, two pods' series
# of one queue overlap, so a level is taken with max and only a rate with sum.
groups:
  - name: moorline-pods
    rules:
      - alert: MoorlinePodDown
        expr: up{job="moorline"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} of {{ $labels.broker }} does not answer"
          description: It is down, is recovering or waits for its peers. The Broker's status and the pod's log say which.
      - alert: MoorlineNoLeader
        expr: min by (namespace, broker) (moorline_groups_leaderless) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.broker }} has groups without a leader"
          description: Their queues neither confirm nor deliver until a majority of their pods is back.
      - alert: MoorlinePodCutOff
        expr: moorline_lease_held == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} of {{ $labels.broker }} cannot reach a majority"
          description: It takes no messages. Check the network between the pods, on port 7672.
      - alert: MoorlineReplicaBehind
        expr: max by (namespace, broker) (moorline_groups_degraded) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.broker }} has groups with a member that is not in sync"
          description: Losing another pod may stop them. moorline_replica_lag_entries names the one that is behind.
      - alert: MoorlineDiskLow
        expr: max by (namespace, broker) (moorline_disk_low) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.broker }} holds publishers back for lack of disk space"
          description: Consume or purge the largest queues, or raise storage.size.
      - alert: MoorlineDiskFilling
        expr: moorline_disk_free_bytes / moorline_disk_size_bytes < 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} of {{ $labels.broker }} has {{ $value | humanizePercentage }} of its volume free"
          description: Raise storage.size, or shorten the backlog. moorline_namespace_bytes says whose that is.
      - alert: MoorlineCertificateExpiring
        expr: min by (namespace, broker) (moorline_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The certificate of {{ $labels.broker }} expires within a week
          description: Renew the Secret in tls.secretName. If it is the operator's own, the Broker's status says what is wrong.
      - alert: MoorlineMemoryLow
        expr: moorline_memory_low > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} of {{ $labels.broker }} holds publishers back for lack of memory"
          description: Shorten the backlog, or raise the memory limit.
      - alert: MoorlineCannotCatchUp
        expr: max by (namespace, broker, pod) (moorline_alarms{reason="CannotCatchUp", scope="pod"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} of {{ $labels.broker }} has a replica that cannot catch up"
          description: Its queues have one copy fewer. The Broker's condition CannotCatchUp has the cause.
      - alert: MoorlineSlowCommits
        expr: histogram_quantile(0.99, rate(moorline_commit_duration_seconds_bucket[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} of {{ $labels.broker }} takes over half a second to confirm"
          description: If moorline_log_sync_duration_seconds is high too, it is the disks. Otherwise it is the network or the CPU.
  - name: moorline-queues
    rules:
      - alert: MoorlineQueueBacklog
        expr: |-
          max by (broker, namespace, queue, kind, client_id) (
            moorline_queue_oldest_message_age_seconds{queue!~IGNORED_QUEUES}
            and (moorline_queue_messages_ready > 0 or moorline_queue_messages_delayed == 0)
          ) > BACKLOG_SECONDS
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.queue }} is not being drained"
          description: Its oldest message has waited for {{ $value | humanizeDuration }}. See whether it has consumers, and whether they settle.
      - alert: MoorlineDeadLetters
        expr: sum by (broker, namespace, queue, kind, client_id) (increase(moorline_queue_messages_dead_lettered_total[10m])) > 0
        labels: {severity: info}
        annotations:
          summary: Messages of {{ $labels.namespace }}/{{ $labels.queue }} are dying
          description: Peek at its dead-letter queue, where each has its reason, and redrive them once that is put right.
      - alert: MoorlineDeadLettersUnattended
        expr: |-
          max by (broker, namespace, queue) (
            moorline_queue_messages_ready{queue="#DEAD_MSG_QUEUE", kind="queue"} + moorline_queue_messages_delayed
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }} has {{ $value }} dead letters in #DEAD_MSG_QUEUE"
          description: They stay, and count against its quota and the disk, until they are redriven, consumed or purged.
      - alert: MoorlineDeadLettersStuck
        expr: max by (broker, namespace, queue, kind, client_id) (moorline_queue_dead_letters_waiting) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The dead letters of {{ $labels.namespace }}/{{ $labels.queue }} cannot leave
          description: Their target is missing or full, and meanwhile they count against the queue's limits.
      - alert: MoorlineMessagesDiscarded
        expr: sum by (broker, namespace, queue, kind, client_id) (increase(moorline_queue_messages_discarded_total[10m])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.queue }} has dropped messages"
          description: They were purged, or discarded by its deadLetter, or they expired or were pushed out and it has none.
      - alert: MoorlineQueuesFull
        expr: sum by (namespace, broker) (increase(moorline_messages_overflowed_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Queues of {{ $labels.broker }} refuse messages
          description: A queue or a subscription has reached its limits.
      - alert: MoorlineReaderFallingBehind
        expr: |-
          max by (broker, namespace, stream) (moorline_stream_lag_retention_ratio) >= 0.8
          unless max by (broker, namespace, stream) (moorline_stream_missed_messages) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Retention is about to overtake a reader of {{ $labels.namespace }}/{{ $labels.stream }}
          description: Its lag takes up {{ $value | humanizePercentage }} of what the stream may keep. `moorline describe stream` names it.
      - alert: MoorlineReaderOvertaken
        expr: max by (broker, namespace, stream) (moorline_stream_missed_messages) > 0
        labels: {severity: warning}
        annotations:
          summary: A reader of {{ $labels.namespace }}/{{ $labels.stream }} has missed {{ $value }} messages
          description: Retention dropped them first. `moorline describe stream` names the reader. Start it, rewind it or delete it.
      - alert: MoorlineIssuerKeys
        expr: max by (namespace, broker, issuer) (moorline_issuer_keys_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.broker }} cannot read the keys of the issuer {{ $labels.issuer }}"
          description: It uses the last keys that it read, so logins will fail once they rotate. The pods' logs say why.
      - alert: MoorlineFilterLimits
        expr: sum by (namespace, broker) (increase(moorline_filter_limits_exceeded_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Filters on {{ $labels.broker }} pass over messages
          description: Some messages are too large or too costly for a filter, and so do not match it.
      - alert: MoorlineBacklogUnlabelled
        expr: sum by (namespace, broker) (moorline_unlabelled_messages{reason="limit"}) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.broker }} has more queues with a backlog than it may label"
          description: No alert watches the others. Raise the Broker's maxLabelledQueues.
  # These have the namespace of the tenant concerned, and so can be routed to it.
  - name: moorline-namespaces
    rules:
      - alert: MoorlineNamespaceHeldBack
        expr: max by (broker, namespace, reason) (moorline_alarms{reason=~"DiskLow|MemoryLow", scope="namespace"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Publishers to {{ $labels.namespace }} are held back ({{ $labels.reason }})
          description: Consume or purge its largest queues.
      - alert: MoorlineQuotaReached
        expr: max by (broker, namespace) (max_over_time(moorline_alarms{reason="QuotaReached"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }} has reached a quota of {{ $labels.broker }}"
          description: Messages, queues or connections were refused. The pod's log and its Queues' Events name the quota.
      - alert: MoorlineQuotaNearlyFull
        expr: sum by (broker, namespace) (moorline_namespace_bytes) > 0.8 * max by (broker, namespace) (moorline_quota_bytes)
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }} holds over four fifths of its maxBytes on {{ $labels.broker }}"
          description: Consume or purge its largest queues, or have the quota raised, before its publishers are refused.
      - alert: MoorlineMessagesMissed
        # A counter's first sample is no increase, so the alarm stands in for it.
        expr: |-
          sum by (broker, namespace) (increase(moorline_messages_missed_total[10m])) > 0
          or max by (broker, namespace) (max_over_time(moorline_alarms{reason="MessagesMissed"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Subscribers in {{ $labels.namespace }} miss messages
          description: Their publishers were confirmed, so the messages will not come again. The subscribers' Events say why.
  - name: moorline-operator
    rules:
      - alert: MoorlineOperatorDown
        expr: absent(moorline_operator_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No Moorline operator is acting
          description: Brokers go on serving, but changes to resources take no effect and their statuses go stale.
      - alert: MoorlineBackupFailing
        expr: max by (broker) (moorline_backup_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The backups of {{ $labels.broker }} fail
          description: The Broker's conditions have the cause.
      - alert: MoorlineBackupOld
        expr: min by (broker) (moorline_backup_age_seconds) > BACKUP_AGE_SECONDS
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.broker }} has had no backup for {{ $value | humanizeDuration }}"
          description: A recovery would lose all since then. See the Broker's conditions, and whether its CronJob is suspended.
      - alert: MoorlineOperatorErrors
        expr: sum by (namespace, source) (rate(moorline_operator_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The Moorline operator's requests keep failing ({{ $labels.source }})
          description: Its log and the resources' statuses have the errors.
      - alert: MoorlineResourcesNotReady
        expr: max by (namespace, kind) (moorline_operator_resources{ready="false"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of kind {{ $labels.kind }} not Ready"
          description: kubectl get moorline --all-namespaces -o wide gives the reasons.
