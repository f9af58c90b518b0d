# Three copies of a model. Each is served by four pods with four GPUs.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: serve}
spec:
  replicas: 3
  leaderWorkerTemplate:
    size: 4
    workerTemplate:
      spec:
        schedulerName: berth-scheduler
        containers:
        - name: model
          image: registry.example.com/model
          resources:
            limits: {cpu: 96, memory: 800Gi, nvidia.com/gpu: 4}
