# For the nodes that berth-kubelet runs, with the label berth/pool=berth-kubelet. It needs publishing.yaml.
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-publisher, namespace: kube-system}
---
# RBAC cannot limit a list to one node's pods, although the publisher asks for no others.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-publisher}
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-publisher}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-publisher}
subjects:
- {kind: ServiceAccount, name: berth-publisher, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: berth-publisher, namespace: kube-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: berth-publisher}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth-publisher}
    spec:
      serviceAccountName: berth-publisher
      priorityClassName: system-node-critical
      hostNetwork: true # so that it starts before the pod network does
      nodeSelector: {kubernetes.io/os: linux, berth/pool: berth-kubelet}
      tolerations:
      - operator: Exists
      containers:
      - name: publisher
        image: localhost/berth-agent:dev # built from agent/Dockerfile
        args:
        - --publish
        - --address=127.0.0.1:9478
        env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        resources:
          requests: {cpu: 10m, memory: 48Mi}
        readinessProbe:
          httpGet: {host: 127.0.0.1, port: 9478, path: /healthz}
        securityContext:
          runAsUser: 0 # the owner of the kubelet's socket
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
          seLinuxOptions: {type: spc_t} # container_t may not use the host's sockets and folders
        volumeMounts:
        - {name: kubelet, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
      # A folder, and not the socket in it, which is made anew when the kubelet restarts.
      volumes:
      - {name: kubelet, hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}}
