apiVersion: moorline.dev/v1
kind: Queue
metadata:
  name: thumbnails
spec:
  # On an exclusive queue, a second worker would only stand by.
  accessType: NonExclusive
