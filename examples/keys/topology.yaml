# Groups need no setting: messages that have a group-id are kept in order by it.
apiVersion: moorline.dev/v1
kind: Queue
metadata:
  name: orders
---
apiVersion: moorline.dev/v1
kind: Queue
metadata:
  name: payments
spec:
  deduplication:
    window: 1h
---
apiVersion: moorline.dev/v1
kind: Queue
metadata:
  name: prices
spec:
  lastValue:
    property: product
