# Runs one pod of your Deployment `thumbnailer` for every 50 messages that are still to be finished, and none while
# there are none. It needs KEDA, and a Prometheus that scrapes the broker: see docs/monitoring.md.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: thumbnailer
spec:
  scaleTargetRef:
    name: thumbnailer
  minReplicaCount: 0
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        # Ready alone falls to 0 once the workers have prefetched everything, and they would be stopped half way.
        # After a change of leader two pods' series overlap for a moment, hence max and not sum.
        query: |
          max(
            moorline_queue_messages_ready{namespace="default", queue="thumbnails", kind="queue"}
            + moorline_queue_messages_unacknowledged
          )
        threshold: "50"
        # No series means that the queue has no leader, and not that it is empty. KEDA then leaves the pods as they are.
        ignoreNullValues: "false"
