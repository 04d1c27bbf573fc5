{{- $settings := .Values.monitoring.serviceMonitor }}
{{- if $settings.enabled }}
{{- $prefix := include "moorline.prefix" . }}
# Every Broker that this operator runs. Only their headless Services have a port called admin.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $prefix }}-brokers
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "moorline.labelsWith" (list . $settings.labels) | nindent 4 }}
spec:
  namespaceSelector:
    {{- with include "moorline.namespaces" . | fromJsonArray }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: moorline
      app.kubernetes.io/managed-by: moorline-operator
  endpoints:
    - port: admin
      {{- with $settings.interval }}
      interval: {{ . }}
      {{- end }}
      # A queue's series keep the queue's namespace, and do not take the pod's.
      honorLabels: true
      relabelings:
        - targetLabel: job
          replacement: moorline
        - targetLabel: broker
          sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_service_label_moorline_dev_broker]
          separator: /
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $prefix }}-operator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "moorline.labelsWith" (list . $settings.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "moorline.operatorSelector" . | nindent 6 }}
  endpoints:
    - port: metrics
      {{- with $settings.interval }}
      interval: {{ . }}
      {{- end }}
      relabelings:
        - targetLabel: job
          replacement: moorline-operator
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $prefix }}-operator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "moorline.labelsWith" (list . (include "moorline.operatorSelector" . | fromYaml)) | nindent 4 }}
spec:
  clusterIP: None
  # One that is not ready has the most to tell.
  publishNotReadyAddresses: true
  selector:
    {{- include "moorline.operatorSelector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 8080
      targetPort: probes
{{- end }}
