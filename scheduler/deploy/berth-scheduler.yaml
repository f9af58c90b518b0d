# A second scheduler, for the pods that say schedulerName: berth-scheduler.
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-scheduler, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-scheduler}
rules:
- apiGroups: [topology.node.k8s.io]
  resources: [noderesourcetopologies]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-scheduler}
subjects:
- {kind: ServiceAccount, name: berth-scheduler, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-scheduler-as-kube-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects:
- {kind: ServiceAccount, name: berth-scheduler, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-scheduler-as-volume-scheduler}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects:
- {kind: ServiceAccount, name: berth-scheduler, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-scheduler, namespace: kube-system}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [berth-scheduler]
  verbs: [get, update]
- apiGroups: [""]
  resources: [configmaps] # to authenticate those who ask for /metrics
  resourceNames: [extension-apiserver-authentication]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-scheduler, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-scheduler}
subjects:
- {kind: ServiceAccount, name: berth-scheduler, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: berth-scheduler, namespace: kube-system}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection: {resourceNamespace: kube-system, resourceName: berth-scheduler}
    profiles:
    - schedulerName: berth-scheduler
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: berth-scheduler, namespace: kube-system}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: berth-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-scheduler}
    spec:
      serviceAccountName: berth-scheduler
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      containers:
      - name: scheduler
        image: localhost/berth-scheduler:dev # built from scheduler/Dockerfile
        args:
        - --config=/etc/berth/config.yaml
        ports:
        - {name: metrics, containerPort: 10259}
        resources:
          requests: {cpu: 100m, memory: 256Mi}
        livenessProbe:
          httpGet: {scheme: HTTPS, port: 10259, path: /livez}
          initialDelaySeconds: 15
        readinessProbe:
          httpGet: {scheme: HTTPS, port: 10259, path: /readyz}
        securityContext:
          runAsUser: 65534
          runAsNonRoot: true
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
        - {name: config, mountPath: /etc/berth, readOnly: true}
      volumes:
      - {name: config, configMap: {name: berth-scheduler}}
