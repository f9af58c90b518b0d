apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-agent, namespace: kube-system}
---
# RBAC cannot limit a list to one node's pods, although the agent asks for no others.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-agent}
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-agent}
subjects:
- {kind: ServiceAccount, name: berth-agent, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: berth-agent, namespace: kube-system}
data:
  # The fields of a KubeletConfiguration. The kubelet's own must leave these policies off.
  config.yaml: |
    cpuManagerPolicy: static
    reservedSystemCPUs: "0,1"
    memoryManagerPolicy: Static
    reservedMemory: [{numaNode: 0, limits: {memory: 500Mi}}]
    topologyManagerPolicy: single-numa-node
  # Policies that single pods can ask for. The agent picks up a change without a restart.
  classes.yaml: |
    apiVersion: berth/v1alpha1
    kind: BerthConfiguration
    classes: []
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: berth-agent, namespace: kube-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: berth-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-agent}
      annotations:
        # Lets the agent itself start where the runtime requires the plugin.
        tolerate-missing-nri-plugins.noderesource.dev: "true"
    spec:
      serviceAccountName: berth-agent
      priorityClassName: system-node-critical
      hostNetwork: true # so that it starts before the pod network does
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
      - operator: Exists
      containers:
      - name: agent
        image: localhost/berth-agent:dev # built from agent/Dockerfile
        args:
        - --config=/etc/berth/config.yaml
        - --berth-config=/etc/berth/classes.yaml
        - --runtime-socket=/run/runtime/containerd.sock # CRI-O: crio.sock
        env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        resources:
          requests: {cpu: 50m, memory: 64Mi}
        readinessProbe:
          httpGet: {host: 127.0.0.1, port: 9476, path: /healthz}
        securityContext:
          runAsUser: 0 # the owner of the sockets
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts:
        - {name: config, mountPath: /etc/berth, readOnly: true}
        - {name: nri, mountPath: /var/run/nri, readOnly: true}
        - {name: runtime, mountPath: /run/runtime, readOnly: true}
        - {name: kubelet, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
        - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true} # only for berth doctor
        - {name: state, mountPath: /var/lib/berth}
        - {name: socket, mountPath: /run/berth}
      # Folders, and not the sockets in them, which are made anew when their servers restart.
      volumes:
      - {name: config, configMap: {name: berth-agent}}
      - {name: nri, hostPath: {path: /var/run/nri, type: Directory}}
      - {name: runtime, hostPath: {path: /run/containerd, type: Directory}} # CRI-O: /run/crio
      - {name: kubelet, hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}}
      - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
      - {name: state, hostPath: {path: /var/lib/berth, type: DirectoryOrCreate}}
      - {name: socket, hostPath: {path: /run/berth, type: DirectoryOrCreate}}
