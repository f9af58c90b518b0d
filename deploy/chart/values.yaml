# docs/values.md describes each value. With these defaults, Berth only observes.

image:
  registry: localhost # what you gave to "make push"
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# A node joins a pool by the label berth/pool. For example:
#
# pools:
#   latency:
#     host: agent
#     policies: {reservedSystemCPUs: "0-1"}
#     classes: [{name: aligned, topologyPolicy: single-numa-node}]
pools: {}

scheduler:
  enabled: false
  installCRD: true
  requireView: false
  extraHintWriters: []
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []

monitoring:
  podMonitor: false
  alerts: false
  dashboard: false
  labels: {}

# On the nodes.
paths:
  runtimeSocket: /run/containerd/containerd.sock
  nriSocket: /var/run/nri/nri.sock
  kubeletRoot: /var/lib/kubelet
  kubeletCertificate: /var/lib/kubelet/pki/kubelet.crt
  kubeletConfig: ""

# For the observer, the agent and the publisher. A node runs one of the three.
daemon:
  port: 9476
  seLinuxType: spc_t
  resources:
    requests: {cpu: 20m, memory: 64Mi}
  extraArgs: []
