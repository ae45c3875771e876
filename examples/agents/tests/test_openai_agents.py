from agents import Agent, Runner, RunState
from agents.testing import ScriptedModel, assistant_message, function_call

from for_openai_agents import as_tool


def agent(session, run_id, *calls):
    steps = [[function_call("site_deploy", arguments, call_id=call_id)] for call_id, arguments in calls]
    model = ScriptedModel([*steps, [assistant_message("Done")]])
    return Agent("deployer", model=model, tools=[as_tool(session, "site.deploy", run_id)])


def outputs(result):
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


async def test_a_run_resumed_twice_from_saved_state_gets_the_stored_result(start_host, call_id, deployed):
    asking = agent(await start_host(), "run-1", (call_id, {"target": "test"}))
    asking.tools[0].needs_approval = True
    paused = await Runner.run(asking, "Deploy")
    state = paused.to_state()
    state.approve(paused.interruptions[0])

    async def resume():
        restarted = agent(await start_host(), "run-1")
        return outputs(await Runner.run(restarted, await RunState.from_string(restarted, state.to_string())))

    (first,), (again,) = await resume(), await resume()

    assert (first, deployed) == ("release 1", ["test"])
    assert again.startswith("[Replay:")
    assert again.endswith("release 1")


async def test_a_new_step_runs_and_so_does_a_new_run_with_reused_call_ids(start_host, call_id):
    session, calls = await start_host(), [(f"{call_id}{step}", {"target": "test"}) for step in range(2)]

    results = [outputs(await Runner.run(agent(session, run_id, *calls), "Deploy")) for run_id in "ab"]

    assert results == [["release 1", "release 2"], ["release 3", "release 4"]]


async def test_wrong_arguments_are_explained_to_the_model(start_host, call_id):
    (output,) = outputs(await Runner.run(agent(await start_host(), "a", (call_id, {"target": 1})), "Go"))

    assert "target: expected a string" in output
