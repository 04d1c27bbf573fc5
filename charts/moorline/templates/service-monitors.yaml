{{- $settings := .Values.monitoring.serviceMonitor }}
{{- if $settings.enabled }}
{{- $prefix := include "moorline.prefix" . }}
{{- $own := dict "namespace" .Release.Namespace "name" .Values.broker.name "tlsConfig" $settings.tlsConfig }}
{{- $tls := .Values.broker.tls | default dict }}
{{- if and $tls.required (not $settings.tlsConfig) }}
{{- $authority := dict "name" ($tls.secretName | default (printf "%s-serving-cert" $own.name)) "key" "ca.crt" }}
{{- $_ := set $own "tlsConfig" (dict "ca" (dict "secret" $authority) "serverName" (printf "%s.%s.svc" $own.name $own.namespace)) }}
{{- end }}
{{- $named := list }}
{{- range $index, $broker := prepend ($settings.brokers | default list) $own }}
{{- $named = append $named (regexQuoteMeta (printf "%s/%s" .namespace .name)) }}
# A token goes only to its own Broker's namespace, since a tenant could give a Service these labels.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $prefix }}-{{ if $index }}broker-{{ .name }}{{ else }}brokers{{ end }}
  namespace: {{ .namespace }}
  labels:
    {{- include "moorline.labelsWith" (list $ $settings.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: moorline
      app.kubernetes.io/managed-by: moorline-operator
      moorline.dev/broker: {{ .name }}
  endpoints:
    {{- with .tlsConfig }}
    - port: https
      scheme: https
      tlsConfig: {{ toJson . }}
    {{- else }}
    - port: admin
    {{- end }}
      authorization:
        credentials:
          name: {{ .name }}-metrics-token
          key: token
      {{- with $settings.interval }}
      interval: {{ . }}
      {{- end }}
      # A queue's series keep the queue's namespace, and do not take the pod's.
      honorLabels: true
      relabelings:
        {{- include "moorline.brokerRelabelings" . | nindent 8 }}
---
{{- end }}
# The operator's other Brokers, without the series that name queues. Only headless Services have a port called admin.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $prefix }}-other-brokers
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
      relabelings:
        {{- include "moorline.brokerRelabelings" . | nindent 8 }}
        - action: drop
          sourceLabels: [broker]
          regex: {{ join "|" $named | toJson }}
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
