{{- if .Values.broker.create }}
apiVersion: moorline.dev/v1
kind: Broker
metadata:
  name: {{ .Values.broker.name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "moorline.labels" . | nindent 4 }}
spec:
  {{- include "moorline.brokerSpec" . | nindent 2 }}
{{- end }}
