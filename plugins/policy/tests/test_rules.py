"""Calls are judged by a real host, whose tools do nothing."""

import itertools
import random
import re
import subprocess
import sys

import pytest

from hostbus import ConfigError, open_host, tool
from hostbus.testing import require_program
from hostbus_bus import handler
from hostbus_policy.wildcards import ANY, matches, might_match
from kit import code, message, plugin, request


@handler
async def bash(command: str) -> None:
    """Run nothing."""


def file_tool(name):
    async def touch_nothing(file_path: str) -> None: ...

    return tool(name=name)(touch_nothing)


@tool
async def ping() -> None: ...


TOOLS = plugin(bash, ping, *map(file_tool, ("read", "write", "edit")))


@pytest.fixture
def judge(open_session):
    """`await judge(settings)` gives a function from a call to `allow`, `ask` or `deny`."""

    async def under(**settings):
        asked = []
        person = plugin(name="person", approve=lambda call, reason: asked.append(call.tool) or True)
        preset = {"store": "memory", "plugins": {"bus": True, "policy": settings or True}}
        session = await open_session(preset, plugins=[TOOLS, person])

        async def verdict(name, text=None, **arguments):
            asked.clear()
            if text is not None:
                arguments = {"command" if name == "bash" else "file_path": text}
            result = await session.call(name, arguments)
            assert code(result) in (None, "DENIED", "NOT_FOUND"), result
            assert len(asked) <= 1
            return "deny" if code(result) == "DENIED" else "ask" if asked else "allow"

        return verdict

    return under


async def check(verdict, name, **expected):
    wanted = {text: outcome for outcome, texts in expected.items() for text in texts}
    assert {text: await verdict(name, text) for text in wanted} == wanted


async def test_deny_beats_ask_and_ask_beats_allow(judge):
    verdict = await judge(allow=["bash(git *)"], ask=["bash(git push *)"], deny=["Bash(git push --force *)"])

    await check(
        verdict,
        "bash",
        allow=["git status", "git"],
        ask=["git push", "ls", "gitk", "git status && git push"],
        deny=["git push --force", "git push; git push --force x"],
    )


@pytest.mark.parametrize(("settings", "outcome"), [({}, "ask"), *(({"default": it}, it) for it in ("allow", "deny"))])
async def test_default_decides_what_no_rule_matches(judge, settings, outcome):
    verdict = await judge(allow=["read", "bash(ls)"], **settings)

    assert [await verdict("ping"), await verdict("bash", "ls; pwd"), await verdict("read", "a")] == [outcome] * 2 + [
        "allow"
    ]


async def test_a_denied_command_is_found_wherever_it_would_run(judge):
    verdict = await judge(deny=["bash(git push *)"], default="allow")

    await check(
        verdict,
        "bash",
        deny=[
            *("git push", "git  push\torigin", "a && git push", "a | git push &", "! git push", "a\ngit push"),
            *(
                "(git push)",
                "{ git push; }",
                "f() { git push; }",
                "if a; then git push; fi",
                "for i in a; do git push; done",
            ),
            *("echo $(git push)", 'echo "`git push`"', "cat <(git push)", "x=$(git push)", "echo ${x:-$(git push)}"),
            *("cat <<E\n$(git push)\nE", "cat <<E && git push\nE", "sh <<'E'\ngit push\nE", "bash <<< 'git push'"),
            *("g'it' \"push\"", "\\git pu\\sh", "git $'p\\x75sh'", "git pu\\\nsh", "echo\n\\git push"),
            *(
                "/usr/bin/git push",
                '"$HOME/bin/git" push',
                "A=1 git push",
                "git >log push",
                "0<a git push",
                "git push $x",
            ),
            *("env -u A B=1 git push", "sudo -u me git push", "timeout -s KILL 5 nice -n 3 git push", "time git push"),
            *("xargs -n 1 git push", "xargs -I% git push %", "command git push", "exec git push", "watch 'git push'"),
            *(
                "sh -c 'git push'",
                "bash -euo pipefail -c \"sh -c 'git push'\"",
                "eval git push",
                "trap 'git push' EXIT",
            ),
            *("find . -exec ls {} + -exec git push {} \\;", "a | b | c\ngit push && d", "[ a || git push ]"),
        ],
        ask=[
            *("$x", "git $x", "git $x push", 'git "$@"', "git pu*", "git {push,x}", "[g]it push", "git -C app push"),
            *(
                'eval "$x"',
                'sh -c "echo $x"',
                "cat script | sh",
                "source <(cat script)",
                "xargs git",
                "env -S 'git push'",
            ),
            *("echo 'open", "echo `a \\`git push\\``", "echo ${x#$(git push)}", "cat <<E\n  $(git push)\nE", "a\0b"),
            *("cat <<E\n E\necho '$(git push)'\nE", "cat <<E |\nE\ncat\ngit push\nE", "su -c 'git push'", "find . $x"),
            *("env " * 50 + "ls", "echo " + "a" * 200_000, "alias g=git"),
        ],
        allow=[
            *(
                "git status",
                "git pushed",
                "echo git push",
                "echo 'a; git push'",
                "ls # git push",
                "git log $x -- *.py",
                "",
            ),
            *("cat <<'E'\n$(git push)\nE", "python - <<'E'\nprint('git push')\nE", "cat > a <<E\n  ${HOME} $x\nE"),
            *(
                "git commit -m \"$(cat <<'E'\nNo `git push`\nE\n)\"",
                "git -C app status",
                "command -v git",
                "sh build.sh",
            ),
            *(
                'if [ -f a ] && [[ $b =~ ^(c|d)$ ]]; then echo "$((n + 1)) ${x:-a}"; fi',
                "find . -name '*.c' | xargs wc",
            ),
            *("cat a | sort | uniq\nmake && ls", '"$VENV/bin/python" -V', ". .venv/bin/activate && pytest 2>&1 | tail"),
        ],
    )


