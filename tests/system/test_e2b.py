"""E2B's JavaScript SDK and the OpenAI Agents SDK, unmodified, and the examples in docs/e2b.md."""

import clients
import pytest
from service_harness import Service

CONFIGURATION = """
workspace_roots: [{root}]
limits: {{memory: 16G}}
leases: {{default: 1h}}
pools: {{base: {pool}}}
"""


@pytest.fixture(scope="class")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@pytest.fixture(scope="class")
def environment(request, module_cordon, project):
    """Of a service whose default pool is the class's."""
    configuration = CONFIGURATION.format(root=project, pool=request.cls.pool)
    with Service(module_cordon, configuration) as service:
        service.wait_until_ready()
        yield service.environment


class TestOnTiny:
    pool = "{image: tiny, memory: 128M}"

    @pytest.mark.parametrize(
        ("package", "brief"),
        [("e2b", ""), ("e2b-2.45", "brief"), pytest.param("e2b-2.45", "", marks=pytest.mark.soak)],
    )
    def test_the_sdk(self, environment, tmp_path, package, brief):
        env = environment | {"E2B_PACKAGE": package, "E2B_BRIEF": brief}
        clients.run_tests("e2b.test.js", directory=tmp_path, env=env)

    def test_best_of_n_applies_only_the_winner(self, environment, project, tmp_path):
        env = environment | {"HOME": str(tmp_path)}
        printed = clients.run_example("e2b.md", "Best of N", directory=project, env=env)
        winner = "tr 'A-Z ' a-z-"
        assert printed.startswith("[ false, false, true, false ]") and f"+{winner}" in printed
        files = {file.name: file.read_text() for file in project.iterdir()}
        assert files == {"slug.sh": f"{winner}\n"}


class TestOnBase:
    pool = "{image: base}"

    @pytest.mark.parametrize(
        ("heading", "ending"), [("JavaScript", "42"), ("OpenAI Agents", "Fix the build.")]
    )
    def test_the_short_examples(self, environment, tmp_path, heading, ending):
        printed = clients.run_example("e2b.md", heading, directory=tmp_path, env=environment)
        assert printed.strip().endswith(ending)

    @pytest.mark.soak
    def test_the_openai_agents_adapter(self, environment, tmp_path):
        clients.run_tests("openai-agents.test.js", directory=tmp_path, env=environment)
