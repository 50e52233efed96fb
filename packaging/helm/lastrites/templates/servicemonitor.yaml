{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "lastrites.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  # The alert rules expect the job `lastrites`.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "lastrites.selector" . | nindent 6 }}
  endpoints:
    - port: {{ ternary "http" "https" .Values.ingress.plainHttp }}
      scheme: https
      tlsConfig: {{ toJson .Values.serviceMonitor.tlsConfig }}
{{- end }}