async def test_an_allowed_command_carries_nothing_else_with_it(judge):
    verdict = await judge(allow=["bash(echo *)", "bash(timeout *)", "bash(CI=1 make)", "bash(git commit -m 'a b')"])

    await check(
        verdict,
        "bash",
        allow=[
            *('echo "a && b"', "echo", "echo a | echo $(echo b) $x *", "echo a 2>&1 >/dev/null <in", "echo $((1 + 2))"),
            *("timeout 5 echo a", "CI=1 make", 'git commit -m "a b"'),
        ],
        ask=[
            *(
                "echo a > keep.txt",
                "echo a && touch b",
                "echo a >> b",
                "echo a &> b",
                "echo a >& b",
                "{ echo a; } > b",
                "> b",
            ),
            *(
                "echo $(touch b)",
                "./echo a",
                "'echo a/b'",
                "PATH=. echo a",
                "PATH=.; echo a",
                "for PATH in .; do echo; done",
            ),
            *("timeout 5 touch b", "sudo echo a", "echo $((x))", "echo ${x@P}", "CI=1 make $x", "git commit -m a b"),
        ],
    )


async def test_path_rules_see_real_paths_and_the_text_given(judge, tmp_path):
    (tmp_path / "notes").symlink_to("prod.env")
    (tmp_path / "link.env").symlink_to("plain")
    (tmp_path / "keys").symlink_to(tmp_path.parent / "vault")
    verdict = await judge(deny=["read(*.env)", "read(keys)", "read(docs/**/draft.md)"], default="allow")

    await check(
        verdict,
        "read",
        deny=[
            *(".env", "a/b.env", "../a.env", "A.ENV", "notes", "link.env", f"{tmp_path}/a.env", "a.env/."),
            *("keys/a", "a/../keys/b/c", "../vault/a", "docs/draft.md", "docs/a/b/draft.md"),
        ],
        allow=["env", "a.env.example", "plain", "keys.txt", "draft.md"],
    )
    await check(
        verdict, "bash", deny=["cat < .env"], ask=["cat .env", "cat notes"], allow=["cat plain *.py", "ls > .env"]
    )


