"""A policy may be shared with x86-64 hosts, whose baselines mean nothing here."""

from harness import TINY


def test_baseline_is_refused_with_the_reason(cordon):
    refusal = cordon.refusal("create", *TINY, "--no-workspace", "--cpu-baseline", "x86-64-v3")
    assert "arm64 has none" in refusal
