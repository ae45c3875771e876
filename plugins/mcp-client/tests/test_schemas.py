import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from hostbus import Invalid
from hostbus_mcp_client.parameters import ForeignParameters
from hostbus_script import ScriptedModel, use
from kit import code

STRING = {"type": "string"}
PLAIN = {"type": "object", "properties": {"name": STRING}, "required": ["name"]}
ONE_OF = {
    "oneOf": [
        {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]},
        PLAIN,
    ]
}
TREE = {
    "type": "object",
    "properties": {"tree": {"$ref": "#/$defs/node"}},
    "$defs": {
        "node": {
            "type": "object",
            "properties": {"name": STRING, "children": {"type": "array", "items": {"$ref": "#/$defs/node"}}},
        }
    },
}


def assert_providers_accept(schema):
    Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object"
    assert not schema.keys() & {"oneOf", "anyOf", "allOf", "not", "enum"}
    assert '"$ref":' not in json.dumps(schema)


async def test_odd_schemas_are_adapted_or_left_out_by_name(with_servers, bare_server, marks, capsys):
    schemas = {"choice": ONE_OF, "tree": TREE, "plain": PLAIN, "broken": {"properties": 7}, "list": {"type": "array"}}
    session = await with_servers({"s": bare_server(*({"name": k, "inputSchema": v} for k, v in schemas.items()))})

    def tree(name):
        return {"tree": {"children": [{"children": [{"name": name}]}]}}

    calls = [use("mcp__s__plain", {"name": "a"}), use("mcp__s__choice", {"id": 1}), use("mcp__s__tree", tree("leaf"))]
    await session.run("Go", model=(model := ScriptedModel([calls, "Done"])))
    both = await session.call("mcp__s__choice", {"id": 1, "name": "a"})
    deep = await session.call("mcp__s__tree", tree(7))

    offers = {offer.name: offer for offer in model.requests[0].tools if offer.name.startswith("mcp__")}
    assert list(offers) == ["mcp__s__choice", "mcp__s__tree", "mcp__s__plain"]
    for offer in offers.values():
        assert_providers_accept(offer.schema)
    assert offers["mcp__s__plain"].schema == PLAIN
    assert "(id) or (name)" in offers["mcp__s__choice"].description
    assert sorted(marks()) == ["choice", "plain", "tree"]
    assert code(both) == code(deep) == "INVALID_INPUT"
    assert "tree.children[0].children[0].name: 7 is not of type 'string'" in deep.error.message
    stderr = capsys.readouterr().err
    assert "tool broken of the MCP server s is left out" in stderr
    assert "tool list of the MCP server s is left out" in stderr


async def test_a_remote_reference_is_never_fetched():
    visits = []
    async with await asyncio.start_server(lambda _, writer: visits.append(writer.close()), "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/schema.json"
        parameters = await asyncio.to_thread(ForeignParameters, {"properties": {"a": {"$ref": url}}})

        assert await asyncio.to_thread(parameters.bind, {"a": 1}) == {"a": 1}
    assert (parameters.schema["properties"], visits) == ({"a": {}}, [])


def test_old_drafts_odd_names_and_foreign_patterns_are_usable():
    parameters = ForeignParameters(
        {
            "properties": {
                "$filter": {"type": "string", "pattern": r"^\p{L}+$"},
                "pair": {"type": "array", "items": [STRING, {"minimum": 0, "exclusiveMinimum": True}]},
                "id": {"type": "array", "default": [{"oneOf": 1}]},
            },
            "required": ["$filter"],
        }
    )

    assert_providers_accept(parameters.schema)
    assert parameters.schema["required"] == ["_filter"]
    assert parameters.schema["properties"]["id"] == {"type": "array", "items": {}, "default": [{"oneOf": 1}]}
    assert parameters.bind({"_filter": "é", "pair": ("a", 1)}) == {"$filter": "é", "pair": ["a", 1]}
    with pytest.raises(Invalid, match=r"pair\[1\]"):
        parameters.bind({"_filter": "é", "pair": ("a", 0)})


def test_references_that_double_at_each_level_stay_small():
    levels = {f"n{i}": {"properties": {name: {"$ref": f"#/$defs/n{i + 1}"} for name in "ab"}} for i in range(40)}

    offered = ForeignParameters({"$ref": "#/$defs/n0", "$defs": levels}).schema

    assert list(offered["properties"]) == ["a", "b"]
    assert len(json.dumps(offered)) < 50_000


def objects(inner):
    names = st.sampled_from("abc")
    return st.fixed_dictionaries(
        {"type": st.just("object"), "properties": st.dictionaries(names, inner)},
        optional={"required": st.lists(names, unique=True, max_size=1), "additionalProperties": st.booleans()},
    )


def composed(inner):
    return st.dictionaries(st.sampled_from(["oneOf", "anyOf", "allOf"]), st.lists(inner, min_size=1, max_size=2))


LEAVES = st.sampled_from([STRING, {"type": "integer"}, {}, {"$ref": "#"}, {"not": {"$ref": "#"}}, {"const": 1}])
MEMBERS = st.recursive(LEAVES, lambda inner: objects(inner) | composed(inner), max_leaves=4)
# A choice that is silent on a name takes anything for it, whereas we offer the form that other choices give.
CHOICES = objects(MEMBERS).map(lambda schema: schema | {"additionalProperties": False})
ROOTS = st.builds(dict.__or__, objects(MEMBERS), composed(CHOICES))
VALUES = st.recursive(st.sampled_from([1, 2, "x"]), lambda inner: st.dictionaries(st.sampled_from("abc"), inner))


@settings(max_examples=40)
@given(ROOTS, st.lists(st.dictionaries(st.sampled_from("abc"), VALUES), min_size=5, max_size=5))
def test_the_offered_schema_takes_all_that_the_original_takes(schema, samples):
    offered = ForeignParameters(schema).schema

    assert_providers_accept(offered)
    for sample in filter(Draft202012Validator(schema).is_valid, samples):
        Draft202012Validator(offered).validate(sample)
