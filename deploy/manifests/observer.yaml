# Generated from deploy/chart by "make manifests". Do not edit.
---
# Source: berth/templates/priority.yaml
# The observer and the scheduler take no pod's place, and ordinary pods do not take theirs.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: berth
  labels:
    app.kubernetes.io/part-of: berth
value: 1000000000
preemptionPolicy: Never

---
# Source: berth/templates/daemon-rights.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-observer
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
---
# Source: berth/templates/daemon-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-observer
  labels:
    app.kubernetes.io/part-of: berth
rules:
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [""], resources: [nodes/configz], verbs: [get]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
---
# Source: berth/templates/reader.yaml
# What "kubectl berth" reads. The chart binds it to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-reader
  labels:
    app.kubernetes.io/part-of: berth
rules:
- {apiGroups: [""], resources: [pods], verbs: [get, list]}
- {apiGroups: [""], resources: [nodes, namespaces, limitranges, persistentvolumes, persistentvolumeclaims], verbs: [list]}
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list]}
- apiGroups: [resource.k8s.io]
  resources: [resourceslices, resourceclaims, resourceclaimtemplates, deviceclasses, devicetaintrules]
  verbs: [list]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csidrivers, csinodes, csistoragecapacities, volumeattachments]
  verbs: [list]
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
- {apiGroups: [k8s.cni.cncf.io], resources: [network-attachment-definitions], verbs: [list]}

---
# Source: berth/templates/daemon-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-observer
  labels:
    app.kubernetes.io/part-of: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "berth-observer"}
subjects:
- {kind: ServiceAccount, name: berth-observer, namespace: "kube-system"}

---
# Source: berth/templates/observer.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: berth-observer
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-observer
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth-observer
        app.kubernetes.io/component: berth-daemon
      annotations:
        # Lets the pod start where the container runtime requires the agent.
        tolerate-missing-nri-plugins.noderesource.dev: "true"
    spec:
      serviceAccountName: berth-observer
      imagePullSecrets: []
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - operator: Exists
      priorityClassName: berth
      initContainers:
      # The kubelet keeps its private keys beside its certificate, so the observer gets only a copy of the certificate.
      - name: certificate
        image: "localhost/berth-agent:0.3.0"
        imagePullPolicy: IfNotPresent
        securityContext:
          runAsUser: 0 # the owner of the node's sockets
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
          seLinuxOptions: {type: "spc_t"}
        resources:
          requests:
            cpu: 20m
            memory: 64Mi
        args:
        - "--kubelet-certificate=/run/pki/kubelet.crt"
        - --copy-certificate-to=/run/certificate/kubelet.crt
        volumeMounts:
        - {name: pki, mountPath: /run/pki, readOnly: true}
        - {name: certificate, mountPath: /run/certificate}
      containers:
      - name: observer
        image: "localhost/berth-agent:0.3.0"
        imagePullPolicy: IfNotPresent
        securityContext:
          runAsUser: 0 # the owner of the node's sockets
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
          seLinuxOptions: {type: "spc_t"}
        resources:
          requests:
            cpu: 20m
            memory: 64Mi
        ports:
        - {name: metrics, containerPort: 9476, hostPort: 9476}
        readinessProbe:
          httpGet: {host: 127.0.0.1, port: metrics, path: /healthz}
        env:
        - {name: GOMAXPROCS, value: "4"} # Go's own memory would grow with the node's CPUs
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        - name: POD_NAME
          valueFrom: {fieldRef: {fieldPath: metadata.name}}
        args:
        - --address=:9476
        - --observe
        - --kubelet-certificate=/run/certificate/kubelet.crt
        # The observer cannot reach these two. It only checks that the agent would find them.
        - "--nri-socket=/var/run/nri/nri.sock"
        - "--runtime-socket=/run/containerd/containerd.sock"
        volumeMounts:
        - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
        - {name: certificate, mountPath: /run/certificate, readOnly: true}
        - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
        - {name: history, mountPath: /var/lib/berth/history}
        - {name: socket, mountPath: /run/berth}
      volumes:
      - {name: pod-resources, hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}}
      - {name: pki, hostPath: {path: "/var/lib/kubelet/pki", type: DirectoryOrCreate}}
      - {name: certificate, emptyDir: {}}
      - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
      - {name: history, hostPath: {path: /var/lib/berth/history, type: DirectoryOrCreate}}
      - {name: socket, hostPath: {path: /run/berth, type: DirectoryOrCreate}}
