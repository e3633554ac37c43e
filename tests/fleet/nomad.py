"""Nomad agents on loopback addresses, with all that would look beyond them switched off."""

import json

from servers import Server, get

API = "127.0.0.1:4646"

AGENT = """
name      = "%(name)s"
data_dir  = "%(directory)s/data"
bind_addr = "%(address)s"
advertise {
  http = "%(address)s"
  rpc  = "%(address)s"
  serf = "%(address)s"
}
disable_update_check = true
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
"""
SERVER = """
server {
  enabled          = true
  bootstrap_expect = 1
  # So that a client on a busy machine is not taken for lost.
  heartbeat_grace = "5m"
}
"""
CLIENT = """
client {
  enabled           = true
  servers           = ["127.0.0.1"]
  network_interface = "lo"
  network_speed     = 1000
  cpu_total_compute = 4000
  host_network "fleet" {
    cidr = "%(address)s/32"
  }
  # Not the clouds' metadata, Consul, Vault, cgroups, bridges or Docker.
  options = {
    "fingerprint.allowlist" = "arch,cpu,host,memory,network,nomad,signal,storage"
    "driver.allowlist"      = "raw_exec"
  }
}
"""


def ask(path):
    return json.loads(get(API, f"/v1/{path}"))


class Agent(Server):
    def __init__(self, name, address, directory, role=SERVER, more=""):
        directory.mkdir()
        values = {"name": name, "address": address, "directory": directory}
        (directory / "agent.hcl").write_text((AGENT + role) % values)
        (directory / "more.hcl").write_text(more)
        super().__init__("nomad", "nomad agent -config agent.hcl -config more.hcl", directory)
        self.name, self.directory = name, directory


class Client(Agent):
    def __init__(self, name, address, directory, more):
        super().__init__(name, address, directory, CLIENT, more)

    def node(self):
        """The server's record of it, once it is ready."""
        ready = (node for node in ask("nodes") if node["Status"] == "ready")
        return next((node for node in ready if node["Name"] == self.name), None)

    def allocations(self):
        return [each for each in ask("allocations") if each["NodeName"] == self.name]
