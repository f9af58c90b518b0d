apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
makeIPTablesUtilChains: false
volumeStatsAggPeriod: 1h
reservedSystemCPUs: "0,1"
