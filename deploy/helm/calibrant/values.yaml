image:
  # Where you pushed the image that the Dockerfile builds.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# More than one needs postgres.url.
replicas: 1

gpu:
  # Whether each pod asks for one GPU, and refuses to start unless it works.
  enabled: true
  resource: nvidia.com/gpu

# The server's --max-memory-bytes. Each pod asks for 1.5 times as much.
memoryBudgetGiB: 8
cpu: 2

tls:
  # A Secret with tls.crt and tls.key.
  secretName: ""
  # A Secret with ca.crt. Clients must then show a certificate that it signed.
  clientCaSecretName: ""

tokens:
  # Either a Secret with tokens.json,
  secretName: ""
  # or that file's entries, of which the chart makes one:
  # [{name: training, token: at least 16 characters, read: [""], write: [resnet]}]
  entries: []

# Serve without TLS, or without tokens and a client CA.
insecure: false

postgres:
  # postgresql://USER@HOST/DATABASE. If empty, the store is SQLite on a volume.
  url: ""
  passwordSecretName: ""
  passwordSecretKey: password
  sslMode: require
  # A Secret with ca.crt, for the modes verify-ca and verify-full.
  caSecretName: ""

sqlite:
  size: 20Gi
  # The cluster's default if empty. It must give block storage, not a network file system.
  storageClassName: ""

service:
  type: ClusterIP
  annotations: {}

# For more than one replica.
disruptionBudget:
  maxUnavailable: 1

extraArgs: []
extraEnv: []
podAnnotations: {}
runtimeClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
