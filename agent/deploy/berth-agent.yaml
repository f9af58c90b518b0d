# The agent runs on the nodes that have the label berth/pool, with any value but berth-kubelet.
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-agent, namespace: kube-system}
---
# RBAC cannot limit these rights to one node, although the agent asks about no other.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-agent}
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [nodes, nodes/configz] # for the kubelet's port, and its settings
  verbs: [get]
- apiGroups: [""]
  resources: [events] # to see a container's graceful stop before connecting to the runtime
  verbs: [list]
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
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: berth/pool, operator: Exists}
              - {key: berth/pool, operator: NotIn, values: [berth-kubelet]}
      tolerations:
      - operator: Exists
      containers:
      - name: agent
        image: localhost/berth-agent:dev # built from agent/Dockerfile
        args:
        # For policies of its own, add config.yaml to the ConfigMap, and --config=/etc/berth/config.yaml here.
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
          seLinuxOptions: {type: spc_t} # container_t may not use the host's sockets and folders
        volumeMounts:
        - {name: config, mountPath: /etc/berth, readOnly: true}
        - {name: nri, mountPath: /var/run/nri, readOnly: true}
        - {name: runtime, mountPath: /run/runtime, readOnly: true}
        - {name: kubelet, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
        - {name: pki, mountPath: /var/lib/kubelet/pki, readOnly: true} # to verify the kubelet
        - {name: cgroups, mountPath: /sys/fs/cgroup} # to lift the CFS quotas of pinned pods
        - {name: systemd, mountPath: /run/systemd, readOnly: true} # to keep them lifted
        - {name: state, mountPath: /var/lib/berth}
        - {name: socket, mountPath: /run/berth}
      # Folders, and not the sockets in them, which are made anew when their servers restart.
      volumes:
      - {name: config, configMap: {name: berth-agent}}
      - {name: nri, hostPath: {path: /var/run/nri, type: Directory}}
      - {name: runtime, hostPath: {path: /run/containerd, type: Directory}} # CRI-O: /run/crio; k3s, RKE2: /run/k3s/containerd
      - {name: kubelet, hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}}
      - {name: pki, hostPath: {path: /var/lib/kubelet/pki, type: DirectoryOrCreate}}
      - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
      - {name: systemd, hostPath: {path: /run/systemd, type: DirectoryOrCreate}}
      - {name: state, hostPath: {path: /var/lib/berth, type: DirectoryOrCreate}}
      - {name: socket, hostPath: {path: /run/berth, type: DirectoryOrCreate}}
