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
  name: berth-agent
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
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
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-publisher
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
---
# Source: berth/templates/scheduler-rights.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: berth-scheduler
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
---
# Source: berth/templates/pools.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-pool-berth-kubelet
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
data:
  pool.json: |
    {
      "followHints": true
    }
---
# Source: berth/templates/pools.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-pool-default
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
data:
  pool.json: |
    {
      "followHints": true
    }

---
# Source: berth/templates/scheduler.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: berth-scheduler
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection: {resourceNamespace: "kube-system", resourceName: berth-scheduler}
    profiles:
    - schedulerName: berth-scheduler
      pluginConfig:
      - {name: Berth, args: {requireView: false}}
---
# Source: berth/templates/daemon-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-agent
  labels:
    app.kubernetes.io/part-of: berth
rules:
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [""], resources: [nodes/configz], verbs: [get]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
- {apiGroups: [""], resources: [events], verbs: [list]}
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
# Source: berth/templates/daemon-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-publisher
  labels:
    app.kubernetes.io/part-of: berth
rules:
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
- {apiGroups: [""], resources: [events], verbs: [create]}
---
# Source: berth/templates/publishing.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-publishing
  labels:
    app.kubernetes.io/part-of: berth
rules:
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [get, create, update, delete]}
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
# Source: berth/templates/scheduler-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: berth-scheduler
  labels:
    app.kubernetes.io/part-of: berth
rules:
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch]}
---
# Source: berth/templates/daemon-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-agent
  labels:
    app.kubernetes.io/part-of: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "berth-agent"}
subjects:
- {kind: ServiceAccount, name: berth-agent, namespace: "kube-system"}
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
# Source: berth/templates/daemon-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-publisher
  labels:
    app.kubernetes.io/part-of: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "berth-publisher"}
subjects:
- {kind: ServiceAccount, name: berth-publisher, namespace: "kube-system"}
---
# Source: berth/templates/publishing.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-publishing
  labels:
    app.kubernetes.io/part-of: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "berth-publishing"}
subjects:
- {kind: ServiceAccount, name: berth-agent, namespace: "kube-system"}
- {kind: ServiceAccount, name: berth-observer, namespace: "kube-system"}
- {kind: ServiceAccount, name: berth-publisher, namespace: "kube-system"}
---
# Source: berth/templates/scheduler-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-scheduler
  labels:
    app.kubernetes.io/part-of: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "berth-scheduler"}
subjects:
- {kind: ServiceAccount, name: berth-scheduler, namespace: "kube-system"}
---
# Source: berth/templates/scheduler-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-scheduler-as-kube-scheduler
  labels:
    app.kubernetes.io/part-of: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects:
- {kind: ServiceAccount, name: berth-scheduler, namespace: "kube-system"}
---
# Source: berth/templates/scheduler-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: berth-scheduler-as-volume-scheduler
  labels:
    app.kubernetes.io/part-of: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects:
- {kind: ServiceAccount, name: berth-scheduler, namespace: "kube-system"}
---
# Source: berth/templates/daemon-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-agent
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
rules:
- {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
---
# Source: berth/templates/daemon-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-publisher
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
rules:
- {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
---
# Source: berth/templates/scheduler-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: berth-scheduler
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [berth-scheduler], verbs: [get, update]}
---
# Source: berth/templates/daemon-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-agent
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-agent}
subjects:
- {kind: ServiceAccount, name: berth-agent, namespace: "kube-system"}
---
# Source: berth/templates/daemon-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-publisher
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-publisher}
subjects:
- {kind: ServiceAccount, name: berth-publisher, namespace: "kube-system"}

---
# Source: berth/templates/scheduler-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-scheduler
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-scheduler}
subjects:
- {kind: ServiceAccount, name: berth-scheduler, namespace: "kube-system"}
---
# Source: berth/templates/scheduler-rights.yaml
# This role is in kube-system, wherever the release is.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: berth-scheduler-authentication
  labels:
    app.kubernetes.io/part-of: berth
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
- {kind: ServiceAccount, name: berth-scheduler, namespace: "kube-system"}

