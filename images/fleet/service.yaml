# What every node is given. The scheduler adds CORDON_NODE and the address.
keys: keys.json
# The job and the manifests allow for this, for http.drain, and for five minutes of pausing.
leases: {drain: 20m}
# Set this below what the scheduler grants. The default goes by the whole machine.
limits: {memory: 12G}
pools:
  base:
    snapshot: registry.example.com/team/warm:1
    policy: policy.yaml
    minimum: 2
