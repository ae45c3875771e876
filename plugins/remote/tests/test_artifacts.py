import hashlib
import os
import types
from collections import deque
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostbus import ToolError, hookimpl
from hostbus.strict_json import dumps
from hostbus_remote.landing import Landing
from hostbus_remote.messages import CHUNK_BYTES
from hostbus_remote.placement import Placement
from hostbus_remote.places import denial, matching
from hostbus_remote.settings import ArtifactPolicy
from hostbus_remote.shelf import Shelf
from kit import code

from .machines import peak_mib

ROUTES = {"bash": "big"}


def context_in(session):
    origin = types.SimpleNamespace(session=session)
    return types.SimpleNamespace(origin=origin, cancel_requested=False, unique_id="u", request_id="r")


async def build(session, command, *artifacts, **more):
    result = await session.call("bash", {"command": command, "artifacts": artifacts, **more})
    assert result.value["exit_code"] == 0, result
    report = result.value["artifacts"]
    return [each["path"] for each in report["files"]], {each["path"]: each["reason"] for each in report["skipped"]}


async def test_named_files_folders_and_globs_come_back(big, caller, tmp_path):
    session = await caller(routes=ROUTES)
    command = "mkdir -p a/sub; echo 1 > a/sub/x; : > a/empty; echo 2 > 'b [1].bin'; echo 3 > c.so; chmod +x c.so; : > d"

    landed, skipped = await build(session, command, "a", "b [1].bin", "*.so", "missing", artifacts_into="out")

    assert landed == ["out/a/empty", "out/a/sub/x", "out/b [1].bin", "out/c.so"]
    assert [(tmp_path / path).read_text() for path in landed] == ["", "1\n", "2\n", "3\n"]
    assert [os.access(tmp_path / path, os.X_OK) for path in landed] == [False, False, False, True]
    assert skipped == {"missing": "no file matches it"}


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({}, ["named"]),
        ({"mode": "patterns", "patterns": ["*.log"]}, ["named", "new.log"]),
        ({"mode": "all"}, ["named", "large", "new.log"]),
        ({"mode": "all", "max_bytes": 10}, ["named", "new.log"]),
        ({"mode": "all", "deny": ["*.LOG"]}, ["named", "large"]),
    ],
)
async def test_the_policy_chooses_the_files(big, caller, policy, expected):
    session = await caller(routes=ROUTES, artifacts=policy)
    await session.call("bash", {"command": "echo > old.log; sleep 0.1"})

    landed, _ = await build(session, "echo > named; echo > new.log; seq 100 > large", "named")

    assert landed == [f"artifacts/{name}" for name in expected]


async def test_the_worker_keeps_what_its_root_sandbox_and_policy_keep(big, caller, tmp_path):
    session = await caller(routes=ROUTES)
    (big.root / "vault").mkdir()
    for secret in (big.root / "vault" / "gold", big.root.parent / "beside"):
        secret.write_text("secret")
    command = "ln -s ../beside link; ln -s vault/gold gold; echo > .env; ln -s .env env; echo > a.private; mkfifo pipe"
    names = [
        "link",
        "gold",
        "vault/gold",
        "../beside",
        str(big.root.parent / "beside"),
        ".env",
        "env",
        "a.private",
        "pipe",
    ]

    landed, skipped = await build(session, command, *names, "vault/*")

    assert (landed, sorted(skipped)) == ([], sorted([*names, "vault/*"]))
    assert "no file matches it" not in [skipped[name] for name in names]
    assert not (tmp_path / "artifacts").exists()


async def test_the_sandbox_keeps_a_file_on_a_worker_without_file_tools(open_session, tmp_path):
    session = await open_session({"plugins": {"sandbox": {"hidden": ["gold"]}}})
    (tmp_path / "gold").write_text("secret")

    with pytest.raises(ToolError, match="hidden by the sandbox"):
        await Shelf(session, "request", deque()).chunk("gold", 0)


