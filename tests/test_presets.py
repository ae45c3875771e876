import pytest

from hostbus import ConfigError, load_plugins, read_yaml
from hostbus.presets import load_preset


@pytest.fixture
def load(tmp_path, hostbus_home):
    def load_text(text, encoding="utf-8"):
        (tmp_path / "p.yaml").write_bytes(text.encode(encoding))
        preset = load_preset(tmp_path / "p.yaml", hostbus_home)
        load_plugins(preset)
        return preset

    return load_text


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "start"),
    [
        (
            'plugins:\n  bus:\n    concurrency: "90"',
            "3: plugins.bus.concurrency: expected an integer, got the string '90'",
        ),
        ("plugins:\n  bus:\n    concurrency: true", "3: plugins.bus.concurrency: expected an integer, got true"),
        ("plugins:\n  bus:\n    concurrency: 0", "3: plugins.bus.concurrency: must be at least 1"),
        ("plugins:\n  bus:\n    concurency: 9", "3: plugins.bus.concurency: unknown key; did you mean 'concurrency'?"),
        ("plugins:\n  bus: true\n  bus: false", "3: plugins.bus: repeated key"),
        ("plugins:\n  bus: no", "2: plugins.bus: expected true or false or an object, got the string 'no'"),
        ("plugins:\n  buss: true", "2: plugins.buss: no such plugin is installed; did you mean 'bus'?"),
        ("extends: xiaohe\nplugins:\n  handler-tset: false", "3: plugins.handler-tset: no such plugin"),
        ("plugins:\n  handler-test: true", "2: plugins.handler-test: needs the plugin 'bus'"),
        ("plugins:\n  bus: true\n  handler-test: {x: 1}", "3: plugins.handler-test.x: unknown key"),
        ("\nPlugins: {}", "2: Plugins: unknown key; did you mean 'plugins'?"),
        ("tools:\n  allow: read", "2: tools.allow: expected a list"),
        ("tools:\n  allow:\n  # nothing yet\n", "2: tools.allow: expected a list, got null"),
        ("tools:\n  deny:\n  - a\n  - 1", "4: tools.deny[1]: expected a string"),
        ("policy_timeout: .nan", "1: policy_timeout: "),
        ("\nextends: xiaoh", "2: extends: there is no preset 'xiaoh'"),
        ("extends: p.yaml", "1: extends: goes in a circle"),
        ("extends: gone.yaml", "1: extends: there is no file"),
        ("%YAML 1.3\n---\n", "1: not valid YAML"),
        ('title: "\\UFFFFFFFF"', "1: not valid YAML"),
        ("turn_limit: !!int ''", "1: turn_limit: is not a valid int"),
        ("extends: ~nobody-at-all/a.yaml", "1: extends: there is no file"),
        ('extends: "a\\0.yaml"', "1: extends: there is no file"),
        ("- a", "1: expected an object, got a list"),
        ("a: [\nb: }", "2: not valid YAML"),
        ("tools:\n\tallow: []", "2: not valid YAML"),
        ("title: !!python/name:os.system x", "1: title: the tag"),
        ("title: &a [*a]", "1: title"),
        pytest.param(BOMB, "", id="bomb"),
        pytest.param("a: " + "[" * 5000, "1: ", id="deep"),
    ],
)
def test_a_bad_preset_gives_file_line_and_key(load, tmp_path, text, start):
    with pytest.raises(ConfigError) as error:
        load(text)
    assert error.value.message.startswith(f"{tmp_path / 'p.yaml'}:{start}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_preset_works_as_people_save_it(load, encoding, newline):
    text = "---\n\ntitle: NO\ndescription: 2027-01-05\nprompt: |\n  萧何\n  b\nplugins:\n\n  bus: TRUE  \n"
    settings = load(text.replace("\n", newline), encoding).settings

    assert (settings.title, settings.description, settings.prompt) == ("NO", "2027-01-05", "萧何\nb\n")
    assert settings.plugins == {"agent": True, "jobs": True, "bus": True}


def test_mappings_merge_while_lists_and_scalars_replace(load):
    settings = load(
        "extends: xiaohe\nplugins:\n  bus: {concurrency: 16}\n  handler-test: false\ntools:\n  allow: [read]"
    ).settings

    assert (settings.plugins["bus"]["concurrency"], settings.plugins["bus"]["queue_limit"]) == (16, 32)
    assert (settings.plugins["handler-test"], settings.tools.allow, settings.title) == (False, ("read",), "")


def test_a_users_preset_can_extend_the_shipped_one_of_its_name(hostbus_home):
    (hostbus_home / "presets").mkdir()
    (hostbus_home / "presets" / "xiaohe.yml").write_text("extends: xiaohe\nturn_limit: 3")

    settings = load_preset("XiaoHe", hostbus_home).settings
    assert (settings.turn_limit, settings.plugins["bus"]["concurrency"]) == (3, 2)


def test_a_preset_in_the_workspace_is_used_only_by_its_path(hostbus_home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "xiaohe.yaml").write_text("title: local")

    assert load_preset("xiaohe", hostbus_home).settings.title == "萧何 / Xiao He"
    assert load_preset("xiaohe.yaml", hostbus_home).settings.title == "local"


async def test_xiaohe_offers_the_bus_and_nothing_else(open_session):
    session = await open_session("execution-bus-test")

    offered = {"execution_bus", "test", "host.read", "read", "job_wait", "job_output", "job_kill"}
    assert ({tool.name for tool in session.host.tools}, session.host.preset.name) == (offered, "xiaohe")


@pytest.mark.parametrize("text", ["cron: * * * * *", "cron: @daily", "a: {run: echo ${{ inputs.x }}}"])
def test_a_value_that_needs_quotes_is_told_so(text):
    with pytest.raises(ConfigError, match=r"^a\.yaml:1: .*put the value in quotes"):
        read_yaml("a.yaml", text=text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a: 0x" + "f" * 5000, "not a valid int"),
        ("%YAML 1.1\n---\na: 1" + ":0" * 300 + ".0", "not a valid float"),
        ("extends:\xa0coding\ntitle: a", "no-break space"),
    ],
    ids=["integer", "float", "space"],
)
def test_an_odd_value_is_named(text, cause):
    with pytest.raises(ConfigError, match=cause):
        read_yaml("a.yaml", text=text)
