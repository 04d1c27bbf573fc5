# Keeps what is published to the order topics for a week, or up to 1Gi of it.
apiVersion: moorline.dev/v1
kind: Stream
metadata:
  name: history
spec:
  subscriptions:
    - topic: orders/>
  retention:
    maxAge: 7d
    maxBytes: 1Gi
