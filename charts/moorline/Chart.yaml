apiVersion: v2
name: moorline
description: An AMQP broker whose queues, topics and logins are Kubernetes resources
type: application
version: 0.1.0
appVersion: 0.1.0
# The definitions use CEL's quantity library.
kubeVersion: ">=1.30.0-0"
keywords: [amqp, broker, messaging, queue]
