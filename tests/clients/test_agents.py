"""Real agents run a command that outlasts their tool timeout, through `hostbus mcp` with its default preset."""

import pytest

from clients.agents import AGENTS, isolated
from clients.installed import client_program
from clients.lines import COMMAND
from clients.scenarios import RESULT, TIMEOUT, outlast, time_out_die_and_return
from hostbus.testing import require_program


@pytest.fixture(params=AGENTS)
def name(request):
    require_program("bwrap")
    return request.param


def test_a_command_that_outlasts_the_timeout_runs_once_and_its_result_arrives(name, tmp_path):
    is_patient = name == "opencode"  # Progress resets its timeout, so it needs no --wait.
    server = COMMAND if is_patient else [*COMMAND, "--wait", str(TIMEOUT - 1)]
    agent = AGENTS[name](client_program(name), tmp_path, server, TIMEOUT)

    outputs = isolated(outlast, agent)

    assert RESULT in outputs[-1]
    assert not any("timed out" in output for output in outputs)
    assert (len(outputs) == 1) == is_patient
    assert (agent.workspace / "marks").read_text() == "once\n"


def test_the_result_arrives_after_the_agent_is_killed_and_started_again(name, tmp_path):
    agent = AGENTS[name](client_program(name), tmp_path, COMMAND, None if name == "opencode" else TIMEOUT)

    before, after = isolated(time_out_die_and_return, agent)

    assert not agent.timeout or "timed out" in before[0]
    assert RESULT in after[-1]
    assert (agent.workspace / "marks").read_text() == "once\n"
