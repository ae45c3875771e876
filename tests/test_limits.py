"""Input past a limit is refused before it costs much, and docs/limits.md has the numbers that the source has."""

import inspect
import json
import re
import resource
from pathlib import Path
from pkgutil import resolve_name

import pytest

from hostbus.plugins import import_plugin
from hostbus.presets import Settings
from hostbus_bus import Context, handler
from kit import plugin, request

PAGE = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "days": 86_400}
CONSTANTS = {
    "Arguments, as compact JSON": "hostbus.strict_json:MAX_ARGUMENT_BYTES",
    "Arguments as text, or a prompt on stdin": "hostbus.strict_json:MAX_TEXT_BYTES",
    "Levels of arguments": "hostbus.strict_json:MAX_DEPTH",
    "Values in arguments": "hostbus.strict_json:MAX_NODES",
    "Nested calls": "hostbus.pipeline:MAX_NESTING",
    "A result": "hostbus.calls:MAX_RESULT_BYTES",
    "Bytes of a result that a model sees": "hostbus.excerpts:MAX_SHOWN_BYTES",
    "Characters of an error": "hostbus.calls:MAX_MESSAGE_CHARACTERS",
    "Events that an observer is behind": "hostbus.observers:MAX_BACKLOG",
    "Waiting for the store's lock": "hostbus.database:BUSY_SECONDS",
    "A YAML file": "hostbus.documents:MAX_FILE_BYTES",
    "Levels of YAML": "hostbus.documents:MAX_DEPTH",
    "Values, with aliases expanded": "hostbus.documents:MAX_VALUES",
    "Characters, with aliases expanded": "hostbus.documents:MAX_CHARACTERS",
    "Presets in a chain of `extends`": "hostbus.presets:MAX_CHAIN",
    "A bus message": "hostbus_bus.protocol:MAX_MESSAGE_BYTES",
    "Values in a message": "hostbus_bus.protocol:MAX_MESSAGE_NODES",
    "Messages to a live request": "hostbus_bus.protocol:MAX_MESSAGES",
    "Waiters for a request": "hostbus_bus.protocol:MAX_WAITERS",
    "A checkpoint": "hostbus_bus.context:MAX_CHECKPOINT_BYTES",
    "Characters of a line": "hostbus_policy.lines:MAX_CHARACTERS",
    "Pipe characters in a line, quoted or not": "hostbus_policy.syntax:MAX_PIPES",
    "Nested wrappers, such as `env` and `sh -c`": "hostbus_policy.lines:MAX_DEPTH",
    "What wrappers run in all: characters of scripts and words of commands": "hostbus_policy.lines:MAX_INNER",
    "Bytes of a command": "hostbus_shell.plugin:MAX_COMMAND_BYTES",
    "Bytes of output in a result": "hostbus_shell.output:PAGE_BYTES",
    "A command's log": "hostbus_shell.supervisor:HEAD_BYTES",
    "A file to change or convert": "hostbus_files.text:MAX_FILE_BYTES",
    "Bytes of a page": "hostbus_files.text:PAGE_BYTES",
    "Bytes of one line": "hostbus_files.text:PIECE_BYTES",
    "A session's undos": "hostbus_files.history:MAX_UNDOS",
    "Their compressed size": "hostbus_files.history:MAX_UNDO_BYTES",
    "Text that one undo restores": "hostbus_files.history:MAX_REPLACED_BYTES",
    "Protected repositories": "hostbus_sandbox.git:MAX_REPOSITORIES",
    "Folders searched for them": "hostbus_sandbox.git:MAX_SEARCHED_FOLDERS",
    "A message from a cell": "hostbus_kernel.inside.limits:MAX_MESSAGE_BYTES",
    "Images of a cell": "hostbus_kernel.cells:MAX_IMAGES",
    "Bytes of a cell's image": "hostbus_kernel.inside.limits:MAX_IMAGE_BYTES",
    "Lines of `host.read`": "hostbus_handler_read:MAX_LINES",
    "`AGENTS.md`": "hostbus_context.instructions:MAX_BYTES",
    "Skills": "hostbus_skills.catalog:MAX_SKILLS",
    "`SKILL.md`": "hostbus_skills.skill:MAX_BYTES",
    "Characters of front matter": "hostbus_skills.skill:MAX_FRONT_MATTER",
    "Characters of a skill's name": "hostbus_skills.skill:MAX_NAME",
    "Characters of a description": "hostbus_skills.skill:MAX_DESCRIPTION",
    "Files in a skill's copy": "hostbus_skills.resources:MAX_COPIED_FILES",
    "Size of that copy": "hostbus_skills.resources:MAX_COPIED_BYTES",
    "Characters of a query": "hostbus_history.words:MAX_QUERY",
    "Characters searched in an entry": "hostbus_history.words:MAX_INDEXED",
    "Hits": "hostbus_history.archive:MAX_HITS",
    "A workflow": "hostbus_workflows.definition:MAX_BYTES",
    "Steps": "hostbus_workflows.definition:MAX_STEPS",
    "References in a script, or words in one of its commands": "hostbus_workflows.quoting:MAX_WORDS",
    "Schedules in a store": "hostbus_schedules.records:MAX_SCHEDULES",
    "Characters of a cron line": "hostbus_schedules.timing:MAX_CRON_CHARACTERS",
    "Firings at once": "hostbus_schedules.scheduler:CONCURRENCY",
    "Firings kept": "hostbus_schedules.records:KEPT_FIRINGS",
    "A server's `Retry-After`, also in `anthropic`": "hostbus_anthropic.retries:MAX_RETRY_AFTER_SECONDS",
    "Calls in one message of the history": "hostbus_openai.history:MAX_CALLS",
    "A message on stdio": "hostbus_mcp.stdio:MAX_LINE_BYTES",
    "A message over HTTP": "hostbus_mcp.http:MAX_TEXT_BYTES",
    "An ACP message": "hostbus_acp.lines:MAX_LINE_BYTES",
    "Bytes of media in a result, as base64": "hostbus_mcp.results:MAX_MEDIA_BYTES",
    "A call, for an unknown client": "hostbus_mcp.exchange:DEFAULT_WAIT",
    "A message from a server": "hostbus_mcp_client.bounds:MAX_MESSAGE_BYTES",
    "Tools of a server": "hostbus_mcp_client.listing:MAX_TOOLS",
    "Parts of a schema": "hostbus_mcp_client.schemas:MAX_SUBSCHEMAS",
    "Images of a result": "hostbus_mcp_client.media:MAX_IMAGES",
    "Bytes of a result's image": "hostbus_mcp_client.media:MAX_IMAGE_BYTES",
    "Artifacts of a request": "hostbus_remote.shelf:MAX_FILES",
    "An archive, unpacked for a post-execute policy": "hostbus_remote.unpacking:MAX_UNPACKED_BYTES",
    "Layers of such an archive": "hostbus_remote.unpacking:MAX_LAYERS",
    "A form's field": "hostbus_web.app:MAX_FIELD_BYTES",
    "Attachments": "hostbus_web.app:MAX_FILES",
    "Remembered messages": "hostbus_chat.history:MAX_LINES",
}


