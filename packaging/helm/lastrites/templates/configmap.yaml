{{- if and .Values.ingress.plainHttp (not .Values.ingress.trustedProxies) }}
{{- fail "ingress.plainHttp needs ingress.trustedProxies" }}
{{- end }}
{{- if and .Values.ingress.trustedProxies (regexMatch "(?m)^\\s*\\[proxy\\]" .Values.config) }}
{{- fail "ingress.trustedProxies writes [proxy]: remove that table from config" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "lastrites.metadata" . | nindent 2 }}
data:
  config.toml: |
    shutdown_timeout = "{{ int .Values.shutdownTimeout }}s"
    {{- .Values.config | nindent 4 }}
    {{- with .Values.ingress.trustedProxies }}

    [proxy]
    trusted = {{ toJson . }}
    allow_http = {{ $.Values.ingress.plainHttp }}
    {{- end }}
    {{- if .Values.kubernetes.drain }}

    [connections.cluster]
    kind = "kubernetes"
    kubeconfig = "kubeconfig"
  kubeconfig: |
    current-context: cluster
    contexts:
      - name: cluster
        context: {cluster: cluster, user: lastrites}
    clusters:
      - name: cluster
        cluster:
          server: https://kubernetes.default.svc
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    users:
      - name: lastrites
        user:
          tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
    {{- end }}
