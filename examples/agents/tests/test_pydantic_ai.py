from pydantic_ai import Agent, ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from for_pydantic_ai import as_tool


def agent(session, call_id, *steps):
    """It makes one call for each step, and then repeats the last result."""

    def reply(messages, info):
        assert info.function_tools[0].parameters_json_schema["required"] == ["target"]
        if (done := sum(isinstance(each, ModelResponse) for each in messages)) < len(steps):
            return ModelResponse([ToolCallPart("site_deploy", steps[done], call_id)])
        return ModelResponse([TextPart(messages[-1].parts[0].content)])

    return Agent(FunctionModel(reply), tools=[as_tool(session, "site.deploy")])


async def test_a_run_resumed_from_saved_history_gets_the_stored_result(start_host, call_id, deployed):
    first = await agent(await start_host(), call_id, {"target": "test"}).run("Deploy")
    saved = ModelMessagesTypeAdapter.dump_json(first.all_messages()[:2])  # Up to the call, without its result.

    restarted = agent(await start_host(), call_id, {"target": "test"})
    again = await restarted.run(message_history=ModelMessagesTypeAdapter.validate_json(saved))

    assert (first.output, deployed) == ("release 1", ["test"])
    assert again.output.startswith("[Replay:")
    assert again.output.endswith("release 1")


async def test_a_new_step_or_run_with_a_reused_call_id_runs(start_host, call_id):
    twice = agent(await start_host(), call_id, {"target": "test"}, {"target": "test"})

    assert [(await twice.run("Deploy")).output for _ in range(2)] == ["release 2", "release 4"]


async def test_wrong_arguments_are_explained_to_the_model(start_host, call_id):
    assert "target: expected a string" in (await agent(await start_host(), call_id, {"target": 1}).run("Go")).output
