"""Grammars against `jsonschema` and `re`, with random walks through the masks for a model."""

import itertools
import json
import random
import re
import subprocess

import pytest
from harness import BUILD
from random_schemas import BOUNDS, errors, load, random_regex, random_schema
from tokenizers import Tokenizer, decoders
from tokenizers.models import BPE
from tokenizers.pre_tokenizers import ByteLevel
from tokenizers.trainers import BpeTrainer

STRING = {"type": "string"}
INTEGER = {"type": "integer"}


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    """Asks the driver. Its tokens are learnt from uncut JSON, so many straddle two values."""
    tokenizer = Tokenizer(BPE())
    tokenizer.pre_tokenizer = ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    texts = [json.dumps(random_schema(random.Random(n)), ensure_ascii=n % 2) for n in range(100)]
    texts += [json.dumps(random_schema(random.Random(n)), indent=2) for n in range(20)]
    texts += ["\t\t"] * 500
    options = {"initial_alphabet": ByteLevel.alphabet(), "show_progress": False}
    tokenizer.train_from_iterator(texts, BpeTrainer(vocab_size=500, max_token_length=6, **options))
    tokenizer.add_special_tokens(["<|im_end|>"])
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer.save(str(folder / "tokenizer.json"))

    def run(requests):
        lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
        command = [BUILD / "tests" / "grammar_driver", folder]
        output = subprocess.check_output(command, input=lines, timeout=120)
        return [json.loads(line) for line in output.splitlines()]

    return run


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def test_whatever_the_masks_allow_validates(ask):
    schemas = [random_schema(random.Random(seed)) for seed in range(300)]
    replies = 0
    for schema, answer in zip(
        schemas, ask({"schema": s, "walks": 5} for s in schemas), strict=True
    ):
        if "error" in answer:
            assert re.search("no value can satisfy|cannot be enforced", answer["error"]), schema
        for reply in answer.get("replies", []):
            assert not errors(schema, load(reply)), (schema, reply)
            replies += 1
    assert replies > 3 * len(schemas)


def test_regexes_agree_with_python(ask):
    regexes = [random_regex(random.Random(seed)) for seed in range(120)]
    texts = ["".join(text) for n in range(4) for text in itertools.product("ab1. ", repeat=n)]
    answers = ask({"regex": regex, "walks": 5, "texts": texts} for regex in regexes)
    for regex, answer in zip(regexes, answers, strict=True):
        assert answer["accepted"] == [bool(re.fullmatch(regex, text)) for text in texts], regex
        assert all(re.fullmatch(regex, reply) for reply in answer["replies"]), (regex, answer)
    assert sum(len(answer["replies"]) for answer in answers) > 3 * len(regexes)


def test_numbers_agree_with_jsonschema_at_their_bounds(ask):
    values = {b + step for b in BOUNDS[:-2] for step in (-1, -1e-3, 0, 1e-3, 1)}
    values |= {2**53 + step for step in range(3)}
    texts = [json.dumps(int(value) if value == int(value) else value) for value in values]
    schemas = [
        {"type": kind, low_keyword: low, high_keyword: high}
        for low, high in itertools.combinations(BOUNDS, 2)
        for kind, low_keyword, high_keyword in [
            ("number", "minimum", "exclusiveMaximum"),
            ("number", "exclusiveMinimum", "maximum"),
            ("integer", "exclusiveMinimum", "maximum"),
        ]
    ]
    for schema, answer in zip(
        schemas, ask({"schema": s, "texts": texts} for s in schemas), strict=True
    ):
        expected = [not errors(schema, load(text)) for text in texts]
        assert answer.get("accepted", [False] * len(texts)) == expected, schema


def test_a_number_that_rounds_onto_an_excluded_bound_is_not_allowed(ask):
    schema = {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}
    texts = ["0.9999999999999999", "2.5e-7", "0.99999999999999999", "-0", "0.0", "1e0"]
    [answer] = ask([{"schema": schema, "texts": texts}])
    assert answer["accepted"] == [not errors(schema, load(text)) for text in texts]


