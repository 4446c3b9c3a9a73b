# The driver runs in the CronJob's pod and starts its own executors. Make these two first:
#   kubectl create configmap flowdrift --from-file=conf/
#   kubectl create secret generic flowdrift --from-env-file=FILE
# FILE sets AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION, AWS_ENDPOINT_URL,
# FLOWDRIFT_PSEUDONYM_KEY (`openssl rand -hex 32`; a pod keeps no key) and, if wanted,
# FLOWDRIFT_WEBHOOK_URL.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: flowdrift
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: flowdrift
rules:
  - apiGroups: [""]
    resources: [pods, services, configmaps, persistentvolumeclaims]
    verbs: [create, get, list, watch, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: flowdrift
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: flowdrift}
subjects:
  - {kind: ServiceAccount, name: flowdrift}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: flowdrift-nightly
spec:
  schedule: "30 2 * * *"
  timeZone: Etc/UTC # the warehouse's
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # the next night catches up
      activeDeadlineSeconds: 79200 # 22 hours
      template:
        spec:
          serviceAccountName: flowdrift
          restartPolicy: Never
          containers:
            - name: driver
              image: flowdrift:0.2.0
              args:
                - /opt/flowdrift/infra/night.sh
                - spark-submit
                - --master=k8s://https://kubernetes.default.svc
                - --properties-file=/etc/flowdrift/spark-defaults.conf
                - --conf=spark.driver.host=$(POD_IP)
                - --conf=spark.kubernetes.driver.pod.name=$(POD_NAME)
                - --conf=spark.kubernetes.namespace=$(POD_NAMESPACE)
                - --conf=spark.kubernetes.container.image=flowdrift:0.2.0
                - --conf=spark.executor.instances=4
                - --conf=spark.kubernetes.executor.secretKeyRef.AWS_ACCESS_KEY_ID=flowdrift:AWS_ACCESS_KEY_ID
                - --conf=spark.kubernetes.executor.secretKeyRef.AWS_SECRET_ACCESS_KEY=flowdrift:AWS_SECRET_ACCESS_KEY
                - --conf=spark.executor.resource.gpu.amount=1
                - --conf=spark.executor.resource.gpu.vendor=nvidia.com
                - --conf=spark.executor.resource.gpu.discoveryScript=/opt/flowdrift/infra/find_gpus.sh
                - --conf=spark.task.resource.gpu.amount=0.25
              env:
                - {name: FLOWDRIFT_CONFIG, value: /etc/flowdrift/flowdrift.toml}
                - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
                - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
                - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
              envFrom:
                - secretRef: {name: flowdrift}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {memory: 16Gi, nvidia.com/gpu: "1"} # fine-tuning runs here
              volumeMounts:
                - {name: settings, mountPath: /etc/flowdrift, readOnly: true}
          volumes:
            - name: settings
              configMap: {name: flowdrift}
