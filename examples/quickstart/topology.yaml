# There is no ClientProfile here, so a broker on loopback lets anyone in.
# Edit this file while the broker runs: it follows.
apiVersion: moorline.dev/v1
kind: Queue
metadata:
  name: orders
spec:
  limits:
    maxMessages: 1000000
