# What a worker needs to run tasks as Kubernetes Jobs. Apply it in the namespace of the Jobs. If the
# worker runs in another, create the ServiceAccount there, and give the subject that `namespace`.
# See docs/reference/kubernetes-jobs.md.

apiVersion: v1
kind: ServiceAccount
metadata:
  name: taskbell-worker
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: taskbell-jobs
rules:
  # A Job is created suspended, and `patch` starts it.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Only an event says that a quota or a policy has refused a pod.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: taskbell-jobs
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: taskbell-jobs
subjects:
  - kind: ServiceAccount
    name: taskbell-worker
