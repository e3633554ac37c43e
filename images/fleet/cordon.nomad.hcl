# One Cordon node on each Nomad client that has `meta { cordon = "true" }`. docs/fleet.md says what
# else those need.

variable "program" {
  default = "/usr/bin/cordon"
}

variable "user" {
  description = "It must be able to open /dev/kvm, and to write the state directory."
  default     = "cordon"
}

variable "state" {
  description = "Outside the allocation, so that paused sandboxes and snapshots outlast it."
  default     = "/var/lib/cordon"
}

variable "network" {
  description = "The host network on which the proxy reaches the nodes."
  default     = "default"
}

variable "memory" {
  description = "In MiB. It must be above limits.memory in service.yaml."
  default     = 16384
}

variable "environment" {
  description = "More variables, such as DOCKER_CONFIG for the registry's login."
  type        = map(string)
  default     = {}
}

job "cordon" {
  type = "system"

  constraint {
    attribute = "${meta.cordon}"
    value     = "true"
  }

  update {
    max_parallel      = 1
    healthy_deadline  = "40m"
    progress_deadline = "45m"
  }

  group "node" {
    network {
      port "http" {
        static       = 7700
        host_network = var.network
      }
    }

    service {
      name     = "cordon"
      provider = "nomad"
      port     = "http"
      tags     = ["metrics_path=/metrics"]

      check {
        type     = "http"
        path     = "/readyz"
        interval = "5s"
        timeout  = "5s"
      }
    }

    restart {
      mode = "delay"
    }

    task "serve" {
      # `exec` would put it in a chroot, where the jail cannot make a user namespace.
      driver = "raw_exec"
      user   = var.user

      config {
        command = var.program
        args = [
          "serve",
          "--config", "${NOMAD_SECRETS_DIR}/service.yaml",
          "--listen", "${NOMAD_ADDR_http}",
        ]
      }

      env = merge(var.environment, {
        CORDON_NODE = "$${node.unique.name}"
        CORDON_HOME = "${var.state}/$${node.unique.name}"
      })

      # The client's max_kill_timeout must allow this much.
      kill_signal  = "SIGTERM"
      kill_timeout = "26m"

      template {
        destination   = "secrets/service.yaml"
        data          = "{{ with nomadVar \"nomad/jobs/cordon\" }}{{ .service }}{{ end }}"
        change_mode   = "signal"
        change_signal = "SIGHUP"
      }

      # The service notices by itself when these two change.
      template {
        destination = "secrets/policy.yaml"
        data        = "{{ with nomadVar \"nomad/jobs/cordon\" }}{{ .policy }}{{ end }}"
        change_mode = "noop"
      }

      template {
        destination = "secrets/keys.json"
        data        = "{{ with nomadVar \"nomad/jobs/cordon\" }}{{ .keys }}{{ end }}"
        change_mode = "noop"
      }

      resources {
        cpu    = 1000
        memory = var.memory
      }
    }
  }
}
