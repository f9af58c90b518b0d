apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-observer, namespace: kube-system}
---
# RBAC cannot limit either right to one node, although the observer asks about no other.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-observer}
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [nodes/configz]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-observer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-observer}
subjects:
- {kind: ServiceAccount, name: berth-observer, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: berth-observer, namespace: kube-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: berth-observer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-observer}
    spec:
      serviceAccountName: berth-observer
      hostNetwork: true # for the kubelet's /configz on the loopback
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
      - operator: Exists
      containers:
      - name: observer
        image: localhost/berth-agent:dev # built from agent/Dockerfile
        args:
        - --observe
        - --address=:9477 # /metrics has counts, and no pod's name
        ports:
        - {name: metrics, containerPort: 9477}
        env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        resources:
          requests: {cpu: 20m, memory: 64Mi}
        readinessProbe:
          httpGet: {host: 127.0.0.1, port: 9477, path: /healthz}
        securityContext:
          runAsUser: 0 # the owner of the kubelet's socket
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
        - {name: kubelet, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
        - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true} # only for berth doctor
        - {name: history, mountPath: /var/lib/berth/history}
        - {name: socket, mountPath: /run/berth}
      # A folder, and not the socket in it, which is made anew when the kubelet restarts.
      volumes:
      - {name: kubelet, hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}}
      - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
      - {name: history, hostPath: {path: /var/lib/berth/history, type: DirectoryOrCreate}}
      - {name: socket, hostPath: {path: /run/berth, type: DirectoryOrCreate}}
