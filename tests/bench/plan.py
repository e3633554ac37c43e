"""What to measure, and how thoroughly. It passes as JSON to the half that runs where KVM is."""

import dataclasses


@dataclasses.dataclass
class Plan:
    sections: list
    emulated: bool
    quick: bool
    endurance: bool
    fixed_rounds: int | None
    # The sizes of the projects in the section `branches`.
    file_counts: list
    # The version of each peer that this machine has.
    peers: dict
    # For each file workload, its title and what it must leave behind.
    evidence: dict = dataclasses.field(default_factory=dict)

    def rounds(self, emulated, native):
        return self.fixed_rounds or (2 if self.quick else emulated if self.emulated else native)

    def size(self, full):
        return max(1, full // 10) if self.quick else full
