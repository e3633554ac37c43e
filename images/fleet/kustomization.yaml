# kubectl apply -k images/fleet
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: cordon
resources:
  - kubernetes/namespace.yaml
  - kubernetes/nodes.yaml
  - kubernetes/proxy.yaml
images:
  # Where you pushed what the Containerfile builds.
  - name: cordon
    newName: registry.example.com/team/cordon
    newTag: 0.2.0
# Their names carry a hash of their contents, so a change replaces the pods one by one.
configMapGenerator:
  - name: node
    files: [service.yaml, policy.yaml]
  - name: proxy
    files: [haproxy.cfg, kubernetes/nodes.cfg]
