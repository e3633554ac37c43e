"""E2B's JavaScript SDK and the OpenAI Agents SDK, unmodified, and the examples in docs/e2b.md."""

import clients
import pytest
from service_harness import Service

CONFIGURATION = """
workspace_roots: [{root}]
leases: {{default: 1h}}
pools:
  base: {{image: base, minimum: 1}}
  tiny: {{image: tiny, memory: 128M, minimum: 1}}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@pytest.fixture(scope="module")
def environment(module_cordon, project):
    with Service(module_cordon, CONFIGURATION.format(root=project)) as service:
        service.wait_until_ready()
        yield service.environment


@pytest.mark.parametrize("package", ["e2b", "e2b-2.45"])
def test_the_sdk(environment, tmp_path, package):
    clients.run_tests("e2b.test.js", directory=tmp_path, env=environment | {"E2B_PACKAGE": package})


def test_the_openai_agents_adapter(environment, tmp_path):
    clients.run_tests("openai-agents.test.js", directory=tmp_path, env=environment)


@pytest.mark.parametrize(
    ("heading", "ending"), [("JavaScript", "42"), ("OpenAI Agents", "Fix the build.")]
)
def test_the_short_examples(environment, tmp_path, heading, ending):
    printed = clients.run_example("e2b.md", heading, directory=tmp_path, env=environment)
    assert printed.strip().endswith(ending)


def test_best_of_n_applies_only_the_winner(environment, project, tmp_path):
    env = environment | {"HOME": str(tmp_path)}
    printed = clients.run_example("e2b.md", "Best of N", directory=project, env=env)
    assert printed.startswith("[ false, false, true, false ]") and "+def slug" in printed
    assert {file.name: file.read_text() for file in project.iterdir()} == {
        "slug.py": "def slug(text):\n    return '-'.join(text.lower().split())\n"
    }
