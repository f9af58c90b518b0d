about: The picture in the README. Run it with "berth replay".
machine: {sockets: 2, cachesPerNode: 2, coresPerCache: 6, threadsPerCore: 2, memoryPerNode: 64Gi}
config:
  cpuManagerPolicy: static
  reservedSystemCPUs: "0,24"
  memoryManagerPolicy: Static
  reservedMemory: [{numaNode: 0, limits: {memory: 2Gi}}]
  topologyManagerPolicy: single-numa-node
steps:
- devices: {example.com/gpu: [{id: gpu0, numa: [1]}, {id: gpu1, numa: [1]}]}
- admit: {metadata: {name: router}, spec: {containers: [{name: dpdk, resources: {limits: {cpu: 6, memory: 8Gi}}}]}}
- admit: {metadata: {name: trainer}, spec: {containers: [{name: app, resources: {limits: {cpu: 16, memory: 48Gi, example.com/gpu: 1}}}]}}
- admit: {metadata: {name: postgres}, spec: {containers: [{name: db, resources: {limits: {cpu: 9, memory: 24Gi}}}]}}
