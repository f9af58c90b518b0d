apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
authentication: {x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}}
# These spare the emulator work.
makeIPTablesUtilChains: false
volumeStatsAggPeriod: 1h
