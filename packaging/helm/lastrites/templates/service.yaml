apiVersion: v1
kind: Service
metadata:
  {{- include "lastrites.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "lastrites.selector" . | nindent 4 }}
  ports:
    # Some ingress controllers choose the protocol by this name.
    - name: {{ ternary "http" "https" .Values.ingress.plainHttp }}
      port: {{ int .Values.service.port }}
      targetPort: lastrites
