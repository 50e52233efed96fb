{{/* Short enough for the suffixes that Kubernetes adds to a StatefulSet's name. */}}
{{- define "lastrites.name" -}}
{{- ternary .Release.Name (printf "%s-lastrites" .Release.Name) (contains "lastrites" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "lastrites.selector" -}}
app.kubernetes.io/name: lastrites
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "lastrites.metadata" -}}
name: {{ include "lastrites.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "lastrites.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
