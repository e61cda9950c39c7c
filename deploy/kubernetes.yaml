# A cluster of three nodes, for clients inside Kubernetes. docs/installation.md has the steps.
apiVersion: v1
kind: Service
metadata:
  name: gantry
spec:
  clusterIP: None
  # No node is ready until it has found the others.
  publishNotReadyAddresses: true
  selector: { app: gantry }
  ports:
    - { name: name-server, port: 9876 }
    - { name: grpc, port: 8081 }
    - { name: http, port: 9877 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gantry
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: gantry }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gantry
spec:
  serviceName: gantry
  replicas: 3
  # The first start needs all of them.
  podManagementPolicy: Parallel
  # For a node to catch up before the next one stops.
  minReadySeconds: 30
  selector:
    matchLabels: { app: gantry }
  template:
    metadata:
      labels: { app: gantry }
    spec:
      # A service called gantry-broker would set GANTRY_BROKER_PORT.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # Longer than --drain.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app: gantry }
      containers:
        - name: gantry
          # Push the image to a registry of your own, and name it here.
          image: gantry:0.1.0
          env:
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            - { name: GANTRY_ADVERTISE, value: $(POD_IP) }
            - { name: GANTRY_CLUSTER, value: "gantry-0.gantry,gantry-1.gantry,gantry-2.gantry" }
            - { name: GANTRY_ADMIN_SECRET_FILE, value: /secrets/admin }
            - { name: GANTRY_THREADS, value: "2" }
            # Other pods share the cores.
            - { name: GANTRY_PIN_THREADS, value: "false" }
            - { name: GANTRY_LOG_FORMAT, value: json }
          ports:
            - { name: http, containerPort: 9877 }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            failureThreshold: 6
          resources:
            requests: { cpu: "2", memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: secrets, mountPath: /secrets, readOnly: true }
      volumes:
        - name: secrets
          secret: { secretName: gantry }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 100Gi }
