apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: node
spec:
  replicas: 3
  serviceName: mesh
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: kernelmesh}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kernelmesh}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: kernelmesh}
      containers:
        - name: node
          image: kernelmesh-fleet
          env:
            - name: KERNELMESH_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: KERNELMESH_MODEL, value: /etc/kernelmesh/model.km}
            - {name: KERNELMESH_TLS, value: /etc/kernelmesh/tls}
            # Updates are relayed, so two hubs connect any number of pods, and one may be down.
            - {name: KERNELMESH_PEER, value: "node-0.mesh:7070,node-1.mesh:7070"}
          ports:
            - {name: grpc, containerPort: 7070}
            - {name: metrics, containerPort: 9464}
          # The kubelet's gRPC probe has no client certificate. Metrics open once the node has
          # recovered its state, and are read on its event loop, so they tell as much.
          startupProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 15
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /data}
            # One file at a time, so that a pod sees no key but its own.
            - {name: tls, mountPath: /etc/kernelmesh/tls/ca.pem, subPath: ca.pem}
            - name: tls
              mountPath: /etc/kernelmesh/tls/cert.pem
              subPathExpr: $(KERNELMESH_NAME).cert.pem
            - name: tls
              mountPath: /etc/kernelmesh/tls/key.pem
              subPathExpr: $(KERNELMESH_NAME).key.pem
      volumes:
        - name: tls
          secret: {secretName: tls, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
