apiVersion: v1
kind: Namespace
metadata:
  name: kernelmesh
  labels:
    pod-security.kubernetes.io/enforce: restricted