def number(text):
    digits, _, unit = text.partition(" ")
    return None if text == "none" else int(digits.replace(",", "")) * UNITS.get(unit, 1)


def test_the_page_has_the_values_of_the_constants():
    stated = {label: re.search(rf"\| {re.escape(label)} \| (.*?) \|", PAGE)[1] for label in CONSTANTS}

    assert {label: number(text) for label, text in stated.items()} == {
        label: resolve_name(name) for label, name in CONSTANTS.items()
    }


def test_the_page_has_the_defaults_of_the_settings():
    name, stated, actual = None, {}, {}
    for line in PAGE.splitlines():
        if named := re.match(r"\| \[([\w-]+)]|## (Bus)", line):
            name = named[1] or "bus"
        if row := re.search(r"\| ([^|]+) \| ([^|]+) \| `(\w+)` \|[^|]+\|$", line):
            owner = import_plugin(name) if name else Settings
            stated[row[1]], actual[row[1]] = number(row[2]), inspect.signature(owner).parameters[row[3]].default

    assert stated == actual
    assert len(stated) > 20


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (400 << 20, 400 << 20))
    resource.setrlimit(resource.RLIMIT_CPU, (15, 15))


@pytest.fixture
def refusal(cli):
    """The error of a command that runs under the cap, with *text* in the file `in.yaml` and on stdin."""

    def run(text, *arguments):
        (path := cli.workspace / "in.yaml").write_text(text)
        with path.open() as stdin:
            error = cli.json(*arguments, stdin=stdin, preexec_fn=cap)["error"]
        assert cli.marks == []
        return f"{error['code']}: {error['message']}"

    return run


DOUBLING = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
COPIES = f"[&a {'x' * 100_000}, {'*a,' * 20_000}]"
PRESETS = {
    "extends itself": ("extends: in.yaml", "goes in a circle"),
    "holds itself": ("title: &a [*a]", "deeper than 64"),
    "doubles at each line": (DOUBLING, "more than 100000 values"),
    "copies a long text": (f"aliases: {COPIES}", "more than 8388608 characters"),
    "is dense": (f"aliases: [{'a,' * 500_000}]", "more than 100000 values"),
    "is deep many times": (f"aliases: [{('[' * 200 + ']' * 200 + ',') * 2000}]", "deeper than 64"),
    "extends an endless file": ("extends: /dev/zero", "there is no file"),
    "names an endless file": ("plugins: {bus: true, mcp-client: {file: /dev/zero}}", "larger than 8388608"),
}


@pytest.mark.parametrize("case", PRESETS)
def test_a_preset_that_has_no_end_is_refused(refusal, case):
    text, cause = PRESETS[case]

    assert cause in refusal(text, "call", "mark", "x=1", "--preset", "in.yaml")


