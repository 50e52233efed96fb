image:
  # Where you have pushed the image from `packaging/build image`, without a tag.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # Overrides the tag.
  digest: ""
  # The names of Secrets.
  pullSecrets: []

# Addresses at which hosts reach the Service directly, as HOST or HOST:PORT. The ingress is added by itself.
advertise: []

# More than one needs `database.secret` and `keysSecret`.
replicas: 1

database:
  # The name of a Secret whose key `url` is a PostgreSQL URL. Default: SQLite on the volume.
  secret: ""

# A Secret with the first controller's keys. A replica whose volume is empty copies them.
keysSecret: ""

# Each replica's volume, which has the keys and any SQLite database. An uninstall keeps it.
persistence:
  size: 10Gi
  # Default: the cluster's.
  storageClass: ""

# The controller's config, in TOML. The chart adds `shutdown_timeout`, `[proxy]` and `[connections.cluster]`.
config: ""

# How many seconds a pod that is stopping waits for the steps that run on it.
shutdownTimeout: 20

service:
  type: ClusterIP
  port: 7422
  annotations: {}

ingress:
  # A host name, without https:// or a port. Setting this creates the Ingress.
  host: ""
  className: ""
  # The Secret with the host's certificate. Leave it empty if the ingress controller has the certificate.
  tlsSecret: ""
  annotations: {}
  # The addresses or ranges of the ingress controller's pods, whose X-Forwarded-For is believed.
  trustedProxies: []
  # Lets those reach the controller without TLS. API keys then cross the cluster's network as plain text.
  plainHttp: false

serviceAccount:
  # For the cloud role, such as eks.amazonaws.com/role-arn.
  annotations: {}

# Adds the connection `cluster`, and lets it drain and delete this cluster's Nodes.
kubernetes:
  drain: false
  # For the setting `disable_eviction_on_destroy`.
  deletePods: false

serviceMonitor:
  enabled: false
  labels: {}
  # A scrape sends no credentials. To verify the controller, give a `ca` with its ca.pem, and `serverName: localhost`.
  tlsConfig:
    insecureSkipVerify: true

resources:
  requests:
    cpu: 100m
    memory: 256Mi

env: []
extraVolumes: []
extraVolumeMounts: []
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Default: replicas prefer different Nodes.
affinity: {}
