# Set the image, the buckets and the role, then:  kubectl apply -f infra/rayjob.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: oop
  annotations:
    # On EKS, a role that has s3-policy.json and trusts this service account.
    eks.amazonaws.com/role-arn: arn:aws:iam::ACCOUNT:role/oop
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: oop
spec:
  entrypoint: oop run s3://INPUT_BUCKET/photos -o s3://OUTPUT_BUCKET/proposals --executor ray
  # A driver that dies or exits 1 is started again on a new cluster, and does only what is missing.
  backoffLimit: 10
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0" # the head only drives; keep it off spot nodes
      template:
        spec:
          serviceAccountName: oop
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
          containers:
            - name: ray-head
              image: REGISTRY/oop:0.3.0
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 32
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: oop
            securityContext:
              runAsNonRoot: true
              runAsUser: 1000
            containers:
              - name: ray-worker
                image: REGISTRY/oop:0.3.0
                resources:
                  requests: {cpu: "8", memory: 12Gi}
                  limits: {cpu: "8", memory: 12Gi}