---
# Source: berth/templates/agent.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: berth-agent-default
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-agent
      berth/pool: "default"
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth-agent
        app.kubernetes.io/component: berth-daemon
        berth/pool: "default"
      annotations:
        berth/needs: "isolation" # read by the agent that this one follows
        # Lets the pod start where the container runtime requires the agent.
        tolerate-missing-nri-plugins.noderesource.dev: "true"
    spec:
      serviceAccountName: berth-agent
      imagePullSecrets: []
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
        berth/pool: "default"
      tolerations:
      - operator: Exists
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 120 # to give each container all CPUs again when the node leaves the pool
      containers:
      - name: agent
        image: "localhost/berth-agent:0.3.0"
        imagePullPolicy: IfNotPresent
        securityContext:
          runAsUser: 0 # the owner of the node's sockets
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL], add: [DAC_OVERRIDE, SYS_ADMIN]}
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
        - --publish
        - --pod=kube-system/$(POD_NAME)
        - --host-root=/host
        - --pool-config=/etc/berth/pool.json
        - "--nri-socket=/run/nri/nri.sock"
        - "--runtime-socket=/run/runtime/containerd.sock"
        - "--kubelet-certificate=/run/pki/kubelet.crt"
        volumeMounts:
        - {name: pool, mountPath: /etc/berth, readOnly: true}
        - {name: nri, mountPath: /run/nri, readOnly: true}
        - {name: runtime, mountPath: /run/runtime, readOnly: true}
        - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
        - {name: pki, mountPath: /run/pki, readOnly: true}
        - {name: cgroups, mountPath: /sys/fs/cgroup}
        - {name: systemd, mountPath: /run/systemd, readOnly: true}
        - {name: cpus, mountPath: /host/sys/devices/system/cpu, readOnly: true}
        - {name: state, mountPath: /var/lib/berth}
        - {name: socket, mountPath: /run/berth}
      # If the runtime's folders are missing, the agent starts all the same, and says in an Event what to change.
      volumes:
      - {name: pool, configMap: {name: berth-pool-default}}
      - {name: nri, hostPath: {path: "/var/run/nri", type: DirectoryOrCreate}}
      - {name: runtime, hostPath: {path: "/run/containerd", type: DirectoryOrCreate}}
      - {name: pod-resources, hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}}
      - {name: pki, hostPath: {path: "/var/lib/kubelet/pki", type: DirectoryOrCreate}}
      - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
      - {name: systemd, hostPath: {path: /run/systemd, type: DirectoryOrCreate}}
      - {name: cpus, hostPath: {path: /sys/devices/system/cpu, type: Directory}}
      - {name: state, hostPath: {path: /var/lib/berth, type: DirectoryOrCreate}}
      - {name: socket, hostPath: {path: /run/berth, type: DirectoryOrCreate}}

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
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - {key: berth/pool, operator: NotIn, values: ["berth-kubelet","default"]}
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
        - --publish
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

---
# Source: berth/templates/publisher.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: berth-publisher-berth-kubelet
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-publisher
      berth/pool: "berth-kubelet"
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth-publisher
        app.kubernetes.io/component: berth-daemon
        berth/pool: "berth-kubelet"
      annotations:
        # Lets the pod start where the container runtime requires the agent.
        tolerate-missing-nri-plugins.noderesource.dev: "true"
    spec:
      serviceAccountName: berth-publisher
      imagePullSecrets: []
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
        berth/pool: "berth-kubelet"
      tolerations:
      - operator: Exists
      priorityClassName: system-node-critical
      containers:
      - name: publisher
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
        - --publish
        - --pod=kube-system/$(POD_NAME)
        - --pool-config=/etc/berth/pool.json
        - --deliver-to=/var/lib/kubelet/berth-pool/pool.json
        volumeMounts:
        - {name: pool, mountPath: /etc/berth, readOnly: true}
        - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
        - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
        - {name: delivered, mountPath: /var/lib/kubelet/berth-pool}
      volumes:
      - {name: pool, configMap: {name: berth-pool-berth-kubelet}}
      - {name: pod-resources, hostPath: {path: "/var/lib/kubelet/pod-resources", type: Directory}}
      - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
      - {name: delivered, hostPath: {path: "/var/lib/kubelet/berth-pool", type: DirectoryOrCreate}}

