# Headless, so that each pod has a name of its own: node-0.mesh, node-1.mesh and so on.
apiVersion: v1
kind: Service
metadata:
  name: mesh
  labels: {app.kubernetes.io/name: kernelmesh}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: kernelmesh}
  ports:
    - {name: grpc, port: 7070}
    - {name: metrics, port: 9464}
