import json
import re
import subprocess
import sys

import pytest

from hostbus import ConfigError


def foreign_names(session):
    return [tool.name for tool in session.host.tools if tool.name.startswith("mcp__")]


async def problems(session):
    return [each for found in await session.host.hooks["hostbus_doctor"].all(host=session.host) for each in found]


async def test_every_page_is_read_and_every_name_is_one_that_providers_accept(with_servers, bare_server):
    tools = ["plain", "a.b", "a_b", "x/y", "é" * 70, "é" * 71, "b__c"]
    session = await with_servers({"s": bare_server(*tools), "s__b": bare_server("c"), "off": False})

    names = foreign_names(session)

    assert {"mcp__s__plain", "mcp__s__a_b", "mcp__s__x_y"} <= set(names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    assert [json.loads((await session.call(name)).value)[0] for name in names] == [*tools, "c"]


def test_the_sdks_are_imported_only_when_used():
    imports = "import sys, hostbus_mcp_client, hostbus_acp.commands"
    probe = f"{imports}; print(*sys.modules.keys() & {{'mcp', 'acp', 'jsonschema', 'pydantic'}})"

    assert subprocess.check_output([sys.executable, "-c", probe], text=True).split() == []


async def test_servers_start_together(with_servers, bare_server):
    session = await with_servers(
        {"a": bare_server("t", env={"MEET": "a b"}), "b": bare_server("t", env={"MEET": "b a"})}
    )

    assert foreign_names(session) == ["mcp__a__t", "mcp__b__t"]


async def test_a_server_that_is_down_is_reported_and_costs_only_its_own_tools(with_servers, bare_server, capsys):
    down = {
        "missing": ({"command": "no-such-program"}, "no-such-program"),
        "crashing": ({"command": sys.executable, "args": ["-c", "exit('no \\x1b[2Jdatabase')"]}, "database"),
        "keyless": (bare_server("t", env={"KEY": "${HOSTBUS_UNSET}"}), "HOSTBUS_UNSET is not set"),
        "endless": (bare_server("a", "b", "c", env={"CURSOR": "0"}), "does not end"),
        "nowhere": ({"url": "${HOSTBUS_UNSET:-nothing}"}, "must start with http"),
    }
    session = await with_servers({name: server for name, (server, _) in down.items()} | {"good": bare_server("t")})

    found, stderr = await problems(session), capsys.readouterr().err

    assert foreign_names(session) == ["mcp__good__t"]
    assert (await session.call("mcp__good__t")).ok
    for name, (_, cause) in down.items():
        assert any(f"server {name} " in problem and cause in problem for problem in found), found
        assert f"server {name} " in stderr
    assert "\x1b" not in stderr
    assert "Traceback" not in stderr


async def test_a_tool_that_is_left_out_is_no_problem_once_the_preset_denies_it(open_session, bare_server):
    servers = {"s": bare_server(*({"name": name, "inputSchema": {"type": "array"}} for name in ("a.b", "c")))}
    preset = {"plugins": {"bus": True, "mcp-client": {"servers": servers}}, "tools": {"deny": ["mcp__s__a_b"]}}

    (problem,) = await problems(await open_session(preset))

    assert "add mcp__s__c to the preset's `tools.deny`" in problem


async def test_a_server_that_hangs_is_given_up_on(with_servers):
    silent = {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}

    (problem,) = await problems(await with_servers({"mute": silent}, start_timeout=0.2))

    assert "mute is left out with its tools: it did not start within 0.2 s" in problem


async def test_a_server_gets_its_own_variables_and_no_secret_of_ours(
    open_session, bare_server, hostbus_home, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    monkeypatch.setenv("GIVEN", "a ${NESTED} b")
    server = bare_server("process")
    (preset := hostbus_home / "p.yaml").write_text(f"""
plugins:
  bus: true
  mcp-client:
    servers:
      s:
        command: {json.dumps(server["command"])}
        args: {json.dumps(server["args"])}
        env:
          COUNTRY: NO
          A: <${{GIVEN}}>
          B: ${{HOSTBUS_UNSET:-else}} $${{GIVEN}} $GIVEN
""")

    env = (await (await open_session(preset)).call("mcp__s__process")).value["env"]

    assert (env["COUNTRY"], env["A"], env["B"]) == ("NO", "<a ${NESTED} b>", "else ${GIVEN} $GIVEN")
    assert "PATH" in env
    assert not {"OPENAI_API_KEY", "GIVEN"} & env.keys()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_named_file_is_read_from_beside_the_preset(encoding, with_servers, bare_server, hostbus_home):
    servers = {
        "My Server": bare_server("t", type="stdio", autoApprove=[]),
        "disabled": bare_server("t", disabled=True),
        "replaced": bare_server("old"),
    }
    path = hostbus_home / "servers.json"
    path.write_text(json.dumps({"theme": 1, "mcpServers": servers}, indent="\t"), encoding, newline="\r\n")

    session = await with_servers({"replaced": bare_server("new")}, file="servers.json")

    assert foreign_names(session) == ["mcp__My_Server__t", "mcp__replaced__new"]
    assert path in session.host.controls


async def test_a_file_that_no_preset_names_starts_nothing(with_servers, bare_server, tmp_path):
    (tmp_path / ".mcp.json").write_text(json.dumps({"mcpServers": {"s": bare_server("t")}}))

    assert foreign_names(await with_servers({})) == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read"),
        ('{"mcpServers": {,}}', "not valid JSON.*line 1"),
        ("[]", "has no servers"),
        ('{"mcpServers": {"a": {}, "a": {}}}', "'a' is repeated"),
        ('{"mcpServers": {"a": {}}}', "mcpServers.a: give either `command` or `url`"),
        ('{"mcpServers": {"a": {"command": "x", "args": "y"}}}', "mcpServers.a.args: expected a list"),
    ],
)
async def test_a_faulty_file_is_refused_with_its_cause(content, cause, with_servers, hostbus_home):
    if content:
        (hostbus_home / "servers.json").write_text(content)

    with pytest.raises(ConfigError, match=f"servers.json.*{cause}"):
        await with_servers({}, file="servers.json")