def test_a_chain_of_presets_has_at_most_32(cli, refusal):
    for link in range(1, 33):
        (cli.workspace / f"{link}.yaml").write_text(f"extends: {link - 1}.yaml" if link > 1 else "title: First")

    assert cli.run("config", "--preset", "32.yaml").returncode == 0
    assert "more than 32 presets" in refusal("extends: 32.yaml", "config", "--preset", "in.yaml")


def test_endless_input_is_not_read_to_its_end(cli, refusal):
    assert "larger than 1048576" in refusal("", "config", "--preset", "/dev/zero")
    with Path("/dev/zero").open() as endless:
        for command in (["call", "mark", "-"], ["run", "-"]):
            assert cli.json(*command, stdin=endless, preexec_fn=cap)["error"]["code"] == "ARGUMENTS_TOO_LARGE"


ARGUMENTS = {
    "bytes": ("read", json.dumps({"file_path": "x" * (1 << 20)}), "ARGUMENTS_TOO_LARGE"),
    "levels": ("read", "[" * 8_000_000, "JSON_LIMIT"),
    "values": ("read", f"[{'[],' * 2_700_000}0]", "JSON_LIMIT"),
    "digits": ("read", f'{{"limit": {"9" * 8_000_000}}}', "INVALID_JSON"),
    "values of a message": ("execution_bus", json.dumps(request("r", x=[0] * 2_000_000)), "JSON_LIMIT"),
    "command": ("bash", json.dumps({"command": "#" * 131_001}), "longer than 131000"),
}


@pytest.mark.parametrize("case", ARGUMENTS)
def test_arguments_past_a_limit_are_refused(refusal, case):
    tool, text, cause = ARGUMENTS[case]

    assert cause in refusal(text, "call", tool, "-", "--preset", "coding")


SCRIPT = ("run", "Go", "--model", "script:in.yaml")
WORKFLOW = ("workflows", "check", "in.yaml")
SCHEDULES = ("schedule", "load", "in.yaml")
FILES = {
    "a script's copies": (SCRIPT, f"- calls: [{{tool: mark, arguments: {{x: {COPIES}}}}}]", "expand"),
    "a workflow's copies": (WORKFLOW, f"steps: {{a: {{call: read, with: {{x: {COPIES}}}}}}}", "expand"),
    "a workflow's size": (WORKFLOW, "#" * 300_000, "262144"),
    "steps": (WORKFLOW, json.dumps({"steps": {f"s{n}": {"run": "ls"} for n in range(1001)}}), "1000"),
    "schedules": (SCHEDULES, json.dumps({n: {"cron": "@daily", "tool": "read"} for n in range(1001)}), "1 to 1000"),
    "a cron line": (
        SCHEDULES,
        f"a: {{cron: '{'1,' * 400_000}1 * * * *', tool: glob, arguments: {{pattern: a}}}}",
        "over 500",
    ),
}


@pytest.mark.parametrize("case", FILES)
def test_a_file_past_a_limit_is_refused(refusal, case):
    command, text, cause = FILES[case]

    assert cause in refusal(text, *command)


LINES = {
    "a long pipeline with an error": ("a|" * 60_000, "over 2000"),
    "an error at every token": (")" * 130_000, "too tangled"),
    "one script for many shells": (
        "find " + "-exec sh \\; " * 3000 + "<<E\n" + "# a\n" * 20_000 + "E",
        "too much text",
    ),
    "wrappers": ("env " * 1000 + "ls", "more than 12 deep"),
}


@pytest.mark.parametrize("case", LINES)
def test_a_line_that_would_cost_too_much_to_judge_needs_approval(cli, refusal, case):
    line, cause = LINES[case]
    cli.write_preset("{extends: coding, plugins: {approvals: false, policy: {deny: ['bash(git push *)']}}}")

    error = refusal(json.dumps({"command": line}), "call", "bash", "-")

    assert "needs approval" in error
    assert cause in error


def test_a_file_past_1_gib_is_not_loaded(cli, refusal):
    with (cli.workspace / "big").open("wb") as file:
        file.write("text\n".encode("utf-16") * 1000)
        file.truncate((1 << 30) + 2)

    for words in (["read"], ["write", "content=a"], ["edit", "old_string=a", "new_string=b"]):
        assert "FILE_TOO_LARGE" in refusal("", "call", *words, "file_path=big", "--preset", "coding")


async def test_a_checkpoint_has_at_most_64_kib(open_session):
    @handler
    async def save(ctx: Context, size: int) -> str:
        try:
            await ctx.checkpoint("x" * (size - 2))
        except ValueError as error:
            return str(error)
        return "saved"

    session = await open_session({"plugins": {"bus": True}}, plugins=[plugin(save)])

    assert (await session.call("save", {"size": 65_536})).value == "saved"
    assert "at most 65536" in (await session.call("save", {"size": 65_537})).value
