# What clients are pointed at.
apiVersion: v1
kind: Service
metadata:
  name: cordon
spec:
  selector: {app.kubernetes.io/name: cordon, app.kubernetes.io/component: proxy}
  ports:
    - {name: http, port: 7700, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: proxy
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: cordon, app.kubernetes.io/component: proxy}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cordon, app.kubernetes.io/component: proxy}
    spec:
      # The image's stop signal lets open streams end first.
      terminationGracePeriodSeconds: 600
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        runAsGroup: 99
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: haproxy
          image: docker.io/library/haproxy:2.6
          command: [haproxy, -W, -db, -f, /etc/proxy/haproxy.cfg, -f, /etc/proxy/nodes.cfg]
          env:
            - {name: CORDON_PROXY_LISTEN, value: "0.0.0.0:7700"}
          ports:
            - {name: http, containerPort: 7700}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 250m}
            limits: {memory: 1Gi}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          volumeMounts:
            - {name: configuration, mountPath: /etc/proxy, readOnly: true}
      volumes:
        - name: configuration
          configMap: {name: proxy}
