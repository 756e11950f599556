# Runs the recipe in the ConfigMap sentbank-recipe once, on a cluster of its own. See docs/deploying.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sentbank
spec:
  entrypoint: sentbank run /etc/sentbank/recipe.yaml
  backoffLimit: 2  # Each retry has a new cluster, and skips finished work.
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # KubeRay keeps a random token in a Secret, and gives it to every pod.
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
              env:
                - name: SENTBANK_NODE_GROUPS  # Keep this in step with workerGroupSpecs.
                  value: '[{"nodes": 16, "cpus": 14}, {"nodes": 8, "cpus": 14, "gpus": 1}]'
                - {name: OMP_NUM_THREADS, value: "4"}  # Ray Jobs would leave the driver one thread.
              envFrom: [{secretRef: {name: sentbank-credentials, optional: true}}]
              resources:
                limits: {cpu: "4", memory: 16Gi}
                requests: {ephemeral-storage: 50Gi}
              volumeMounts: [{name: recipe, mountPath: /etc/sentbank, readOnly: true}]
          volumes: [{name: recipe, configMap: {name: sentbank-recipe}}]
    workerGroupSpecs:
      - groupName: cpu
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            securityContext: {runAsNonRoot: true}
            containers:
              - name: worker
                image: registry.example.com/sentbank:0.1.0
                envFrom: [{secretRef: {name: sentbank-credentials, optional: true}}]
                resources:
                  limits: {cpu: "14", memory: 52Gi}
                  requests: {ephemeral-storage: 50Gi}
      - groupName: gpu-spot
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            nodeSelector: {karpenter.sh/capacity-type: spot}
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            securityContext: {runAsNonRoot: true}
            containers:
              - name: worker
                image: registry.example.com/sentbank:0.1.0
                envFrom: [{secretRef: {name: sentbank-credentials, optional: true}}]
                resources:
                  limits: {cpu: "14", memory: 52Gi, nvidia.com/gpu: "1"}
                  requests: {ephemeral-storage: 50Gi}
