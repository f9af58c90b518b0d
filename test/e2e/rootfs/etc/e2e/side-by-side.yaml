# Authentication is off: this is for a guest without a network device.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
featureGates: {PodLevelResourceManagers: true}
makeIPTablesUtilChains: false
volumeStatsAggPeriod: 1h
syncFrequency: 10s # a pod's status changes at its first periodic sync, which must come before a record
podPidsLimit: 1000
systemReserved: {memory: 400Mi}
evictionHard: {memory.available: 100Mi}
cpuManagerPolicy: static
memoryManagerPolicy: Static
reservedMemory: [{numaNode: 0, limits: {memory: 500Mi}}]
topologyManagerPolicy: single-numa-node
topologyManagerScope: pod