---
# Source: berth/templates/scheduler.yaml
# A second scheduler, for the pods that say schedulerName: berth-scheduler.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: berth-scheduler
  namespace: "kube-system"
  labels:
    app.kubernetes.io/part-of: berth
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: berth-scheduler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: berth-scheduler
      annotations:
        berth/require-view: "false" # the scheduler reads its configuration only at its start
    spec:
      serviceAccountName: berth-scheduler
      imagePullSecrets: []
      priorityClassName: berth
      nodeSelector: {"kubernetes.io/os": "linux"}
      containers:
      - name: scheduler
        image: "localhost/berth-scheduler:0.3.0"
        imagePullPolicy: IfNotPresent
        args:
        - --config=/etc/berth/config.yaml
        ports:
        - {name: metrics, containerPort: 10259}
        resources:
          requests:
            cpu: 100m
            memory: 256Mi
        livenessProbe:
          httpGet: {scheme: HTTPS, port: metrics, path: /livez}
          initialDelaySeconds: 15
        readinessProbe:
          httpGet: {scheme: HTTPS, port: metrics, path: /readyz}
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

---
# Source: berth/templates/hint-policy.yaml
# Only the scheduler may write a pod's annotation berth/place.
#
# Creating a pod is not restricted. A hint names its pod's UID, which the API server chooses, so a node ignores any
# hint that a pod was created with.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-hints
  labels:
    app.kubernetes.io/part-of: berth
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: ["*"]
      resources: ["pods/*"] # the pod itself and all its subresources, since a status update can change annotations too
      operations: [UPDATE]
    - apiGroups: [""]
      apiVersions: ["*"]
      resources: [pods/binding, bindings] # the API server copies a Binding's annotations to the pod
      operations: [CREATE]
  matchConditions:
  - name: changes-the-hint
    expression: >-
      object.metadata.?annotations[?"berth/place"].orValue("") !=
        (oldObject == null ? "" : oldObject.metadata.?annotations[?"berth/place"].orValue(""))
  validations:
  - expression: |-
      request.userInfo.username in ["system:serviceaccount:kube-system:berth-scheduler", "system:kube-scheduler"]
    message: only the scheduler may add, change or remove the annotation berth/place
    reason: Forbidden
---
# Source: berth/templates/publishing.yaml
# RBAC cannot keep a node to its own object. A pod's token names its node, so this policy can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: berth-publishing
  labels:
    app.kubernetes.io/part-of: berth
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [topology.node.k8s.io]
      apiVersions: ["*"]
      resources: [noderesourcetopologies]
      operations: [CREATE, UPDATE, DELETE]
  matchConditions:
  - name: is-berth
    expression: >-
      request.userInfo.username in ["system:serviceaccount:kube-system:berth-agent","system:serviceaccount:kube-system:berth-observer","system:serviceaccount:kube-system:berth-publisher"]
  validations:
  - expression: >-
      request.userInfo.?extra["authentication.kubernetes.io/node-name"].orValue([]) ==
        [(object == null ? oldObject : object).metadata.name]
    message: a node may write only the NodeResourceTopology of its own name
    reason: Forbidden
---
# Source: berth/templates/hint-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-hints
  labels:
    app.kubernetes.io/part-of: berth
spec:
  policyName: berth-hints
  validationActions: [Deny]

---
# Source: berth/templates/publishing.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: berth-publishing
  labels:
    app.kubernetes.io/part-of: berth
spec:
  policyName: berth-publishing
  validationActions: [Deny]
