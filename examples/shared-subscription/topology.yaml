# Subscribing through the address `shipments` gives a 1 MB ring on amq.topic.
apiVersion: moorline.dev/v1
kind: Topic
metadata:
  name: shipments
spec:
  topic: amq.topic
  subscriptionPolicy:
    limits:
      maxBytes: 1M
      overflow: DropOldest
