{{- $settings := .Values.monitoring.dashboard }}
{{- if $settings.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "moorline.prefix" . }}-dashboard
  namespace: {{ $settings.namespace | default .Release.Namespace | quote }}
  labels:
    {{- include "moorline.labelsWith" (list . ($settings.labels | default (dict "grafana_dashboard" "1"))) | nindent 4 }}
data:
  moorline.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
