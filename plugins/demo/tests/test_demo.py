import shutil


def test_the_demo_passes_without_bubblewrap_and_leaves_nothing(
    run_hostbus, tmp_path, hostbus_home, tmp_path_factory, monkeypatch
):
    programs, temporary = tmp_path_factory.mktemp("bin"), tmp_path_factory.mktemp("tmp")
    for name in ("bash", "sleep"):
        (programs / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setenv("TMPDIR", str(temporary))

    done = run_hostbus("demo")

    assert done.returncode == 0, done
    for line in ("scripted", "executions of the slow request: 1", "model requests: 2", "original call: 7"):
        assert line in done.stdout
    assert "test: 60%" in done.stderr
    assert [*tmp_path.iterdir(), *hostbus_home.iterdir(), *temporary.iterdir()] == []
