# Gives each node a name in the cluster's DNS. One that warms up or drains is not ready, and must
# still be reached for the sandboxes that it has.
apiVersion: v1
kind: Service
metadata:
  name: nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: cordon, app.kubernetes.io/component: node}
  ports:
    - {name: http, port: 7700, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodes
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: cordon, app.kubernetes.io/component: node}
---
# A pod's name ends the IDs of its sandboxes, so it has to come back with its name and its volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cordon
spec:
  serviceName: nodes
  replicas: 2 # nodes.cfg lists them
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: cordon, app.kubernetes.io/component: node}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cordon, app.kubernetes.io/component: node}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7700"
        prometheus.io/path: /metrics
    spec:
      # SIGTERM starts the drain: leases.drain, then http.drain, then the pausing of what is left.
      terminationGracePeriodSeconds: 1560
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise each start would change the modes of all the stored files.
        fsGroupChangePolicy: OnRootMismatch
        # This profile denies the jail its namespaces. docs/fleet.md gives the alternatives.
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: cordon, app.kubernetes.io/component: node}
      containers:
        - name: cordon
          image: cordon
          args: [serve, --config, /etc/cordon-node/service.yaml, --listen, "0.0.0.0:7700"]
          env:
            - name: CORDON_NODE
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: DOCKER_CONFIG, value: /etc/cordon-node}
          ports:
            - {name: http, containerPort: 7700}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "4"}
            limits:
              memory: 16Gi # above limits.memory in service.yaml
              # As KubeVirt's device plugin calls /dev/kvm. Another plugin has another name.
              devices.kubevirt.io/kvm: "1"
          # It listens only once it has adopted the sandboxes on its volume.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          # A restart ends every sandbox's processes, so this is slow to ask for one.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            periodSeconds: 20
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
          volumeMounts:
            - {name: state, mountPath: /var/lib/cordon}
            - {name: configuration, mountPath: /etc/cordon-node, readOnly: true}
            - {name: temporary, mountPath: /tmp}
      volumes:
        - name: configuration
          projected:
            sources:
              - configMap: {name: node}
              - secret: {name: cordon-keys}
              - secret:
                  name: cordon-registry
                  optional: true
                  items:
                    - {key: .dockerconfigjson, path: config.json}
        - name: temporary
          emptyDir: {}
  volumeClaimTemplates:
    # It needs hard links, flock and sparse files: ext4 or XFS on a block device, best a local one.
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOncePod]
        resources:
          requests: {storage: 200Gi}