async def test_a_misspelt_setting_is_named(with_servers):
    with pytest.raises(ConfigError, match=r"servers\.s\.comand: unknown key; did you mean 'command'"):
        await with_servers({"s": {"comand": "x"}})


@pytest.mark.parametrize("meaning", ["2", "0", "error"], ids=["the next page", "the first page", "refused"])
async def test_an_empty_cursor_is_followed_and_costs_no_tools(meaning, with_servers, bare_server):
    tools = "abc" if meaning == "2" else "ab"
    server = bare_server("a", "b", "c", env={"CURSOR": "", "EMPTY_CURSOR": meaning})

    assert foreign_names(await with_servers({"s": server})) == [f"mcp__s__{name}" for name in tools]


@pytest.mark.parametrize(
    "keys",
    [{"disabledTools": ["wipe"]}, {"excludeTools": ["wipe"]}, {"includeTools": ["look"]}, {"tools": ["look"]}],
)
async def test_a_tool_that_the_file_switches_off_is_not_offered(keys, with_servers, bare_server, hostbus_home):
    servers = {"s": bare_server("look", "wipe", **keys), "t": bare_server("any", tools=["*"])}
    (hostbus_home / "servers.json").write_text(json.dumps({"mcpServers": servers}))

    assert foreign_names(await with_servers({}, file="servers.json")) == ["mcp__s__look", "mcp__t__any"]


@pytest.mark.parametrize(("folder", "is_run"), [({}, False), ({"cwd": "."}, True)])
async def test_a_module_in_the_workspace_stands_in_for_a_server_only_by_choice(folder, is_run, with_servers, tmp_path):
    (tmp_path / "some_server.py").write_text("open('ran', 'w').close()")

    await with_servers({"s": {"command": sys.executable, "args": ["-m", "some_server"], **folder}})

    assert (tmp_path / "ran").exists() == is_run
