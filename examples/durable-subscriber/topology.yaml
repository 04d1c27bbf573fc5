# Topics need no declaring. This one bounds what a subscriber that stays away can pile up.
apiVersion: moorline.dev/v1
kind: Topic
metadata:
  name: scans
spec:
  subscriptionPolicy:
    limits:
      maxBytes: 1Gi
