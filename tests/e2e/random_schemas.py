"""Seeded random JSON Schemas and regexes, from the keywords that structured output enforces."""

import json

import jsonschema

NAMES = ["a", "b", "ab", "kind", "名", 'q"t']
CONSTANTS = [None, True, False, 0, 1, 2.0, -2.5, 7, "", "a", "ab", "null", "世\n", [1], {"a": 1}]
BOUNDS = [-1000, -7.25, -1, 0, 0.1, 1, 3, 10, 99.5, 1e6, 2**53 + 1, 1e25]
FORMATS = ["date", "time", "date-time", "email", "ipv4", "ipv6", "uuid"]
ATOMS = ["a", "b", "é", "👋", ".", r"\d", r"\w", r"\s", r"\S", r"\W", "[a-c]", "[^a-z]", r"\.", '"']
REPEATS = ["", "", "", "?", "*", "+", "{2}", "{1,3}", "{2,}", "+?"]


def errors(schema, value):
    """What the `jsonschema` package finds wrong with `value`, formats included."""
    kind = jsonschema.Draft202012Validator
    return [e.message for e in kind(schema, format_checker=kind.FORMAT_CHECKER).iter_errors(value)]


def load(text):
    """Refuses the NaN and Infinity that Python's reader would take."""

    def refuse(name):
        raise ValueError(name)

    return json.loads(text, parse_constant=refuse)


def random_regex(rng, depth=2, repeats=REPEATS):
    def piece():
        if depth == 0 or rng.random() < 0.7:
            return rng.choice(ATOMS) + rng.choice(repeats)
        # A repeat of a repeat can take Python's matcher for ever.
        inner = "|".join(random_regex(rng, depth - 1, repeats[:4]) for _ in range(2))
        return f"({inner})" + rng.choice(["", "?", "{2}"])

    return "".join(piece() for _ in range(rng.randint(1, 3)))


def random_schema(rng, depth=3):
    """May be unsatisfiable, or hold a `oneOf` or `not` that cannot be enforced."""
    return {"$defs": {"node": _object(rng, 1)}, **_schema(rng, depth)}


def random_parameters(rng):
    return {"$defs": {"node": _object(rng, 1)}, **_object(rng, 2)}


def _some(rng, **keywords):
    return {name: value for name, value in keywords.items() if rng.random() < 0.35}


def _number(rng, _):
    low, high = sorted(rng.choices(BOUNDS, k=2))
    bounds = _some(rng, minimum=low, exclusiveMinimum=low, maximum=high, exclusiveMaximum=high)
    if rng.random() < 0.15:
        bounds["multipleOf"] = rng.choice([2, 7, 100])
    return {"type": rng.choice(["integer", "number", ["number", "null"]]), **bounds}


def _string(rng, _):
    if rng.random() < 0.15:
        return {"type": "string", "format": rng.choice(FORMATS)}
    start = rng.choice(["", "^", "^", "^(?!a)", r"^(?!.*\d$)", "^(?=.*b)"])
    pattern = start + random_regex(rng) + rng.choice(["", "$", "$"])
    bounds = _some(rng, minLength=rng.randint(0, 4), maxLength=rng.randint(2, 9), pattern=pattern)
    return {"type": rng.choice(["string", "string", ["string", "null"]]), **bounds}


def _constant(rng, _):
    listed = {"enum": rng.sample(CONSTANTS, 4)}
    return rng.choice([listed, {"const": rng.choice(CONSTANTS)}, {"type": "boolean"}, {}])


def _array(rng, depth):
    first = [_schema(rng, depth - 1) for _ in range(rng.randint(1, 2))]
    counts = _some(rng, minItems=rng.randint(0, 2), maxItems=rng.randint(0, 4), prefixItems=first)
    items = False if rng.random() < 0.1 else _schema(rng, depth - 1)
    return {"type": "array", "items": items, **counts}


def _object(rng, depth):
    names = rng.sample(NAMES, rng.randint(0, 3))
    schema = {
        "type": "object",
        "properties": {name: _schema(rng, depth - 1) for name in names},
        "required": [name for name in names if rng.random() < 0.6],
        **_some(rng, additionalProperties=rng.choice([False, True, _schema(rng, 0)])),
    }
    if names and rng.random() < 0.2:
        schema["properties"]["next"] = {"$ref": "#/$defs/node"}
    if rng.random() < 0.15:
        rare = {"propertyNames": {"maxLength": 2}, "minProperties": 1, "maxProperties": 3}
        schema |= _some(rng, **rare, patternProperties={"^a": _schema(rng, 0)})
    return schema


def _combination(rng, depth):
    make = rng.choice([_schema, _schema, _number, _string, _array, _object])
    parts = [make(rng, depth - 1) for _ in range(rng.randint(2, 3))]
    keyword = rng.choice(["anyOf", "anyOf", "oneOf", "oneOf", "allOf", "not"])
    if keyword == "not":
        return {"allOf": [parts[0]], "not": parts[1]}
    return {keyword: parts[:2] if keyword == "allOf" else parts}


def _schema(rng, depth):
    makers = [_number, _string, _constant]
    if depth > 0:
        makers += [_array, _object, _object, _combination, _combination]
    return rng.choice(makers)(rng, depth)
