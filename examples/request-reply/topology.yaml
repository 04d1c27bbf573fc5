apiVersion: moorline.dev/v1
kind: Queue
metadata:
  name: quotes
---
apiVersion: moorline.dev/v1
kind: ClientProfile
metadata:
  name: shop
spec:
  authentication:
    passwordSecretRef: {name: passwords, key: shop}
  publish: ["queue://quotes"]
  create:
    temporary: true             # covers consuming from its own temporary queue
---
apiVersion: moorline.dev/v1
kind: ClientProfile
metadata:
  name: pricing
spec:
  authentication:
    passwordSecretRef: {name: passwords, key: pricing}
  consume: ["queue://quotes"]
  publish: ["#P2P/>"]           # lets it reply to others' temporary queues
---
apiVersion: v1
kind: Secret
metadata:
  name: passwords
stringData:
  shop: shop-example
  pricing: pricing-example
