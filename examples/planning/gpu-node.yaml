# A server with 224 CPUs, 2000Gi and 8 GPUs. "Node" means a NUMA node here: by default, one for each socket.
# docs/planning.md has all the keys.
sockets: 2
coresPerCache: 56 # the cores that share an L3 cache: by default, all of a socket
threadsPerCore: 2
memoryPerNode: 1000Gi
devices:
  nvidia.com/gpu: {perNode: 4}