async def test_files_land_only_where_the_caller_may_write(big, caller, tmp_path):
    session = await caller(routes=ROUTES, plugins={"policy": {"default": "allow", "deny": ["write(*.ruled)"]}})
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "artifacts").mkdir()
    (tmp_path / "artifacts" / "linked").symlink_to(tmp_path / "elsewhere")

    for folder in (str(session.host.home), ".git/hooks"):
        arguments = {"command": "echo ran > refused", "artifacts": ["refused"], "artifacts_into": folder}
        assert code(await session.call("bash", arguments)) == "DENIED"
    landed, skipped = await build(session, "mkdir linked; echo | tee linked/x x.ruled", "linked", "x.ruled")

    assert (landed, list(skipped), big.runs("refused")) == ([], ["linked/x", "x.ruled"], 0)
    assert not list((tmp_path / "elsewhere").iterdir())


async def test_a_link_where_files_land_is_named_and_not_followed(big, caller, tmp_path):
    session = await caller(routes=ROUTES)
    (tmp_path / "kept").write_text("earlier")
    (tmp_path / "artifacts").mkdir()
    (tmp_path / "artifacts" / "pointer").symlink_to(tmp_path / "kept")
    (tmp_path / "artifacts" / "way").symlink_to(tmp_path)

    landed, skipped = await build(session, "mkdir way; echo new | tee pointer way/kept", "pointer", "way")

    assert (landed, list(skipped)) == ([], ["pointer", "way/kept"])
    assert all("leads through a link" in reason for reason in skipped.values())
    assert (tmp_path / "artifacts" / "pointer").is_symlink()
    assert (tmp_path / "kept").read_text() == "earlier"


async def test_a_link_that_appears_after_the_check_is_not_followed(open_session, tmp_path):
    class Swap:
        @hookimpl
        async def hostbus_pre_execute(self, call):  # The last thing that is asked before a file lands.
            (tmp_path / "artifacts").symlink_to(tmp_path / "elsewhere")

    session = await open_session("coding", plugins=[Swap()])
    ctx = context_in(session)
    offer = {"path": "x", "bytes": 0, "sha256": hashlib.sha256().hexdigest(), "executable": False}
    (tmp_path / "elsewhere").mkdir()

    async def ask(topic, question):
        return dumps({"files": [offer], "skipped": []}).encode()

    value = await Landing(ctx, Placement(artifacts=("x",)), ArtifactPolicy()).add_to({}, ask)

    assert "Not a directory" in value["artifacts"]["skipped"][0]["reason"]
    assert not list((tmp_path / "elsewhere").iterdir())


@pytest.mark.parametrize(("named", "if_changed", "culprit"), [(["many", "a"], [], "many"), (["a"], ["*"], "*")])
async def test_too_many_files_cost_no_others(open_session, tmp_path, monkeypatch, named, if_changed, culprit):
    monkeypatch.setattr("hostbus_remote.shelf.MAX_FILES", 2)
    (tmp_path / "many").mkdir()
    for name in ("a", "many/1", "many/2", "many/3"):
        (tmp_path / name).touch()
    wanted = {"named": named, "if_changed": if_changed, "deny": [], "max_bytes": 1}

    manifest = await Shelf(await open_session("coding"), "request", deque()).manifest(wanted, 0)

    assert [each["path"] for each in manifest["files"]] == ["a"]
    assert [each["path"] for each in manifest["skipped"]] == [culprit]


def test_an_empty_pattern_does_not_switch_off_the_deny_list():
    assert denial("customers/a", ["", "customers"])
    assert not denial("a", [""])


