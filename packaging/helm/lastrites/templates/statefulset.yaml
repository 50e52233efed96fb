{{- $values := .Values }}
{{- if not (or $values.ingress.host $values.advertise) }}
{{- fail "set ingress.host or advertise, so that hosts can reach the controller" }}
{{- end }}
{{- if and (gt (int $values.replicas) 1) (not (and $values.database.secret $values.keysSecret)) }}
{{- fail "several replicas need database.secret and keysSecret: see the manual's page on Kubernetes" }}
{{- end }}
{{- $image := required "set image.repository to where you have pushed the image" $values.image.repository }}
{{- $image = ternary (printf "%s@%s" $image $values.image.digest) (printf "%s:%s" $image (default .Chart.AppVersion $values.image.tag)) (ne $values.image.digest "") }}
{{- $restricted := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "lastrites.metadata" . | nindent 2 }}
spec:
  replicas: {{ int $values.replicas }}
  serviceName: {{ include "lastrites.name" . }}
  # Older replicas exit once a new release has migrated the database. The rollout must not wait for them.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "lastrites.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "lastrites.selector" . | nindent 8 }}
        {{- with $values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/configmap.yaml") . | sha256sum }}
        kubectl.kubernetes.io/default-container: controller
        {{- with $values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "lastrites.name" . }}
      automountServiceAccountToken: {{ $values.kubernetes.drain }}
      # Kubernetes would set variables such as LASTRITES_PORT.
      enableServiceLinks: false
      # The pause container then reaps the processes that a script leaves behind.
      shareProcessNamespace: true
      terminationGracePeriodSeconds: {{ add $values.shutdownTimeout 10 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets:
        {{- range $values.image.pullSecrets }}
        - name: {{ quote . }}
        {{- end }}
      priorityClassName: {{ quote $values.priorityClassName }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      affinity:
        {{- if $values.affinity }}
        {{- toYaml $values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "lastrites.selector" . | nindent 20 }}
        {{- end }}
      {{- if $values.keysSecret }}
      initContainers:
        - name: keys
          image: {{ quote $image }}
          command:
            - sh
            - -ec
            # `fleet` comes last, so an interrupted copy is repeated.
            - |
              umask 077; mkdir -p /var/lib/lastrites/data; cd /etc/lastrites-keys
              [ -e /var/lib/lastrites/data/fleet ] || cp ssh_host_key ca.key ca.pem secrets.key fleet /var/lib/lastrites/data
          securityContext: {{ toJson $restricted }}
          resources: {{ toJson $values.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/lastrites}
            - {name: keys, mountPath: /etc/lastrites-keys, readOnly: true}
      {{- end }}
      containers:
        - name: controller
          image: {{ quote $image }}
          args:
            - serve
            - --data-dir=/var/lib/lastrites/data
            - --config=/etc/lastrites/config.toml
            - --listen=0.0.0.0:7422
            {{- range $values.advertise }}
            - {{ printf "--advertise=%s%s" . (ternary "" (printf ":%d" (int $values.service.port)) (regexMatch "^https://|:[0-9]+$" .)) | quote }}
            {{- end }}
            {{- with $values.ingress.host }}
            - {{ printf "--advertise=https://%s" . | quote }}
            {{- end }}
          env:
            {{- with $values.database.secret }}
            - name: LASTRITES_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: url}
            {{- end }}
            {{- with $values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: lastrites, containerPort: 7422}
          readinessProbe:
            httpGet: {path: /healthz, port: lastrites, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          # Not /healthz: a restart does not mend a full disk, and the port is open during a long migration.
          livenessProbe:
            tcpSocket: {port: lastrites}
            periodSeconds: 20
          securityContext: {{ toJson $restricted }}
          resources: {{ toJson $values.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/lastrites}
            - {name: config, mountPath: /etc/lastrites, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ include "lastrites.name" . }}}
        - name: tmp
          emptyDir: {}
        {{- with $values.keysSecret }}
        - name: keys
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
  # The claims belong to no release, so Helm never deletes them.
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote $values.persistence.size }}
