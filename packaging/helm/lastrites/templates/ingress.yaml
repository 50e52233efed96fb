{{- with .Values.ingress }}
{{- if .host }}
{{- $protocol := ternary "HTTP" "HTTPS" .plainHttp }}
{{- $defaults := dict
  "nginx.ingress.kubernetes.io/backend-protocol" $protocol
  "nginx.ingress.kubernetes.io/proxy-body-size" "8m"
  "alb.ingress.kubernetes.io/backend-protocol" $protocol
  "alb.ingress.kubernetes.io/healthcheck-protocol" $protocol
  "alb.ingress.kubernetes.io/healthcheck-path" "/healthz" }}
{{- $backend := dict "service" (dict "name" (include "lastrites.name" $) "port" (dict "number" (int $.Values.service.port))) }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "lastrites.metadata" $ | nindent 2 }}
  annotations: {{ mergeOverwrite $defaults .annotations | toJson }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .host }}]
      {{- with .tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        # /metrics needs no key, so it stays inside the cluster.
        paths:
          - {path: /v1, pathType: Prefix, backend: {{ toJson $backend }}}
          - {path: /ui, pathType: Prefix, backend: {{ toJson $backend }}}
          - {path: /, pathType: Exact, backend: {{ toJson $backend }}}
{{- end }}
{{- end }}
