# Authentication is off: this is for a guest without a network device.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
readOnlyPort: 10255
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
staticPodPath: /etc/kubernetes/pods
failSwapOn: false
makeIPTablesUtilChains: false
reservedSystemCPUs: "0,1"
systemReserved: {memory: 400Mi}
evictionHard: {memory.available: 100Mi}
nodeStatusUpdateFrequency: 5m
volumeStatsAggPeriod: 1h