# Each has a schema in the manner of a real client, then values, valid and not.
CLIENT_SCHEMAS = [
    (
        {
            "$defs": {
                "Cat": record(kind={"const": "cat"}, lives=INTEGER),
                "Dog": record(kind={"const": "dog"}, name=STRING),
            },
            "oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Dog"}],
            "discriminator": {"propertyName": "kind"},
        },
        [{"kind": "cat", "lives": 9}, {"kind": "dog", "name": "é"}, {"kind": "cat", "name": "x"}],
    ),
    (
        {**record(name=STRING, children={"type": "array", "items": {"$ref": "#"}}), "title": "T"},
        [
            {"name": "a", "children": [{"name": "b", "children": []}]},
            {"name": "a", "children": [{}]},
        ],
    ),
    (
        {
            "type": "string",
            "pattern": r"^(?!\.)(?!.*\.\.)([\w'+\-\.]*)[\w+-]@([a-z0-9]+\.)+[a-z]{2,}$",
        },
        ["a.b@example.org", "a..b@example.org", ".a@example.org"],
    ),
    (
        {"anyOf": [{"type": "number"}, {**STRING, "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}]},
        [1.5, 1e-09, "1.5", "+", ""],
    ),
    (
        {"type": "object", "propertyNames": {"enum": ["a", "b"]}, "additionalProperties": INTEGER},
        [{}, {"b": 1, "a": 2}, {"c": 1}, {"a": "1"}],
    ),
    (
        {
            "properties": {"a": STRING, "b": STRING},
            "oneOf": [{"required": ["a"]}, {"required": ["b"]}],
        },
        [{"a": "x"}, {"b": "x"}, {"a": "x", "b": "x"}, {}],
    ),
    ({"anyOf": [{"not": {}}, {**STRING, "not": {"const": "no"}}]}, ["yes", "no", 1]),
    ({"oneOf": [STRING, {"type": "array", "items": STRING}]}, ["a", ["a"], [], [1]]),
    ({"allOf": [record(a=INTEGER), record(b=STRING)]}, [{"a": 1, "b": ""}, {"a": 1}]),
    ({"prefixItems": [STRING, INTEGER], "items": False}, [[], ["a", 1], [1], ["a", 1, 1]]),
    ({"enum": [{"a": [1, None]}, "x", 3], "maximum": 2}, [{"a": [1, None]}, "x", 3, {"a": [1]}]),
    ({"format": "date"}, ["2024-02-29", "2023-02-29", "1900-02-29", "2000-02-29", "0000-01-01"]),
    ({"format": "date-time"}, ["2024-12-31T23:59:59.5+01:00", "2024-12-31T24:00:00Z"]),
    ({"format": "ipv6"}, ["::1", "fe80::a:1", "1:2:3:4:5:6:7:8", "1::2::3"]),
]


def test_natural_spellings_of_clients_values_are_judged_as_jsonschema_does(ask):
    styles = [
        {},
        {"separators": (",", ":")},
        {"indent": 2, "ensure_ascii": False},
        {"indent": "\t"},
    ]
    requests = [
        {"schema": schema, "texts": [json.dumps(v, **style) for v in values for style in styles]}
        for schema, values in CLIENT_SCHEMAS
    ]
    for request, answer in zip(requests, ask(requests), strict=True):
        expected = [not errors(request["schema"], load(text)) for text in request["texts"]]
        assert answer.get("accepted") == expected, (request, answer.get("error"))


def test_spellings_from_older_drafts_and_openapi(ask):
    cases = [
        ({"type": "integer", "minimum": 1, "exclusiveMinimum": True}, "2", "1"),
        ({"items": [STRING], "additionalItems": INTEGER}, '["a", 1]', '["a", "b"]'),
        ({"definitions": {"a/b c": INTEGER}, "$ref": "#/definitions/a~1b%20c"}, "1", "null"),
        ({"type": "string", "nullable": True, "format": "password"}, '"a"', "null"),
        ({"type": "string", "enum": None, "anyOf": None, "contains": None}, '"a"', "1"),
        ({"format": "uri"}, '"https://example.org:80/a%20b?c=d#e"', '"no scheme"'),
        ({"format": "uri-reference"}, '"../a?b"', '"a b"'),
        ({"format": "hostname"}, '"a-b.example.org"', '"-a.org"'),
        ({"format": "duration"}, '"P1DT2H30M"', '"PT"'),
        ({"format": "json-pointer"}, '"/a~1b/0"', '"/~2"'),
    ]
    answers = ask({"schema": schema, "texts": texts} for schema, *texts in cases)
    assert [answer.get("accepted") for answer in answers] == [[True, False]] * len(cases)


def doubling(levels, keyword):
    twice = {f"n{i}": {keyword: [{"$ref": f"#/$defs/n{i + 1}"}] * 2} for i in range(levels)}
    return {"$defs": {**twice, f"n{levels}": INTEGER}, "$ref": "#/$defs/n0"}


REFUSALS = {
    "'uniqueItems' at #/properties/a": record(a={"type": "array", "uniqueItems": True}),
    "'contains' at #/items": {"items": {"contains": STRING}},
    "'contains' at #/properties/a": record(a={"type": "array", "contains": True}),
    "'if' at #": {"if": STRING, "then": {"minLength": 1}},
    "'dependentRequired' at #": {"dependentRequired": {"a": ["b"]}},
    "'multipleOf' at #": {"multipleOf": 0.01},
    "'minProperties' at #": {"minProperties": 2},
    "'patternProperties' at #": {**record(a=STRING), "patternProperties": {"a": INTEGER}},
    "'oneOf' at #": {"oneOf": [{**INTEGER, "minimum": 1}, {**INTEGER, "maximum": 5}]},
    "'format' at #": {"format": "regex"},
    "'pattern' at # cannot be enforced: back-references": {"pattern": r"(a)\1"},
    "'$ref' at # must be a JSON pointer": {"$ref": "other.json"},
    "'$ref' at # points at nothing": {"$ref": "#/$defs/gone"},
    "'$ref' at #/anyOf/0 leads back": {"anyOf": [{"$ref": "#"}]},
    "'type' at # must name": {"type": "float"},
    "'maxLength' at # must be a whole number": {"maxLength": -1},
    "an object or a boolean at #/items": {"items": 3},
    "more than 1024 alternatives": doubling(60, "anyOf"),
    "more than 128 levels": doubling(200, "allOf"),
    "automaton states": {"pattern": "^[ab]*a[ab]{40}$"},
    "repeats are written out": {"pattern": "((a{999}){999}){999}"},
    "groups nest": {"pattern": "(" * 5000},
    "steps to compile": {"minLength": 10**15},
    "the limit is 2048": record(**{f"p{i}": STRING for i in range(3000)}),
    "over 4194304 bytes": {"const": "a" * 5_000_000},
}
UNSATISFIABLE = [
    False,
    {"enum": []},
    {**INTEGER, "minimum": 1.2, "maximum": 1.8},
    {**STRING, "pattern": "^(aa)+$", "minLength": 3, "maxLength": 3},
    {"type": "array", "items": False, "minItems": 1},
    {"allOf": [STRING, INTEGER]},
    {"type": "object", "required": ["a"], "additionalProperties": False},
    record(again={"$ref": "#"}),
]


@pytest.mark.parametrize(
    "cases",
    [list(REFUSALS.items()), [("no value can satisfy", schema) for schema in UNSATISFIABLE]],
    ids=["by name", "unsatisfiable"],
)
def test_refusals(ask, cases):
    for (words, _), answer in zip(cases, ask({"schema": s} for _, s in cases), strict=True):
        assert words in answer.get("error", "")


def spoil(value, rng):
    junk = [None, True, -1, 1e308, 0.5, "", "#", "[", "a{", "\\", [], [[]], {}, {"$ref": "#"}]
    if rng.random() < 0.06:
        return rng.choice(junk)
    if isinstance(value, dict):
        return {key: spoil(item, rng) for key, item in value.items()}
    return [spoil(item, rng) for item in value] if isinstance(value, list) else value


def test_a_malformed_schema_is_an_error_and_a_lenient_tool_survives_it(ask):
    schemas = [spoil(random_schema(rng), rng) for rng in map(random.Random, range(300))]
    strict = ask({"schema": schema, "walks": 1} for schema in schemas)
    assert 50 < sum("error" in answer for answer in strict) < 250
    tools = [{"name": "f", "parameters": {"properties": {"a": schema}}} for schema in schemas]
    assert not [a for a in ask({"tools": [tool], "walks": 1} for tool in tools) if "error" in a]