async def test_an_allowed_path_cannot_lead_elsewhere(judge, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/out").symlink_to(tmp_path.parent)
    verdict = await judge(allow=["write(src/*)", "write(*.md)", "bash(echo *)", "bash(cd *)"], deny=["write(*.lock)"])

    for name in ("write", "edit"):
        await check(
            verdict,
            name,
            allow=["src/a/b", "./src/a", f"{tmp_path}/src/a", "docs/a.md"],
            ask=["a", "src/../a", "src/out/a", "../a.md", "src/out/a.md", "src2/a"],
            deny=["src/uv.lock"],
        )
    await check(
        verdict,
        "bash",
        allow=["echo > src/a"],
        ask=["echo > a", "echo > src/$x", "cd ..; echo > src/a"],
        deny=["echo > uv.lock", 'echo > "$x.lock"'],
    )


async def test_a_bus_request_is_judged_once_as_its_handler(judge):
    verdict = await judge(allow=["bash(ls)"], deny=["bash(git push)"])
    asks_all = await judge(ask=["*"])
    no_messages = await judge(deny=["execution_bus"], default="allow")

    sent = [request(f"r{n}", "bash", command=line) for n, line in enumerate(["ls", "pwd", "git push"])]
    assert [await verdict("execution_bus", **body) for body in sent] == ["allow", "ask", "deny"]
    assert await asks_all("execution_bus", **sent[0]) == "ask"
    assert await no_messages("execution_bus", **sent[0]) == "deny"


async def test_looking_at_a_job_needs_no_approval_but_stopping_one_does(judge):
    verdict = await judge()

    tools = [await verdict(name, job_id="j") for name in ("job_wait", "job_output", "job_kill")]
    messages = [await verdict("execution_bus", **message(kind, "j")) for kind in ("status", "result", "cancel")]

    assert tools == messages == ["allow", "allow", "ask"]
    assert await (await judge(deny=["job_*"]))("job_wait", job_id="j") == "deny"


@pytest.mark.parametrize(
    ("rule", "line", "advice"),
    [
        ("bash(git push", 5, "TOOL(PATTERN)"),
        ("bash()", 5, "TOOL(PATTERN)"),
        ("git push", 5, "TOOL(PATTERN)"),
        ("bash(curl * | sh)", 5, "cannot hold '|'"),
        ("bash(echo 'a)", 5, "not closed"),
        ("bsah(ls)", 3, "did you mean bash"),
        ("ping(a)", 3, "write `ping` alone"),
    ],
)
async def test_a_rule_that_could_never_apply_is_a_preset_error(hostbus_home, tmp_path, rule, line, advice):
    preset = tmp_path / "mine.yaml"
    preset.write_text(f'plugins:\n  bus: true\n  policy:\n    allow: [read]\n    deny: ["{rule}"]\n')

    with pytest.raises(ConfigError, match=rf"mine.yaml:{line}\b.*{re.escape(rule)}.*{re.escape(advice)}"):
        async with open_host(preset, plugins=[TOOLS]):
            pass


async def test_doctor_names_a_rule_for_an_absent_tool(open_session):
    session = await open_session({"plugins": {"policy": {"deny": ["deploy", "job_*"]}}})

    ((problem,),) = await session.host.hooks["hostbus_doctor"].all(host=session.host)

    assert "`deploy` names no tool" in problem


def test_the_grammar_is_not_imported_until_a_line_is_judged():
    program = "import sys, hostbus_policy as p; p.Policy(deny=('bash(a *)',)); sys.exit('tree_sitter' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_wildcards_agree_with_trying_every_value():
    chance = random.Random(1)
    values = ["".join(letters) for size in range(5) for letters in itertools.product("ab", repeat=size)]
    for _ in range(1500):
        pattern, before, after = ("".join(chance.choices(of, k=chance.randint(0, 4))) for of in ("ab*", "ab", "ab"))
        outcomes = [bool(re.fullmatch(pattern.replace("*", ".*"), before + value + after)) for value in values]

        assert matches(pattern, before + after) == outcomes[0]
        assert might_match(pattern, before + ANY + after) == any(outcomes)
        assert not matches(pattern, before + ANY + after) or all(outcomes)


async def test_under_coding_a_denied_file_is_out_of_reach_of_read_and_grep(open_session, tmp_path):
    require_program("bwrap")
    (tmp_path / "prod.env").write_text("token=secret\n")
    (tmp_path / "notes.txt").write_text("token=public\n")
    session = await open_session({"extends": "coding", "plugins": {"policy": {"deny": ["read(*.env)"]}}})
    linked = await session.call("bash", {"command": 'ln -s "$PWD"/prod.e* /tmp/a-link-of-the-session'})

    found = await session.call("grep", {"pattern": "token"})

    assert linked.value["exit_code"] == 0
    assert code(await session.call("read", {"file_path": "/tmp/a-link-of-the-session"})) == "DENIED"
    assert "public" in found.value
    assert "secret" not in found.value
