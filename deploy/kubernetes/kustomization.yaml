# See docs/guide/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kernelmesh
resources: [namespace.yaml, service.yaml, statefulset.yaml]

images:
  - {name: kernelmesh-fleet, newName: kernelmesh-fleet, newTag: "1"}

# Two lines for each replica.
secretGenerator:
  - name: tls
    files:
      - ca.pem=fleet/node-0/ca.pem
      - node-0.cert.pem=fleet/node-0/cert.pem
      - node-0.key.pem=fleet/node-0/key.pem
      - node-1.cert.pem=fleet/node-1/cert.pem
      - node-1.key.pem=fleet/node-1/key.pem
      - node-2.cert.pem=fleet/node-2/cert.pem
      - node-2.key.pem=fleet/node-2/key.pem
