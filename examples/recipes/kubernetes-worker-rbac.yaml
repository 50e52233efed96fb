# The permissions that kubernetes-worker.toml needs, for the user "lastrites". Change the subject to
# match your kubeconfig.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lastrites
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lastrites
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lastrites
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: User
    name: lastrites
