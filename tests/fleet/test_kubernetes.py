"""The manifests, against a real kube-apiserver. There is no kubelet, so no pod ever runs."""

import copy
import json
import secrets

import pytest
import yaml
from manual import example
from servers import Server, get, shell

ETCD = (
    "etcd --data-dir etcd"
    " --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379"
    " --listen-peer-urls http://127.0.0.1:2380 --initial-advertise-peer-urls http://127.0.0.1:2380"
    " --initial-cluster default=http://127.0.0.1:2380"
)
# It accepts privileged pods, as a cluster's does, so that it is Pod Security that refuses them.
API_SERVER = (
    "kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates"
    " --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none"
    " --service-cluster-ip-range 192.0.2.0/24 --allow-privileged"
    " --token-auth-file tokens.csv --authorization-mode RBAC"
    " --service-account-issuer https://127.0.0.1:6443"
    " --service-account-key-file signing.pem --service-account-signing-key-file signing.pem"
)


@pytest.fixture(scope="module")
def operate(tmp_path_factory, folder):
    """Runs a script, as the administrator of a cluster in which the manifests are applied."""
    directory = tmp_path_factory.mktemp("cluster")
    token = secrets.token_hex()
    (directory / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    shell("openssl genrsa -out signing.pem 2048", directory)
    cluster = {
        "server": "https://127.0.0.1:6443",
        "certificate-authority": f"{directory}/certificates/apiserver.crt",
    }
    access = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (directory / "kubeconfig").write_text(json.dumps(access))

    def run(script, **options):
        return shell(script, folder, {"KUBECONFIG": f"{directory}/kubeconfig"}, **options)

    with Server("etcd", ETCD, directory) as etcd:
        etcd.wait_until(lambda: "true" in (get("127.0.0.1:2379", "/health") or ""))
        with Server("kube-apiserver", API_SERVER, directory) as server:
            server.wait_until(lambda: "Serving securely" in server.log.read_text())
            server.wait_until(lambda: run("kubectl get --raw /readyz", status=None).out == "ok")
            run(example("fleet.md", "keys"))
            assert "Warning" not in run(example("fleet.md", "kubernetes")).err
            # A controller would make it.
            run("kubectl -n cordon create serviceaccount default")
            yield run


@pytest.fixture(scope="module")
def stored(operate):
    kinds = "statefulsets,deployments,services,configmaps,secrets,poddisruptionbudgets"
    items = json.loads(operate(f"kubectl -n cordon get {kinds} -o json").out)["items"]
    return {(item["kind"], item["metadata"]["name"]): item for item in items}


def pod_of(workload):
    """As its controller would make it."""
    template = copy.deepcopy(workload["spec"]["template"])
    for claim in workload["spec"].get("volumeClaimTemplates", []):
        name = claim["metadata"]["name"]
        template["spec"]["volumes"] += [
            {"name": name, "persistentVolumeClaim": {"claimName": name}}
        ]
    template["metadata"]["name"] = "trial"
    return {"apiVersion": "v1", "kind": "Pod"} | template


def objection(operate, manifest):
    """Why the server would refuse it, or None."""
    command = "kubectl -n cordon apply --dry-run=server --validate=strict -f -"
    result = operate(command, input=json.dumps(manifest), status=None)
    return result.err if result.status else None


def test_the_restricted_level_admits_both_pods(operate, stored):
    for workload in (stored["StatefulSet", "cordon"], stored["Deployment", "proxy"]):
        assert objection(operate, pod_of(workload)) is None


def test_the_ways_to_give_the_jail_its_namespaces(operate, stored):
    def with_profiles(**profile):
        pod = pod_of(stored["StatefulSet", "cordon"])
        pod["spec"]["securityContext"] |= {"seccompProfile": profile, "appArmorProfile": profile}
        return objection(operate, pod)

    def enforce(level):
        label = f"pod-security.kubernetes.io/enforce={level}"
        operate(f"kubectl label --overwrite namespace cordon {label}")

    assert with_profiles(type="Localhost", localhostProfile="cordon") is None
    assert 'violates PodSecurity "restricted' in with_profiles(type="Unconfined")
    try:
        enforce("baseline")
        assert 'violates PodSecurity "baseline' in with_profiles(type="Unconfined")
        enforce("privileged")
        assert with_profiles(type="Unconfined") is None
    finally:
        enforce("restricted")


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("readinessProbe", "readynessProbe", "unknown field"),
        ("{name: temporary, mountPath", "{name: absent, mountPath", 'Not found: "absent"'),
        ('kvm: "1"', "kvm: 500m", "must be an integer"),
    ],
)
def test_a_broken_manifest_is_refused(operate, folder, right, wrong, complaint):
    text = (folder / "kubernetes/nodes.yaml").read_text()
    assert right in text
    *_, workload = yaml.safe_load_all(text.replace(right, wrong))
    assert complaint in (objection(operate, workload) or objection(operate, pod_of(workload)))


def test_the_parts_refer_to_each_other(stored):
    """The server checks none of this."""
    nodes, proxy = stored["StatefulSet", "cordon"]["spec"], stored["Deployment", "proxy"]["spec"]
    for service, workload in ((nodes["serviceName"], nodes), ("cordon", proxy)):
        labels = workload["template"]["metadata"]["labels"]
        assert stored["Service", service]["spec"]["selector"] == labels

    files, keys, _ = nodes["template"]["spec"]["volumes"][0]["projected"]["sources"]
    given = stored["ConfigMap", files["configMap"]["name"]]["data"]
    service = yaml.safe_load(given["service.yaml"])
    assert service["keys"] in stored["Secret", keys["secret"]["name"]]["data"]
    assert service["pools"]["base"]["policy"] in given

    [volume] = proxy["template"]["spec"]["volumes"]
    listed = stored["ConfigMap", volume["configMap"]["name"]]["data"]["nodes.cfg"]
    names = [f"cordon-{number}" for number in range(nodes["replicas"])]
    assert f"proc.nodes str({'.'.join(names)})" in listed
    for name in names:
        assert listed.count(f"server {name} {name}.{nodes['serviceName']}.cordon.svc.") == 2
        assert f"backend node_{name} " in listed


def test_haproxy_accepts_the_list_of_pods(folder):
    shell("haproxy -c -f haproxy.cfg -f kubernetes/nodes.cfg", folder)
