import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from for_langgraph import as_tool

PROMPT = {"messages": [("user", "Deploy")]}


def graph(session, call_id, *steps, saver=None, **tool_node):
    """It makes one call for each step, and then repeats the last result."""

    def model(state):
        if (done := sum(isinstance(each, AIMessage) for each in state["messages"])) < len(steps):
            return {"messages": AIMessage("", tool_calls=[{"name": "site_deploy", "args": steps[done], "id": call_id}])}
        return {"messages": AIMessage(state["messages"][-1].content)}

    builder = StateGraph(MessagesState).add_node(model)
    builder.add_node("tools", ToolNode([as_tool(session, "site.deploy")], **tool_node))
    builder.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return builder.compile(checkpointer=saver)


async def answer(compiled, given, config=None):
    return (await compiled.ainvoke(given, config))["messages"][-1].content


async def test_a_step_resumed_from_its_checkpoint_gets_the_stored_result(start_host, call_id, deployed):
    async def fail_before_the_checkpoint(request, run):
        await run(request)
        raise ConnectionError

    saver, thread, step = InMemorySaver(), {"configurable": {"thread_id": "1"}}, {"target": "test"}
    failing = graph(await start_host(), call_id, step, saver=saver, awrap_tool_call=fail_before_the_checkpoint)
    with pytest.raises(ConnectionError):
        await answer(failing, PROMPT, thread)

    again = await answer(graph(await start_host(), call_id, step, saver=saver), None, thread)

    assert deployed == ["test"]
    assert again.startswith("[Replay:")
    assert again.endswith("release 1")


async def test_a_new_step_or_run_with_a_reused_call_id_runs(start_host, call_id):
    twice = graph(await start_host(), call_id, {"target": "test"}, {"target": "test"})

    assert [await answer(twice, PROMPT) for _ in range(2)] == ["release 2", "release 4"]


async def test_wrong_arguments_are_explained_to_the_model(start_host, call_id):
    assert "target: expected a string" in await answer(graph(await start_host(), call_id, {"target": 1}), PROMPT)
