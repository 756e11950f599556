# Serves a bank at sentbank-search-serve-svc:8000, inside the cluster. See docs/deploying.md.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: sentbank-search
spec:
  excludeHeadPodFromServeSvc: true  # A huge request can then exhaust a worker, but not the head.
  serveConfigV2: |
    applications:
      - name: sentbank
        import_path: sentbank.ray_service:application
        route_prefix: /
        args:
          bank: s3://my-bucket/bank
        deployments:
          - name: Search
            num_replicas: auto
            autoscaling_config: {min_replicas: 2, max_replicas: 8, target_ongoing_requests: 16}
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # Ray's own token, which KubeRay makes. Callers send SENTBANK_TOKEN instead.
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        metadata:
          annotations:  # Without its head, the cluster is lost.
            karpenter.sh/do-not-disrupt: "true"
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        spec:
          affinity:
            nodeAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                nodeSelectorTerms:
                  - matchExpressions: [{key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}]
          securityContext: {runAsNonRoot: true}
          containers:
            - name: head
              image: registry.example.com/sentbank:0.1.0
              env: [{name: SENTBANK_TOKEN, valueFrom: {secretKeyRef: {name: sentbank-callers, key: token}}}]
              envFrom: [{secretRef: {name: sentbank-credentials, optional: true}}]
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 8
        rayStartParams: {num-cpus: "1"}  # One replica a pod. The other core is for Serve's proxy.
        template:
          spec:
            securityContext: {runAsNonRoot: true}
            containers:
              - name: worker
                image: registry.example.com/sentbank:0.1.0
                env: [{name: SENTBANK_TOKEN, valueFrom: {secretKeyRef: {name: sentbank-callers, key: token}}}]
                envFrom: [{secretRef: {name: sentbank-credentials, optional: true}}]
                resources:
                  limits: {cpu: "2", memory: 16Gi}
                  requests: {ephemeral-storage: 50Gi}
      - groupName: gpu-spot  # Stays empty until Search asks for a GPU.
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {num-cpus: "1"}
        template:
          spec:
            nodeSelector: {karpenter.sh/capacity-type: spot}
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            securityContext: {runAsNonRoot: true}
            containers:
              - name: worker
                image: registry.example.com/sentbank:0.1.0
                env: [{name: SENTBANK_TOKEN, valueFrom: {secretKeyRef: {name: sentbank-callers, key: token}}}]
                envFrom: [{secretRef: {name: sentbank-credentials, optional: true}}]
                resources:
                  limits: {cpu: "2", memory: 16Gi, nvidia.com/gpu: "1"}
                  requests: {ephemeral-storage: 50Gi}
