# Addresses are spelt out, so that a namePrefix changes nothing for clients.
apiVersion: moorline.dev/v1
kind: Queue
metadata:
  name: orders
spec:
  address: orders
  subscriptions:
    - topic: orders/>
    - topic: "!orders/test/>"
  limits:
    maxBytes: 100Mi
  deliveryLimit: 5
  delayedRetry: {type: Failed, min: 1s, max: 30s}
  deadLetter: {queue: orders-dead}
---
apiVersion: moorline.dev/v1
kind: Queue
metadata:
  name: orders-dead
spec:
  address: orders-dead
  messageTTL: 168h
---
apiVersion: moorline.dev/v1
kind: Topic
metadata:
  name: new-orders
spec:
  address: new-orders
  topic: orders/new
---
apiVersion: moorline.dev/v1
kind: TopicEndpoint
metadata:
  name: audit
spec:
  linkName: audit
  topic: orders/>
  selector: amount > 1000
  messageTTL: 720h
---
# The operator writes the Secret shop-moorline, so no password is kept in Git.
apiVersion: moorline.dev/v1
kind: ClientProfile
metadata:
  name: shop
spec:
  publish: ["topic://orders/>"]
  consume: ["queue://orders*", "topic://orders/>"]
  limits:
    maxConnections: 100
