# The topic `news` is not declared: JMS says which of its destinations are topics.
apiVersion: moorline.dev/v1
kind: Queue
metadata:
  name: orders