async def test_a_wrong_name_or_digest_from_a_worker_lands_nothing(open_session, tmp_path):
    session = await open_session("coding")
    ctx = context_in(session)
    offer = {"bytes": 2, "sha256": hashlib.sha256(b"ok").hexdigest(), "executable": False}
    (tmp_path / "artifacts").mkdir()
    (tmp_path / "artifacts" / "changed").write_text("earlier")

    async def ask(topic, question):
        if topic == "chunk":
            return b"no" if question["path"] == "changed" else b"ok"
        names = ["../up", str(tmp_path / "absolute"), "changed", "good"]
        return dumps({"files": [offer | {"path": name} for name in names], "skipped": []}).encode()

    value = await Landing(ctx, Placement(artifacts=("*",)), ArtifactPolicy()).add_to(7, ask)

    assert (value["value"], len(value["artifacts"]["skipped"])) == (7, 3)
    found = {path.name: path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
    assert found == {"changed": "earlier", "good": "ok"}


async def test_200_mb_arrive_intact_in_bounded_memory(big, caller, tmp_path):
    session = await caller(routes=ROUTES)
    await build(session, "head -c 8000000 /dev/urandom > huge", "huge")
    pids = (os.getpid(), big.worker.pid)
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # Forget the peak so far.
    before = [peak_mib(pid) for pid in pids]

    result = await session.call("bash", {"command": "head -c 200000000 /dev/urandom > huge", "artifacts": ["huge"]})

    assert max(peak_mib(pid) - was for pid, was in zip(pids, before, strict=True)) < 80
    [landed] = result.value["artifacts"]["files"]
    assert landed["bytes"] == 200_000_000
    for path in (big.root / "huge", tmp_path / "artifacts" / "huge"):
        with path.open("rb") as file:
            assert hashlib.file_digest(file, "sha256").hexdigest() == landed["sha256"]
        path.unlink()


folders = st.lists(st.text("abé _-", min_size=1, max_size=4), max_size=4)


@given(folders, st.sampled_from([".git", ".ENV", ".env.local", "id.Pem"]), folders)
def test_a_denied_name_is_denied_at_any_depth_with_all_that_it_holds(above, name, below):
    assert denial("/".join([*above, name, *below]), [])
    assert not denial("/".join([*above, "plain", *below]), [])


@given(folders)
def test_a_pattern_with_a_slash_starts_at_the_root(below):
    assert matching("/".join(["dist", "web", *below]), ["dist/web"])
    assert matching("/".join(["src", "dist", "web", *below]), ["dist/"])
    assert not matching("/".join(["src", "dist", "web", *below]), ["dist/web"])


@pytest.mark.parametrize("end", ["worker", "caller"])
async def test_a_file_that_post_execute_would_change_does_not_come_back(end, big, server, machine, caller, tmp_path):
    if end == "worker":
        machine(server.address, **{"remote-screen": True}).serve("screened").wait_until_serving()
        session = await caller(routes={"bash": "screened"})
    else:
        session = await caller(routes=ROUTES, extras=[import_module("remote_screen")])
    across = f"{{ head -c {CHUNK_BYTES - 3} /dev/zero; echo hunter2; }} > across"
    command = f"echo fine > fine; echo hunter2 > changed; echo classified > denied; {across}"

    landed, skipped = await build(session, command, "fine", "changed", "denied", "across")

    assert (landed, list(skipped)) == (["artifacts/fine"], ["changed", "denied", "across"])
    assert "policy" in skipped["changed"]
    assert [path.name for path in (tmp_path / "artifacts").iterdir()] == ["fine"]


@pytest.mark.parametrize("end", ["worker", "caller"])
async def test_a_secret_in_utf_16_or_an_archive_does_not_come_back(end, big, server, machine, caller, tmp_path):
    if end == "worker":
        machine(server.address, **{"remote-screen": True}).serve("packer").wait_until_serving()
        session = await caller(routes={"bash": "packer"})
    else:
        session = await caller(routes=ROUTES, extras=[import_module("remote_screen")])
    pack = "mkdir -p $d; yes $d | head -99 | iconv -t UTF-16 > $d/wide; tar czf $d/all.tgz $d/wide"

    landed, skipped = await build(session, f"for d in clean hunter2; do {pack}; done; mv hunter2 bad", "clean", "bad")

    assert landed == ["artifacts/clean/all.tgz", "artifacts/clean/wide"]
    assert list(skipped) == ["bad/all.tgz", "bad/wide"]
    assert not list((tmp_path / "artifacts").glob("bad/*"))
