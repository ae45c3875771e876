import json

import pytest

import hostbus
from hostbus_script import ScriptedModel
from kit import plugin
from loopback import Loopback, Use, failure


async def system_prompt(open_session):
    model = ScriptedModel(["done"])
    await (await open_session({"plugins": {"context": True}})).run("go", model=model)
    return model.requests[0].system


@pytest.mark.parametrize("name", ["AGENTS.md", "agents.md"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
async def test_agents_md_is_loaded_as_people_save_it(open_session, tmp_path, hostbus_home, name, encoding):
    (tmp_path / name).write_bytes("\ufeff用 uv。\r\nNo pip.\r\n".encode(encoding))
    (hostbus_home / "AGENTS.md").write_text("Be brief.")

    assert (await system_prompt(open_session)).endswith(
        f"Be brief.\n\nInstructions from {tmp_path / name}:\n\n用 uv。\nNo pip."
    )


async def test_files_are_read_from_the_git_root_down(tmp_path, hostbus_home):
    (inner := tmp_path / "repo" / "inner").mkdir(parents=True)
    (inner.parent / ".git").mkdir()
    for folder in (tmp_path, inner.parent, inner):
        (folder / "AGENTS.md").write_text(f"<{folder.name}>")
    (preset := hostbus_home / "p.yaml").write_text("plugins: {context: true}")
    model = ScriptedModel(["done"])
    async with hostbus.open_host(preset, workspace=inner) as host:
        await (await host.session()).run("go", model=model)

    assert [line for line in model.requests[0].system.split() if line[0] == "<"] == ["<repo>", "<inner>"]


@pytest.mark.parametrize(
    ("fault", "message"), [("link", "outside the project"), ("latin-1", "as UTF-8"), ("size", "larger")]
)
async def test_a_bad_file_is_refused_with_the_cause(open_session, tmp_path, hostbus_home, fault, message):
    path = tmp_path / "AGENTS.md"
    if fault == "link":
        (hostbus_home / "key").write_text("s3cret")
        path.symlink_to(hostbus_home / "key")
    else:
        path.write_text("é" * (300_000 if fault == "size" else 3), "latin-1")

    with pytest.raises(hostbus.ConfigError, match=message):
        await system_prompt(open_session)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
@pytest.mark.parametrize("context_tokens", [4000, 1_000_000])
async def test_a_long_turn_is_compacted_into_histories_that_providers_accept(
    open_session, monkeypatch, provider, context_tokens
):
    """With the second setting the real context is far smaller, and only the provider's refusal tells."""
    runs, refused = [], []

    @hostbus.tool
    def page(n: int):
        runs.append(n)
        return f"page {n} " + "x" * 900

    def step(body):
        if len(json.dumps(body)) > 16_000:
            refused.append(body)
            return failure(400, "prompt is too long", "invalid_request_error", code="context_length_exceeded")
        if "Next part of the history" in json.dumps(body):
            return "Some pages were read."
        return [Use("page", {"n": len(runs) + n}) for n in range(2)] if len(runs) < 40 else "done"

    preset = {"plugins": {"context": {"context_tokens": context_tokens}, "jobs": False}}
    with Loopback([step] * 100) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        if context_tokens == 4000:  # The server's token counts are made up, so leave the size to the estimate.
            monkeypatch.setattr(
                hostbus.Usage, "tokens", property(lambda usage: len(json.dumps(server.requests[-1])) // 3)
            )
        session = await open_session(preset, plugins=[plugin(page)], session="s")
        answer = await session.run("Read the 40 pages.", model=f"{provider}:any")
        last = server.requests[-1]
        await (await open_session(preset, plugins=[plugin(page)], session="s")).run("Thanks")

    assert (answer.text, sorted(runs), server.rejections) == ("done", list(range(40)), [])
    assert bool(refused) == (context_tokens > 4000)
    assert ("Read the 40 pages." in json.dumps(last), "page 0 " in json.dumps(last)) == (True, False)
    assert "Some pages were read." in json.dumps(server.requests[-1])  # Also after a restart.


async def test_a_link_is_followed_unless_the_sandbox_hides_its_target(open_session, tmp_path):
    (tmp_path / "notes").write_text("s3cret")
    (tmp_path / "AGENTS.md").symlink_to("notes")
    session = await open_session({"plugins": {"context": True, "sandbox": {"hidden": ["notes"]}}})

    with pytest.raises(hostbus.ConfigError, match="which the sandbox hides"):
        await session.run("go", model=ScriptedModel(["done"]))
    assert (await system_prompt(open_session)).endswith("s3cret")


async def test_the_task_is_carried_over_and_a_notice_never_passes_for_it(open_session):
    runs = []

    @hostbus.tool
    async def page(call: hostbus.Call):
        runs.append(call.id)
        await call.session.host.store.write(call.session.log.add_notice("n", "[The schedule s has fired.]\nIts result"))
        return "x" * 900

    class Reader:
        async def reply(self, request, on_text):
            if not request.tools:
                return hostbus.Reply(text="Notes.")
            self.opening = request.messages[0].text
            return hostbus.Reply(uses=(hostbus.ToolUse("", "page", "{}"),) if len(runs) < 12 else ())

    session = await open_session({"plugins": {"context": {"context_tokens": 2000}}}, plugins=[plugin(page)])
    await session.run("Read the pages.", model=(model := Reader()))

    assert "Notes." in model.opening
    assert model.opening.endswith("word for word:]\nRead the pages.")
