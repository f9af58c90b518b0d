# The observer runs on the nodes that lack the label berth/pool.
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-observer, namespace: kube-system}
---
# RBAC cannot limit these rights to one node, although the observer asks about no other.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-observer}
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [nodes, nodes/configz] # for the kubelet's port, and its configuration
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-observer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-observer}
subjects:
- {kind: ServiceAccount, name: berth-observer, namespace: kube-system}
---
# The observer takes no pod's place, and ordinary pods do not take the observer's.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: berth-observer}
value: 1000000000
preemptionPolicy: Never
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
      priorityClassName: berth-observer
      hostNetwork: true # for a kubelet that listens only on the loopback
      nodeSelector: {kubernetes.io/os: linux}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: berth/pool, operator: DoesNotExist}
      tolerations:
      - operator: Exists
      initContainers:
      # The kubelet keeps its private keys beside its certificate, so the observer gets only a copy of the certificate.
      - name: certificate
        image: localhost/berth-agent:dev
        args:
        - --copy-certificate-to=/run/certificate/kubelet.crt
        securityContext:
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
          seLinuxOptions: {type: spc_t}
        volumeMounts:
        - {name: pki, mountPath: /var/lib/kubelet/pki, readOnly: true}
        - {name: certificate, mountPath: /run/certificate}
      containers:
      - name: observer
        image: localhost/berth-agent:dev # built from agent/Dockerfile
        args:
        - --observe
        - --kubelet-certificate=/run/certificate/kubelet.crt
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
          seLinuxOptions: {type: spc_t} # container_t may not use the host's sockets and folders
        volumeMounts:
        - {name: kubelet, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
        - {name: certificate, mountPath: /run/certificate, readOnly: true}
        - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true} # only for berth doctor
        - {name: history, mountPath: /var/lib/berth/history}
        - {name: socket, mountPath: /run/berth}
      # A folder, and not the socket in it, which is made anew when the kubelet restarts.
      volumes:
      - {name: kubelet, hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}}
      - {name: pki, hostPath: {path: /var/lib/kubelet/pki, type: DirectoryOrCreate}}
      - {name: certificate, emptyDir: {}}
      - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
      - {name: history, hostPath: {path: /var/lib/berth/history, type: DirectoryOrCreate}}
      - {name: socket, hostPath: {path: /run/berth, type: DirectoryOrCreate}}
